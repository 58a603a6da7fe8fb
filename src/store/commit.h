/* Rank 0's part of a save: from the ranks' receipts to a checkpoint. */
#ifndef MUSTER_STORE_COMMIT_H
#define MUSTER_STORE_COMMIT_H

#include <stdatomic.h>

#include "store/manifest.h"
#include "store/save.h"

/* Where a save goes. */
typedef struct {
    char *path; /* of the folder, for messages */
    int folder, stage;
    manifest_head head; /* the id, the tag and the number of ranks */
} save_site;

/* Whether a save could be committed to the tag without harming what is not ours. */
int commit_check_tag(int folder, const char *path, const char *tag, muster_error *err);

/* Waits for all the receipts, and merges them into *m, whose head is the site's. */
int commit_gather(const save_site *site, int64_t timeout_ms, const atomic_bool *is_cancelled,
                  manifest *m, muster_error *err);

/* Completes the manifest and makes it the tag's. After a failure the caller clears the debris. */
int commit_publish(const save_site *site, const save_options *options, manifest *m, text *warning,
                   muster_error *err);

#endif
