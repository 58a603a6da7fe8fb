/* Reading a checkpoint. Each byte is checked as it is read; to refuse a damaged checkpoint before
 * any state changes, verify every range first. Messages name the file. One thread at a time may use
 * a muster_checkpoint. */
#ifndef MUSTER_STORE_LOAD_H
#define MUSTER_STORE_LOAD_H

#include <stdbool.h>
#include <stdint.h>

#include "base/export.h"
#include "muster.h"
#include "store/tensor.h"

typedef struct muster_checkpoint muster_checkpoint;

/* Sets *path to the folder of the tag, or of `latest` if the tag is NULL. With no tag, `folder` may
 * also be a tag's own; and *path is "" if nothing has been saved there. A lost `latest` beside
 * checkpoints is an error. The caller frees *path with muster_string_free(). */
MUSTER_BINDING int muster_checkpoint_find(const char *folder, const char *tag, char **path,
                                          muster_error *err);

/* Sets *advice, for the end of a message, to a sentence that names the newest sound checkpoint in
 * the folder, or says that there is none. Reads the whole of each until one is sound. */
MUSTER_BINDING int muster_checkpoint_advise(const char *folder, char **advice, muster_error *err);

/* Reads the manifest of a tag's folder, and no shard. */
MUSTER_BINDING int muster_checkpoint_open(const char *path, muster_checkpoint **out,
                                          muster_error *err);

/* Accepts NULL. */
MUSTER_BINDING void muster_checkpoint_free(muster_checkpoint *checkpoint);

/* The manifest's JSON, which lives as long as the checkpoint. Below, a tensor is an index into its
 * "tensors". */
MUSTER_BINDING const char *muster_checkpoint_manifest(const muster_checkpoint *checkpoint);

/* Compares a model's tensors, each tied one given once, with the checkpoint's. Reads only their
 * role, name and shape. Sets found[i] to the tensor that holds model[i], or -1. Another shape is an
 * error, and so is having no name in common; if is_strict, so are missing and unexpected names,
 * except frozen weights that the save left out on purpose. */
MUSTER_BINDING int muster_checkpoint_match(const muster_checkpoint *checkpoint,
                                           const tensor_spec *model, int64_t n_tensors,
                                           bool is_strict, int64_t *found, muster_error *err);

/* The model's tensors in a checkpoint that has no manifest, each name once. */
typedef struct {
    const char *path; /* for messages */
    tensor_spec *tensors;
    int64_t n_tensors;
    const char *const *aliases; /* in pairs: a tied tensor's other name, and its listed one */
    int64_t n_aliases;
    bool omits_frozen;
} tensor_listing;

/* As muster_checkpoint_match(). */
MUSTER_BINDING int muster_listing_match(const tensor_listing *saved, const tensor_spec *model,
                                        int64_t n_tensors, bool is_strict, int64_t *found,
                                        muster_error *err);

/* Checks the size and the header of this rank's share of the shards, so that between them the ranks
 * notice any that is missing, cut short or of another save, whether they need it or not. */
MUSTER_BINDING int muster_checkpoint_survey(muster_checkpoint *checkpoint, int64_t rank,
                                            int64_t n_ranks, muster_error *err);

/* Checks elements [start, start + n_elems), reading only the blocks that hold them. */
MUSTER_BINDING int muster_checkpoint_verify(muster_checkpoint *checkpoint, int64_t tensor,
                                            int64_t start, int64_t n_elems, muster_error *err);

/* Reads them as `type`: the tensor's own, or any of F32, BF16 and F16 if it is one of those.
 * After a failure `out` may be partly written. */
MUSTER_BINDING int muster_checkpoint_read(muster_checkpoint *checkpoint, int64_t tensor,
                                          int64_t start, int64_t n_elems, const char *type,
                                          void *out, muster_error *err);

#endif
