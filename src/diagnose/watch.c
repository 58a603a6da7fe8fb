#include "diagnose/watch.h"

#include <string.h>

#include "base/array.h"

enum {
    MOST_DIGITS = 18
};

typedef struct {
    int64_t n_advances;
    bool waits;
} heard;

struct watch {
    heard *ranks;
    int n_ranks, n_waiting;
    int64_t since_ms; /* the latest progress, or the start of the waiting if that is later */
};

watch *watch_create(int n_ranks)
{
    watch *w = malloc(sizeof *w);
    heard *ranks = array_create(n_ranks, sizeof *ranks);
    if (!w || !ranks) {
        free(w);
        free(ranks);
        return NULL;
    }
    *w = (watch){.ranks = ranks, .n_ranks = n_ranks};
    return w;
}

void watch_free(watch *w)
{
    if (w)
        free(w->ranks);
    free(w);
}

/* "[12, 1]" */
static bool read_pulse(const char *pulse, heard *out)
{
    if (*pulse++ != '[')
        return false;
    *out = (heard){0};
    for (int i = 0; i < MOST_DIGITS && *pulse >= '0' && *pulse <= '9'; i++)
        out->n_advances = 10 * out->n_advances + (*pulse++ - '0');
    out->waits = strncmp(pulse, ", 1]", 4) == 0;
    return out->waits || strncmp(pulse, ", 0]", 4) == 0;
}

void watch_hear(watch *w, int rank, const char *pulse, int64_t now_ms)
{
    heard now;
    if (rank < 0 || rank >= w->n_ranks || !read_pulse(pulse, &now))
        return;
    heard *before = &w->ranks[rank];
    if (now.n_advances != before->n_advances || w->n_waiting == 0)
        w->since_ms = now_ms;
    w->n_waiting += now.waits - before->waits;
    *before = now;
}

void watch_forget(watch *w, int rank)
{
    if (rank < 0 || rank >= w->n_ranks)
        return;
    w->n_waiting -= w->ranks[rank].waits;
    w->ranks[rank].waits = false;
}

void watch_excuse(watch *w, int64_t now_ms)
{
    w->since_ms = now_ms;
}

int64_t watch_stalled_ms(const watch *w, int64_t now_ms)
{
    return w->n_waiting > 0 ? max_i64(now_ms - w->since_ms, 0) : 0;
}
