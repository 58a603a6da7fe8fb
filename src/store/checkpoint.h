/* What the program needs of an open checkpoint, beyond load.h. */
#ifndef MUSTER_STORE_CHECKPOINT_H
#define MUSTER_STORE_CHECKPOINT_H

#include "store/load.h"
#include "store/manifest.h"

const manifest *checkpoint_get_manifest(const muster_checkpoint *c);
const char *checkpoint_get_path(const muster_checkpoint *c);

/* Before the first read: promises to read only the model's tensors and files, to save memory. */
void checkpoint_limit_to_export(muster_checkpoint *c);

/* Reads every byte of a shard, and checks that it has the pieces that the manifest lists. */
int checkpoint_verify_shard(muster_checkpoint *c, int64_t rank, muster_error *err);

#endif
