#include "node/glance.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "diagnose/sight.h"
#include "node/informant.h"

enum {
    MAX_DUMP_BYTES = 1 << 20
};

static sight_state read_state(const rank *r)
{
    char path[64], line[512] = "";
    snprintf(path, sizeof path, "/proc/%d/stat", (int)r->shown_pid);
    FILE *file = r->has_exited ? NULL : fopen(path, "re");
    if (!file)
        return SIGHT_EXITED;
    const char *name_end = fgets(line, sizeof line, file) ? strrchr(line, ')') : NULL;
    fclose(file);
    int letter = name_end && name_end[1] ? name_end[2] : 'R';
    if (letter == 'T' || letter == 't')
        return SIGHT_STOPPED;
    return letter == 'D' ? SIGHT_BLOCKED : SIGHT_RUNNING;
}

void glance_begin(glance *g, crew *c)
{
    if (g->state != GLANCE_IDLE)
        return;
    for (rank *r = c->ranks; r < c->ranks + c->n_ranks; r++) {
        text_clear(&r->look);
        r->owes_look = r->inner_pid && read_state(r) != SIGHT_STOPPED &&
                       informant_ask_for_look(r->informant_fd);
    }
    *g = (glance){GLANCE_ASKING, clock_now_ms() + GLANCE_ASK_MS};
}

static bool is_silent(const rank *r)
{
    return r->owes_look && r->inner_pid && !r->has_exited;
}

static void ask_for_dump(const crew *c, const rank *r)
{
    char path[PATH_MAX];
    folder_name(c->setup.folder, "stacks", r->local_number, path);
    if (is_silent(r) && truncate(path, 0) == 0)
        kill(r->inner_pid, INFORMANT_DUMP_SIGNAL);
}

static void put_sight(const crew *c, const rank *r, text *body)
{
    char path[PATH_MAX];
    folder_name(c->setup.folder, "stacks", r->local_number, path);
    text dump = {0};
    if (is_silent(r))
        file_read(path, MAX_DUMP_BYTES, &dump, NULL);
    packet_put_number(body, r->shown_pid);
    packet_put_number(body, read_state(r));
    /* Once Python shuts down, the rank's thread answers no more. */
    packet_put_string(body, r->is_leaving && !r->look.n_bytes ? "{\"ending\": true}"
                                                              : text_view(&r->look));
    packet_put_string(body, text_view(&dump));
    packet_put_string(body, text_view(&r->pulse));
    text_clear(&dump);
}

void glance_step(glance *g, crew *c)
{
    if (g->state == GLANCE_IDLE)
        return;
    bool is_waiting = false;
    for (int i = 0; i < c->n_ranks; i++)
        is_waiting |= is_silent(&c->ranks[i]);
    if (is_waiting && clock_now_ms() < g->deadline_ms)
        return;
    if (is_waiting && g->state == GLANCE_ASKING) {
        for (int i = 0; i < c->n_ranks; i++)
            ask_for_dump(c, &c->ranks[i]);
        *g = (glance){GLANCE_DUMPING, clock_now_ms() + GLANCE_DUMP_MS};
        return;
    }
    text body = {0};
    for (int i = 0; i < c->n_ranks; i++)
        put_sight(c, &c->ranks[i], &body);
    protocol_send(c->leader, MESSAGE_SIGHT, &body);
    g->state = GLANCE_IDLE;
}
