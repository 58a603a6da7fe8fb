/* A checkpoint's weights and buffers as files that transformers' from_pretrained() opens. Memory
 * does not grow with the model, and every byte is checked as it is read. */
#ifndef MUSTER_STORE_EXPORT_H
#define MUSTER_STORE_EXPORT_H

#include <signal.h>

#include "base/text.h"
#include "store/load.h"

typedef struct {
    muster_type type;       /* of every fp32, bf16 or fp16 tensor; the others keep their own */
    int64_t max_file_bytes; /* of tensors; a larger one gets a file of its own */
    const volatile sig_atomic_t *stop; /* NULL, or nonzero once the export should give up */
} export_options;

typedef struct {
    int64_t n_tensors, n_files, n_bytes;
    bool is_source_damaged; /* after a failure: whether the checkpoint is to blame */
    text warnings;          /* a line for each */
} export_outcome;

/* Makes the folder if need be, and replaces an earlier export in it; it refuses to replace any
 * other model. Until all is written the folder is as it was, and a failure leaves it so. The
 * checkpoint must be freshly opened, and is good for nothing else afterwards. The caller zeroes
 * *outcome, and clears its warnings. */
int export_run(muster_checkpoint *checkpoint, const char *folder, const export_options *options,
               export_outcome *outcome, muster_error *err);

#endif
