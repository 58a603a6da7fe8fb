/* Removing what is no longer needed, in a way that can be killed at any instant.
 *
 * While a save's stage exists, its shards count for something only where a manifest names them. So
 * a stage is made before a save's shards enter or leave a tag, and removed last; and whoever finds
 * one can finish the job, without knowing how far it got. */
#ifndef MUSTER_STORE_DEBRIS_H
#define MUSTER_STORE_DEBRIS_H

#include <stdint.h>

#include "muster.h"

/* Clears up after one save, committed or not, as far as it can. `tag` is NULL if it is unknown.
 * Returns -1, with the cause in errno, if a shard remains. */
int debris_clear(int folder, uint64_t id, const char *tag);

/* The same for every save that has left something. */
void debris_clear_all(int folder);

/* Removes checkpoints that are older than the n_kept newest finite ones. It spares what `latest`
 * names, links, those whose manifest is unreadable, and those that were renamed or copied. */
int debris_prune(int folder, int64_t n_kept, muster_error *err);

#endif
