/* The same state twice: on disk, and in memory, where the kernels alone update it. */
#ifndef MUSTER_TESTS_DISK_TWIN_H
#define MUSTER_TESTS_DISK_TWIN_H

#include "disk/disk.h"

enum {
    TWIN_GROUPS = 2
};

/* The first few fields are the test's to set; the seed chooses the spans and buckets. */
typedef struct {
    uint64_t seed;
    int64_t n_elems;
    muster_rule rule;
    disk_options options;
    muster_type grad_type, copy_type;
    bool is_in_place; /* the copy goes over the gradients, which are of its size */

    char root[32], folder[64]; /* the folder is in the root, and missing at first */
    muster_disk *disk;
    muster_group groups[TWIN_GROUPS];
    int64_t n_spans, n_buckets;
    int64_t *bucket_sizes;
    muster_span *spans, *mirrors; /* the disk's, and those in memory */
    float *arrays[3];             /* in memory: masters and moments */
    float *weights;
    char *grads, *copy, *mirror_grads, *mirror_copy;
} twin;

/* Makes everything but the state on disk. */
void twin_prepare(twin *t);

int twin_create(twin *t, muster_error *err);

/* Both of those, and then gives the disk its masters. */
void twin_open(twin *t);

/* Also requires that the folder is empty. */
void twin_close(twin *t);

/* One update of both from new gradients, bucket by bucket. Requires the same weights in host
 * memory as soon as each bucket is done. Returns -1 if the disk fails. */
int twin_update(twin *t, muster_error *err);

/* Span i's part of an array in memory. */
float *twin_array(const twin *t, int64_t i, int64_t array);

int64_t twin_first_array(const twin *t);

/* Requires that all that is on disk equals what is in memory. */
void twin_compare(twin *t);

#define require_ok(status, err) require((status) == 0, "%s\n", (err).message)

#endif
