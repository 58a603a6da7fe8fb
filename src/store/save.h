/* Saving a checkpoint. docs/checkpoint-format.md describes what is written, and in what order.
 *
 *   rank 0       prepare, and tell the others the id
 *   every rank   open; declare each piece; write their bytes, in the same order; finish
 *   rank 0       commit
 *
 * After the id, ranks speak only through files in the save's hidden folder, so all the rest can
 * run on a thread of its own. A rank that fails calls abandon. Until the commit nothing that a
 * reader can see has changed. A folder takes one save at a time: prepare clears away all others.
 * One thread at a time may use a muster_save, except that any may cancel it. */
#ifndef MUSTER_STORE_SAVE_H
#define MUSTER_STORE_SAVE_H

#include <stdbool.h>
#include <stdint.h>

#include "base/export.h"
#include "muster.h"
#include "store/tensor.h"

typedef struct muster_save muster_save;

/* Checks the tag, makes the folder if need be, and clears what earlier saves left unfinished.
 * The caller frees *id with muster_string_free(). */
MUSTER_BINDING int muster_save_prepare(const char *folder, const char *tag, char **id,
                                       muster_error *err);

/* Fails if this rank does not see what rank 0 has prepared. */
MUSTER_BINDING int muster_save_open(const char *folder, const char *tag, const char *id,
                                    int64_t rank, int64_t n_ranks, muster_save **out,
                                    muster_error *err);

/* This rank will write elements [start, start + n_elems) of the tensor, in row-major order. Over
 * all ranks, every element must be written once. A tensor without elements needs one empty piece,
 * from any rank. Not allowed after the first write. */
MUSTER_BINDING int muster_save_declare(muster_save *save, const tensor_spec *tensor, int64_t start,
                                       int64_t n_elems, muster_error *err);

/* The next bytes of the declared pieces, in whole elements. A call may span pieces, or hold part of
 * one. The bytes have been copied when it returns. */
MUSTER_BINDING int muster_save_write(muster_save *save, const void *bytes, int64_t n_bytes,
                                     muster_error *err);

/* Returns when the shard is on disk, and rank 0 can find its receipt. */
MUSTER_BINDING int muster_save_finish(muster_save *save, muster_error *err);

/* Removes this rank's shard and tells rank 0 why, as far as the disk allows. On rank 0 it removes
 * the whole unfinished save. Does nothing after a commit, a second time, or on another rank that
 * has finished. */
MUSTER_BINDING void muster_save_abandon(muster_save *save, const char *reason);

typedef struct {
    int64_t step, stage;
    int64_t n_kept;     /* remove all but this many of the newest checkpoints; 0 keeps all */
    int64_t timeout_ms; /* how long to wait while no other rank's file grows */
    bool moves_latest;
    bool omits_frozen; /* the model has frozen weights that were left out */
    int64_t n_aliases;
    const char *const
        *aliases; /* pairs: a tied tensor's other name, then the name it is saved by */
} save_options;

/* Rank 0, after its own finish: waits for every receipt, and makes the save the tag's. It fails at
 * once when a rank has abandoned, with that rank's reason; and if weights that are not finite would
 * become `latest`. A failure removes the unfinished save. On success *warning, to be freed with
 * muster_string_free(), is "" or says what the user should know. */
MUSTER_BINDING int muster_save_commit(muster_save *save, const save_options *options,
                                      char **warning, muster_error *err);

/* Makes a commit that is waiting for receipts, now or later, fail. Safe from any thread. */
MUSTER_BINDING void muster_save_cancel(muster_save *save);

/* Abandons the save first. Accepts NULL. */
MUSTER_BINDING void muster_save_free(muster_save *save);

#endif
