/* Who this process is within its job, from the variables that a launcher sets. */
#ifndef MUSTER_ENGINE_IDENTITY_H
#define MUSTER_ENGINE_IDENTITY_H

#include <stdbool.h>
#include <stdint.h>

#include "base/export.h"
#include "muster.h"

typedef struct {
    bool is_launched; /* otherwise it is rank 0 of 1 */
    int64_t rank, n_ranks, local_rank;
    int64_t n_unaware_tasks; /* srun or mpirun started this many, and none was told its rank */
} rank_identity;

/* Reads RANK, WORLD_SIZE and LOCAL_RANK. */
MUSTER_BINDING int muster_identity_read(rank_identity *out, muster_error *err);

/* Returns which of n_visible > 0 GPUs is this rank's. Ranks may share one only if may_share. */
MUSTER_BINDING int64_t muster_identity_choose_gpu(const rank_identity *identity, int64_t n_visible,
                                                  bool may_share, muster_error *err);

#endif
