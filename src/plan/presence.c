#include "plan/presence.h"

#include "base/array.h"

/* How many expected uses may be skipped, as by dropped layers, before the thread is lost. */
#define LONGEST_SKIP 256

void presence_start_pass(presence *p, list *expected)
{
    p->expected = expected;
    p->cursor = p->uses.count = 0;
    for (int64_t i = 0; i < expected->count; i++)
        p->slabs[expected->items[i]].last_use = i;
}

void presence_end_pass(presence *p)
{
    if (!p->expected)
        return;
    for (int64_t i = 0; i < p->expected->count; i++)
        p->slabs[p->expected->items[i]].last_use = -1;
    list_swap(p->expected, &p->uses);
    p->expected = NULL;
}

void presence_hold(presence *p, int64_t slab)
{
    if (p->slabs[slab].n_holds++ > 0)
        return;
    if (!list_has(&p->live, slab))
        p->has_failed |= !list_add(&p->live, slab);
    if (!p->expected)
        return;
    p->has_failed |= !list_add(&p->uses, slab);
    int64_t found = list_find(p->expected, slab, p->cursor, p->cursor + LONGEST_SKIP);
    p->cursor = found < 0 ? p->cursor : found + 1;
}

void presence_release(presence *p, int64_t slab)
{
    p->slabs[slab].n_holds--;
}

bool presence_is_past(const presence *p, int64_t slab)
{
    return p->slabs[slab].last_use >= 0 && p->slabs[slab].last_use < p->cursor;
}

/* Returns the elements that this adds. */
static int64_t want(presence *p, int64_t slab)
{
    if (p->slabs[slab].wanted_time == p->time)
        return 0;
    p->slabs[slab].wanted_time = p->time;
    p->has_failed |= !list_add(&p->wanted, slab);
    return p->slabs[slab].n_elems;
}

static void choose_wanted(presence *p)
{
    p->time++;
    p->wanted.count = 0;
    int64_t room = p->max_live_elems;
    for (int64_t i = 0; i < p->live.count; i++) {
        if (p->slabs[p->live.items[i]].n_holds > 0)
            room -= want(p, p->live.items[i]);
    }
    if (!p->expected)
        return;
    int64_t end = min_i64(p->expected->count, p->cursor + LONGEST_SKIP);
    for (int64_t i = p->cursor, ahead = 0; i < end && ahead < p->ahead_elems; i++) {
        const slab_presence *slab = &p->slabs[p->expected->items[i]];
        if (slab->wanted_time != p->time && slab->n_elems > room)
            break;
        int64_t n_elems = want(p, p->expected->items[i]);
        room -= n_elems;
        /* To keep one must not push out another that has been fetched ahead. */
        ahead += slab->state < SLAB_SHOWN ? n_elems : 0;
    }
}

void presence_refresh(presence *p, prompter *out)
{
    choose_wanted(p);
    for (int64_t i = 0; i < p->live.count; i++) {
        slab_presence *slab = &p->slabs[p->live.items[i]];
        if (slab->wanted_time != p->time && slab->state != SLAB_ABSENT) {
            prompter_order(out, ORDER_EVICT, p->live.items[i]);
            slab->state = SLAB_ABSENT;
        }
    }
    list_swap(&p->live, &p->wanted);
    for (int64_t i = 0; i < p->live.count; i++) {
        slab_presence *slab = &p->slabs[p->live.items[i]];
        if (slab->state == SLAB_ABSENT) {
            prompter_order(out, ORDER_FETCH, p->live.items[i]);
            slab->state = SLAB_FETCHED;
        }
    }
}

/* A slab that is only kept may be showing too. Using it then is no TOUCH, and its user would not
 * get it back in backward; so it is hidden, which SHOW undoes without a gather. */
void presence_show(presence *p, prompter *out)
{
    for (int64_t i = 0; i < p->live.count; i++) {
        slab_presence *slab = &p->slabs[p->live.items[i]];
        bool is_held = slab->n_holds > 0;
        if (is_held != (slab->state == SLAB_SHOWN)) {
            prompter_order(out, is_held ? ORDER_SHOW : ORDER_HIDE, p->live.items[i]);
            slab->state = is_held ? SLAB_SHOWN : SLAB_KEPT;
        }
    }
}

void presence_clear(presence *p)
{
    free(p->slabs);
    list_clear(&p->uses);
    list_clear(&p->live);
    list_clear(&p->wanted);
}
