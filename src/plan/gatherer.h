/* How long stage 3's whole weights live: events go in, orders come out.
 *
 * It stands in front of the sequencer, touches no tensor, and knows slabs and blocks by number.
 * A block needs some slabs, which are present while it runs forward and again while autograd is
 * inside it. A pass is one outermost forward, or one backward. It is expected to use slabs in the
 * order in which the last of its kind did, and those that are next are fetched early or kept.
 *
 * Note [Sites]. A site is a block with the chain of blocks that called it. Autograd runs its nodes
 * in the reverse of the order in which they were made, so when it reaches a node that one site
 * made, it is done with every other that is not in that chain. No event marks a block's end.
 *
 * Note [Pins]. Some uses have no end that could be seen: a parameter in the script's own loss, or a
 * backward whose results may be differentiated again. Any later backward may need them, so their
 * slabs are pinned: they stay until the weights change.
 *
 * Note [Leading]. Ranks may see gradients in different orders, but gathers and reductions must
 * interleave alike on all. So a reduction is due when backward leaves a slab for the last time,
 * which all ranks see alike, and not when its gradients arrive.
 *
 * script.h tells how ranks that part ways are caught. */
#ifndef MUSTER_PLAN_GATHERER_H
#define MUSTER_PLAN_GATHERER_H

#include <stdbool.h>
#include <stdint.h>

#include "base/export.h"
#include "config/config.h"

typedef enum {
    MOVE_ENTER,       /* forward reaches a block, and autograd is recording */
    MOVE_ENTER_PLAIN, /* the same, and it is not */
    MOVE_LEAVE,       /* the innermost block returns, or raises */
    MOVE_TOUCH,       /* an absent slab is wanted */
    MOVE_REVISIT,     /* autograd reaches a site; outside a backward, this pins */
    MOVE_BEGIN,  /* backward starts; the subject is 1 if it is not the engine's, and reduces nothing
                  */
    MOVE_END,    /* it has returned */
    MOVE_ABORT,  /* it has raised */
    MOVE_SETTLE, /* an update is due */
    MOVE_UNPIN,  /* weights have been changed by other means */
} gatherer_move;

typedef enum {
    ORDER_FETCH,       /* give the slab memory, and start gathering it */
    ORDER_SHOW,        /* await that, and point the slab's parameters at it */
    ORDER_HIDE,        /* point them away from it */
    ORDER_EVICT,       /* await and hide it if need be, and take the memory away */
    ORDER_REDUCE,      /* tell the sequencer that the slab is due */
    ORDER_MIME_FETCH,  /* FETCH's collectives, into memory that is thrown away */
    ORDER_MIME_REDUCE, /* likewise those of a reduction, of zeros */
    ORDER_CHECK,       /* compare `subject`, a digest, among ranks; stop here if any differs */
} gatherer_op;

typedef struct {
    gatherer_op op;
    int64_t subject; /* a slab, but for CHECK */
} gatherer_order;

typedef struct {
    int64_t n_elems;
    bool is_trained; /* these come first, numbered as in the sequencer's layout */
} gatherer_slab;

/* What a move comes to. The orders are valid until the next. */
typedef struct {
    gatherer_order *orders;
    int64_t n_orders;
    int64_t site; /* after ENTER: what to give REVISIT */
} gatherer_answer;

typedef struct muster_gatherer muster_gatherer;

/* `needs` holds n_needs pairs of a block and a slab; TOUCH adds more. About
 * bucket_elems are fetched ahead. The caller frees *out with muster_gatherer_free(). */
MUSTER_BINDING int muster_gatherer_create(const muster_config *config, int64_t bucket_elems,
                                          const gatherer_slab *slabs, int64_t n_slabs,
                                          int64_t n_blocks, const int64_t *needs, int64_t n_needs,
                                          muster_gatherer **out, muster_error *err);

MUSTER_BINDING void muster_gatherer_free(muster_gatherer *g);

/* One thread at a time. If this fails, or a CHECK does, or an order is not carried out, the caller
 * evicts every slab and starts again with a new gatherer. */
MUSTER_BINDING int muster_gatherer_advance(muster_gatherer *g, gatherer_move move, int64_t subject,
                                           gatherer_answer *out, muster_error *err);

/* Sets *out to the moves behind the latest CHECK's digest, in the form of engine/difference.h,
 * given what to call each block and slab. Free it with muster_string_free(). */
MUSTER_BINDING int muster_gatherer_describe(const muster_gatherer *g, const char *const *blocks,
                                            const char *const *slabs, char **out,
                                            muster_error *err);

#endif
