#include "place/hostfile.h"

#include <string.h>

#include "base/array.h"
#include "base/error.h"
#include "place/hostindex.h"
#include "place/hostlist.h"
#include "place/hostname.h"

enum {
    MAX_FILE_BYTES = 32 << 20,
    MAX_TOTAL_SLOTS = 1 << 22,
};

typedef struct {
    hostfile *out;
    list lines; /* of each host */
    int64_t n_slots;
} draft;

static const char *skip_blanks(const char *string)
{
    return string + strspn(string, READING_BLANKS);
}

/* What follows "slots=", or NULL if the word is another. */
static const char *skip_slots_key(const char *word)
{
    if (strncasecmp(word, "slots", strlen("slots")) != 0)
        return NULL;
    const char *sign = skip_blanks(word + strlen("slots"));
    return *sign == '=' ? skip_blanks(sign + 1) : NULL;
}

/* Reads what follows a host's name, and returns 0 for nothing. As in DeepSpeed, words after the
 * count, such as Open MPI's max_slots=8, are passed over. */
static int count_slots(const origin *at, const char *words)
{
    if (!words[0])
        return 0;
    const char *next = skip_slots_key(words);
    if (!next)
        return FAIL_AT(at, words, "follows the host's name; write HOST slots=N, or HOST alone");
    int64_t n_slots = reading_take_number(&next);
    if (n_slots < 1 || n_slots > HOSTFILE_MAX_SLOTS || (*next && skip_blanks(next) == next))
        return FAIL_AT(at, words,
                       "needs a whole number from 1 to %d; to leave a host out, begin its line "
                       "with #",
                       HOSTFILE_MAX_SLOTS);
    for (; *(next = skip_blanks(next)); next += strcspn(next, READING_BLANKS)) {
        if (skip_slots_key(next))
            return FAIL_AT(at, words, "gives slots twice; write one HOST slots=N on a line");
    }
    return (int)n_slots;
}

int hostfile_add(hostfile *h, const char *name, int n_slots, muster_error *err)
{
    listed_host *hosts = array_extend(h->hosts, h->count, sizeof *hosts);
    if (!hosts)
        return FAIL_MEMORY(err);
    h->hosts = hosts;
    listed_host *added = &hosts[h->count++];
    *added = (listed_host){.name = strdup(name)};
    for (int slot = 0; slot < n_slots; slot++) {
        if (!list_add(&added->slots, slot))
            return FAIL_MEMORY(err);
    }
    return added->name ? 0 : FAIL_MEMORY(err);
}

static int read_host(const origin *at, char *line, void *context)
{
    draft *d = context;
    line[strcspn(line, "#")] = '\0';
    const char *name = strsep(&line, READING_BLANKS);
    if (hostname_check(at, name) < 0)
        return -1;
    int n_slots = line ? count_slots(at, reading_trim(line)) : 0;
    if (n_slots < 0)
        return -1;
    d->n_slots += n_slots;
    if (d->out->count == HOSTLIST_MAX || d->n_slots > MAX_TOTAL_SLOTS)
        return FAIL_AT(at, NULL, "a hostfile may have %d hosts and %d slots at most", HOSTLIST_MAX,
                       MAX_TOTAL_SLOTS);
    if (!list_add(&d->lines, at->line))
        return FAIL_MEMORY(at->err);
    return hostfile_add(d->out, name, n_slots, at->err);
}

/* Names the first line that repeats a host. */
static int check_repeats(const char *path, const draft *d, muster_error *err)
{
    const hostfile *h = d->out;
    host_key *keys = hostindex_create(h);
    if (!keys)
        return FAIL_MEMORY(err);
    int first = 0;
    int again = h->count;
    for (int i = 1; i < h->count; i++) {
        if (keys[i].host < again && strcasecmp(keys[i].machine, keys[i - 1].machine) == 0) {
            first = keys[i - 1].host;
            again = keys[i].host;
        }
    }
    free(keys);
    if (again == h->count)
        return 0;
    origin at = {path, (int)d->lines.items[again], err};
    return FAIL_AT(&at, h->hosts[again].name,
                   "is on line %d already; list each host once, as HOST slots=N",
                   (int)d->lines.items[first]);
}

int hostfile_read(const char *path, hostfile *out, muster_error *err)
{
    draft d = {.out = out};
    origin at = {path, 0, err};
    int status = reading_walk(path, MAX_FILE_BYTES, read_host, &d, err);
    if (status == 0 && d.lines.count == 0)
        status = FAIL_AT(&at, NULL, "names no host; write a line HOST slots=N for each");
    if (status == 0)
        status = check_repeats(path, &d, err);
    list_clear(&d.lines);
    return status;
}

void hostfile_clear(hostfile *h)
{
    for (int i = 0; i < h->count; i++) {
        free(h->hosts[i].name);
        list_clear(&h->hosts[i].slots);
    }
    free(h->hosts);
    *h = (hostfile){0};
}
