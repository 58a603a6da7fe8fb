/* Any line is refused with a printable message, or is a ticket that names a file of its folder and
 * survives being written and read again. */
#include "fuzz.h"

#include "wire/ticket.h"

static void check_round_trip(const ticket *t)
{
    text line = {0};
    ticket again;
    ticket_write(t, &line);
    HOLDS(is_safe_to_print(text_view(&line), "") && !strpbrk(text_view(&line), " ,'\"$"));
    HOLDS(ticket_parse(text_view(&line), &again, NULL) == 0);
    HOLDS(strcmp(again.id, t->id) == 0 && strcmp(again.host, t->host) == 0);
    HOLDS(strcmp(again.secret, t->secret) == 0 && strcmp(again.command, t->command) == 0);
    HOLDS(strcmp(again.slurm_job, t->slurm_job) == 0 && again.started_s == t->started_s);
    HOLDS(again.port == t->port && again.is_loopback == t->is_loopback);
    text_clear(&line);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t n_bytes)
{
    text line = {0};
    text_append(&line, (const char *)data, n_bytes);
    ticket t;
    muster_error err;
    if (ticket_parse(text_view(&line), &t, &err)) {
        HOLDS(err.message[0] && is_safe_to_print(err.message, ""));
    } else {
        HOLDS(t.id[0] && t.id[0] != '.' && !strchr(t.id, '/') && t.port >= 0 && t.port < 65536);
        check_round_trip(&t);
    }
    text_clear(&line);
    return 0;
}
