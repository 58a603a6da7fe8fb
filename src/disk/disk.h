/* One rank's fp32 optimizer state, in a file that has no name and so goes when the process does.
 *
 * The state is up to three arrays: the masters and two moments. Each is read ahead of its use and
 * written behind it, by threads of its own, through a window of fixed size. Any order of buckets
 * and spans gives the right result; ascending order gives the disk's speed.
 *
 * A call that refuses its arguments changes nothing. Any other failure is final: that call, or the
 * next if a write had been left to finish, and every later one fail with the same message, so
 * half-updated state is never read. Make one call at a time, from any thread. In the child of a
 * fork() every call fails, but for muster_disk_free(). */
#ifndef MUSTER_DISK_DISK_H
#define MUSTER_DISK_DISK_H

#include <stdbool.h>
#include <stdint.h>

#include "base/export.h"
#include "muster.h"

/* An array is this, or a moment's index: 0 or 1. */
#define DISK_MASTERS (-1)

typedef struct muster_disk muster_disk;

typedef struct {
    int64_t n_moments; /* 0, 1 or 2 */
    bool has_masters;  /* or else each span's `weights`, in host memory, are its masters */
    bool is_buffered;  /* do not try O_DIRECT */
} disk_options;

/* What a state of n_elems, from 0 to 2^50, takes in memory and on disk, whatever its spans.
 * n_arrays counts the moments, and the masters if they are on disk. */
MUSTER_BINDING int64_t muster_disk_window_bytes(int64_t n_elems, int64_t n_arrays);
MUSTER_BINDING int64_t muster_disk_file_bytes(int64_t n_elems, int64_t n_arrays);

/* Makes the folder if it is missing, and reserves the whole file. Every array starts as zeros.
 *
 * Bucket i has the next bucket_sizes[i] spans. They are as in muster.h, except that `state` is
 * ignored, and with the masters on disk so is `weights`, and `copy` may be fp32 too. The spans are
 * copied, but their arrays must stay. On success the caller frees *out with muster_disk_free(). */
MUSTER_BINDING int muster_disk_create(const char *folder, const disk_options *options,
                                      const muster_span *spans, const int64_t *bucket_sizes,
                                      int64_t n_buckets, muster_disk **out, muster_error *err);

/* Waits only for the transfers that are under way. Accepts NULL. */
MUSTER_BINDING void muster_disk_free(muster_disk *disk);

/* Whether transfers use O_DIRECT. If not, each is dropped from the page cache when it is done. */
MUSTER_BINDING bool muster_disk_is_direct(const muster_disk *disk);

/* Starts reading what an update needs first, and returns at once. Only a hint. */
MUSTER_BINDING int muster_disk_prefetch(muster_disk *disk, muster_error *err);

/* Returns when every change is in the file and nothing is under way. No result depends on it. */
MUSTER_BINDING int muster_disk_drain(muster_disk *disk, muster_error *err);

/* muster_optimizer_step() for one bucket, with the same bits, for any rule but LAMB. On return the
 * bucket's new weights are in host memory, and its gradients are no longer needed. */
MUSTER_BINDING int muster_disk_step(muster_disk *disk, int64_t bucket, const muster_group *groups,
                                    int64_t n_groups, double grad_scale, muster_error *err);

/* LAMB's passes of kernel/kernel.h, likewise. `sums` has two for each of the bucket's spans. */
MUSTER_BINDING int muster_disk_lamb_measure(muster_disk *disk, int64_t bucket,
                                            const muster_group *groups, int64_t n_groups,
                                            double grad_scale, double *sums, muster_error *err);
MUSTER_BINDING int muster_disk_lamb_apply(muster_disk *disk, int64_t bucket,
                                          const muster_group *groups, int64_t n_groups,
                                          const double *sums, muster_error *err);

/* Elements [start, start + n_elems) of one span's part of an array that is on disk. Spans count
 * from 0 across all buckets. Writing the masters leaves the span's `copy` alone. */
MUSTER_BINDING int muster_disk_read(muster_disk *disk, int64_t span, int64_t array, int64_t start,
                                    int64_t n_elems, float *to, muster_error *err);
MUSTER_BINDING int muster_disk_write(muster_disk *disk, int64_t span, int64_t array, int64_t start,
                                     int64_t n_elems, const float *from, muster_error *err);

/* Sets an array to one value in every span, without writing to the file. */
MUSTER_BINDING int muster_disk_fill(muster_disk *disk, int64_t array, double value,
                                    muster_error *err);

#endif
