/* One rank of stage 3 with no tensors: it runs made-up models against a gatherer as torch would,
 * and fails the test if a slab is missing when it is used, or an order makes no sense. */
#ifndef MUSTER_TESTS_WALKER_H
#define MUSTER_TESTS_WALKER_H

#include "base/list.h"
#include "plan/gatherer.h"

enum {
    N_BLOCKS = 12, /* block i owns slab i, of 100 elements */
    MOST_CALLS = 40,
};

typedef enum {
    SAVED,      /* its activations are */
    RECOMPUTED, /* checkpointing that does not re-enter */
    REENTERED,
} call_kind;

/* A forward's calls in the order of their starts; the first encloses all. */
typedef struct {
    int n_calls;
    struct {
        int block, depth;
        int borrowed; /* a slab that it uses besides its own, or -1 */
        call_kind kind;
    } calls[MOST_CALLS];
} route;

typedef struct {
    muster_gatherer *gatherer;
    bool is_fetched[N_BLOCKS], is_shown[N_BLOCKS];
    bool awaits_reduction[N_BLOCKS];
    int64_t sites[MOST_CALLS];
    int n_fetched, most_fetched;
    int n_stalls; /* slabs that were fetched only when they were needed */
    int n_checks, n_reductions;
    list wire; /* pairs of FETCH, REDUCE or CHECK and its subject, mimed or not */
} walker;

route route_draw(uint64_t *seed);

walker walker_start(int64_t prefetch_elems);
void walker_forward(walker *w, const route *r, bool records);
void walker_backward(walker *w, const route *r);
void walker_move(walker *w, gatherer_move move, int64_t subject);
void walker_clear(walker *w);

#endif
