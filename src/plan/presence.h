/* Which slabs have memory: those that something holds, and those expected next. */
#ifndef MUSTER_PLAN_PRESENCE_H
#define MUSTER_PLAN_PRESENCE_H

#include "plan/script.h"

typedef struct {
    int64_t n_elems;
    int64_t n_holds;
    int64_t last_use;    /* its last index among the expected uses, or -1 */
    int64_t wanted_time; /* the latest refresh that wanted it */
    enum {
        SLAB_ABSENT,
        SLAB_FETCHED,
        SLAB_SHOWN,
        SLAB_KEPT, /* hidden again */
    } state;
} slab_presence;

typedef struct {
    slab_presence *slabs;
    int64_t ahead_elems, max_live_elems;
    list *expected; /* the uses of the last pass like this one; NULL between passes */
    int64_t cursor; /* how many of those have passed */
    list uses;      /* of this pass: a slab, each time that it gets its first hold */
    list live;      /* the slabs that are held, or not absent */
    list wanted;    /* in this refresh */
    int64_t time;
    bool has_failed; /* memory ran out */
} presence;

void presence_start_pass(presence *p, list *expected);

/* This pass's uses become the expected ones. */
void presence_end_pass(presence *p);

void presence_hold(presence *p, int64_t slab);
void presence_release(presence *p, int64_t slab);

/* Whether the last pass like this one used the slab, but not after this point. */
bool presence_is_past(const presence *p, int64_t slab);

/* After holds have changed: orders evictions, then fetches, the most urgent first. */
void presence_refresh(presence *p, prompter *out);

/* After that: orders that the held slabs be shown. */
void presence_show(presence *p, prompter *out);

void presence_clear(presence *p);

#endif
