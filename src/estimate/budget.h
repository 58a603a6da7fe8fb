/* Whether a job that is starting can fit in its hosts' memory and disks.
 *
 * Every rank takes a record, the ranks exchange them, and each judges its own limits.
 *
 * A refusal must be certain, so it counts swap as room, and leaves out other processes, buffers and
 * activations. It has two grounds: the weights, gradients, masters and moments alone exceed a
 * limit; or what initialize writes does, with what the ranks hold already and will keep until then.
 * All else that exceeds a limit gets a warning. */
#ifndef MUSTER_ESTIMATE_BUDGET_H
#define MUSTER_ESTIMATE_BUDGET_H

#include "estimate/bounds.h"

/* All integers, so that it travels as a row of a tensor. */
typedef struct {
    int64_t own_bytes;      /* the rank's memory that no file backs */
    int64_t returned_bytes; /* how much of that the engine's state replaces, at most */
    int64_t n_limits;
    int64_t ids[BOUNDS_MAX];
} budget_record;

/* `root` is as in probe/capacity.h. */
MUSTER_BINDING void muster_budget_record(const muster_config *config, const char *root,
                                         int64_t returned_bytes, budget_record *out);

/* Takes every rank's record. Fails with the refusal, or sets *warning to a line without its end, or
 * to "". Of the ranks that share a limit only the first warns. Free it with muster_string_free().
 */
MUSTER_BINDING int muster_budget_judge(const muster_config *config, const usage_job *job,
                                       const char *root, const budget_record *records, int64_t rank,
                                       char **warning, muster_error *err);

#endif
