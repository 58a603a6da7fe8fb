/* The state machine behind every ZeRO stage: events go in, instructions come out.
 *
 * It touches no tensor. Its caller holds each gradient from the moment it reports it, piece by
 * piece, adding up those that arrive twice, until a COPY takes the piece away.
 *
 * A bucket is reduced from a whole buffer. With homes (stages 0 and 1) each bucket has its own,
 * which accumulates until the last backward of an update. Without, buckets take turns in a pool of
 * SEQUENCER_SLOTS buffers and are reduced in every backward.
 *
 * Note [One order]. Every backward that reduces does so for each bucket once, in an order that all
 * ranks share, so collectives match whatever gradients each rank sees, and whenever. A bucket goes
 * when it is next and complete; or incomplete, once too much waits behind it, which bounds the
 * memory that an unused parameter can hold up.
 *
 * Note [Late gradients]. A gradient whose bucket has gone stays held, and rides with the next
 * backward. If any is left at the update, the ranks merge their claims, reduce those buckets again,
 * and sort the order by when buckets really completed, so that it is unlikely to recur.
 *
 * When stage 3 gathers weights among ranks, the sequencer is led: a slab's buckets go when it is
 * told that they are due, and at no other time in backward. See Note [Leading] in gatherer.h.
 *
 *   IDLE --BEGIN--> BACKWARD --GRADIENT...--> BACKWARD --END--> PENDING --BEGIN--> BACKWARD
 *   PENDING --SETTLE--> SETTLED --REPEAT--> SETTLED --UPDATE or SKIP--> IDLE
 *   SETTLED --RESUME--> PENDING
 *   BACKWARD or PENDING --DISCARD--> IDLE
 */
#ifndef MUSTER_PLAN_SEQUENCER_H
#define MUSTER_PLAN_SEQUENCER_H

#include <stdbool.h>
#include <stdint.h>

#include "plan/layout.h"

#define SEQUENCER_SLOTS 3
/* How many buckets' worth of gradients may wait behind an incomplete one. */
#define SEQUENCER_PATIENCE 4

typedef enum {
    EVENT_BEGIN,    /* backward starts; the argument is 1 if an update follows it */
    EVENT_GRADIENT, /* the argument is the parameter */
    EVENT_END,      /* backward has returned */
    EVENT_SETTLE,   /* an update is due: afterwards only late gradients are outside the shards */
    EVENT_REPEAT,   /* the claims have been merged: afterwards none is */
    EVENT_UPDATE,
    EVENT_SKIP,
    EVENT_DISCARD, /* start the update afresh; the caller then drops the pieces that it holds */
    EVENT_DUE,     /* only when led; the argument is the slab */
    EVENT_RESUME,  /* the shards were settled only to be looked at; more gradients may follow */
} sequencer_event;

typedef enum {
    OP_COPY,    /* move a held piece, divided by the rank count, into the buffer */
    OP_ZERO,    /* clear a range of the buffer */
    OP_REDUCE,  /* start summing the buffer over ranks */
    OP_FOLD,    /* await that sum, and start moving it into the shard */
    OP_RELEASE, /* await that move: the slot is free */
    OP_UPDATE,  /* update the shard, and write it into the model's weights */
    OP_GATHER,  /* start sharing the new weights */
    OP_JOIN,    /* await that */
} sequencer_op;

typedef struct {
    sequencer_op op;
    bool at_home; /* the buffer is the bucket's home, and not the slot's */
    bool adds;    /* COPY, REDUCE, FOLD: add to what the destination holds */
    int64_t bucket;
    int64_t slot; /* one reduction in flight; not set for COPY and ZERO at home */
    int64_t piece;
    int64_t offset, n_elems; /* COPY, ZERO: within the buffer */
} instruction;

typedef struct muster_sequencer muster_sequencer;

/* One that is led has no homes. The layout must outlive the sequencer. The caller frees *out with
 * muster_sequencer_free(). */
MUSTER_BINDING int muster_sequencer_create(const muster_layout *layout, bool has_homes, bool is_led,
                                           muster_sequencer **out, muster_error *err);

MUSTER_BINDING void muster_sequencer_free(muster_sequencer *s);

/* Returns how many instructions must now be carried out, in order; or -1, with nothing changed,
 * if the event cannot happen in this state. One thread at a time. */
MUSTER_BINDING int64_t muster_sequencer_advance(muster_sequencer *s, sequencer_event event,
                                                int64_t argument, muster_error *err);

/* Where each event's instructions appear. The address never changes. */
MUSTER_BINDING const instruction *muster_sequencer_instructions(const muster_sequencer *s);

/* Whether this rank holds a late gradient. If any rank does after SETTLE, all must REPEAT. */
MUSTER_BINDING bool muster_sequencer_is_late(const muster_sequencer *s);

/* This rank's claims: two numbers per bucket. Before REPEAT the caller overwrites each with its
 * largest value on any rank. */
MUSTER_BINDING int64_t *muster_sequencer_claim(muster_sequencer *s);

/* The order of reductions, a bucket for each place. It decides which gradients are late, and so how
 * sums are rounded: a job that is to resume bit for bit takes it along. */
MUSTER_BINDING void muster_sequencer_get_order(const muster_sequencer *s, int64_t *order);

/* Does nothing unless it is idle, and the order has each of this layout's buckets once. */
MUSTER_BINDING void muster_sequencer_set_order(muster_sequencer *s, const int64_t *order,
                                               int64_t n_places);

#endif
