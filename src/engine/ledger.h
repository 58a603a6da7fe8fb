/* The engine's books: which micro-step ends in an update, and what becomes of each update.
 * Every rank keeps its own from the same inputs, so all decide alike. */
#ifndef MUSTER_ENGINE_LEDGER_H
#define MUSTER_ENGINE_LEDGER_H

#include <stdbool.h>
#include <stdint.h>

#include "base/export.h"
#include "config/config.h"

typedef enum {
    BOUNDARY_COUNTED = 0, /* every n_accumulation_steps micro-steps */
    BOUNDARY_NEVER = 1,   /* as the caller has said, until it says otherwise */
    BOUNDARY_ALWAYS = 2,
} boundary_mode;

/* Plain data, which the caller owns and reads. It may set `boundary`. */
typedef struct {
    boundary_mode boundary;
    int64_t n_micro_steps;
    int64_t n_updates; /* skipped ones included */
    int64_t n_samples; /* over all ranks */
    int64_t n_skipped, n_skipped_in_a_row;
    loss_scale scaling;

    /* The latest update. */
    bool overflowed;
    double grad_norm;  /* unscaled, before clipping */
    double grad_scale; /* what unscales and clips its gradients */
} muster_ledger;

MUSTER_BINDING void muster_ledger_start(muster_ledger *ledger, const muster_config *config);

/* Goes on from the books of a checkpoint, whose job may have had another configuration. The next
 * micro-step is the first of an update, since no checkpoint holds gradients. The loss scale is
 * taken only from a job in fp16 to one that scales dynamically. `boundary` stays as it is. */
MUSTER_BINDING void muster_ledger_resume(muster_ledger *ledger, const muster_config *config,
                                         const muster_ledger *saved, bool was_fp16);

/* Whether the current micro-step ends in an update. */
MUSTER_BINDING bool muster_ledger_is_boundary(const muster_ledger *ledger,
                                              const muster_config *config);

/* What to multiply a micro-batch's loss by, before backward. */
MUSTER_BINDING double muster_ledger_weigh_loss(const muster_ledger *ledger,
                                               const muster_config *config, bool averages);

MUSTER_BINDING void muster_ledger_end_micro_step(muster_ledger *ledger,
                                                 const muster_config *config);

/* Decides on an update from the sum of squares of its scaled gradients over all shards, and enters
 * it. Fails when gradients have been non-finite for so long that the job must end; the update is
 * then entered as skipped. */
MUSTER_BINDING int muster_ledger_judge(muster_ledger *ledger, const muster_config *config,
                                       double sum_of_squares, muster_error *err);

#endif
