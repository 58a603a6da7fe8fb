/* Which parameters stage 3 gathers together, decided from their dotted names alone, so that a
 * model's files give the same answer as the model.
 *
 * A small parameter is resident: it stays whole, as at stage 2. Every other belongs to a block,
 * which is a module. A block is whole, with all that lies below it, if the user has named it as a
 * leaf; or if it is not the root, has no numbered modules below it and is not too large. That makes
 * one block of a transformer's layer, and one of each expert. Any other module has only its own
 * parameters. */
#ifndef MUSTER_PLAN_BLOCKS_H
#define MUSTER_PLAN_BLOCKS_H

#include "plan/layout.h"
#include "plan/storage.h"

typedef struct {
    int64_t block;      /* counted from 0 in the parameters' order, or LAYOUT_RESIDENT */
    int64_t name_bytes; /* how much of the parameter's name is the block's */
    bool is_whole;
} block_choice;

/* Fills out[i] for each parameter. Those of one module, and of the modules below it, must be
 * consecutive. Where sharding would save nothing, as below stage 3, all are resident. */
MUSTER_BINDING int muster_blocks_choose(const muster_config *config, const storage_plan *storage,
                                        const char *const *names, const int64_t *sizes,
                                        int64_t n_params, const char *const *leaves,
                                        int64_t n_leaves, block_choice *out, muster_error *err);

#endif
