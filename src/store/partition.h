/* Where DeepSpeed keeps a parameter's elements. It lays parameters out in flat arrays, of which
 * each rank saves a partition; the files record only the parameters' order and sizes.
 *
 *   joined (stages 1 and 2)   The parameters lie end to end, padded at the end to a multiple of
 *                             twice the ranks, and the whole is cut evenly.
 *   striped (stage 3)         Each parameter is padded and cut evenly by itself, and a partition
 *                             has a stripe of each in turn.
 *
 * What one rank saves whole is the partition of a single rank. */
#ifndef MUSTER_STORE_PARTITION_H
#define MUSTER_STORE_PARTITION_H

#include <stdbool.h>
#include <stdint.h>

#include "base/export.h"
#include "muster.h"

/* With p = first + i, element i is in the partition of rank p / width, at base + p % width. */
typedef struct {
    int64_t first, width, base;
} partition_place;

typedef struct {
    bool is_striped;
    int64_t n_ranks;
    int64_t n_elems; /* of the parameters */
    int64_t width;   /* of a partition, with its padding */
} partition_array;

typedef struct {
    int64_t rank, offset, n_elems;
} partition_run;

/* Given the array's is_striped and n_ranks, fills in the rest, and a place for each parameter. */
MUSTER_BINDING int muster_partition_cut(partition_array *array, const int64_t *sizes,
                                        int64_t n_params, partition_place *places,
                                        muster_error *err);

/* Whether a rank's partition can have this length. A joined one may have lost its padding. */
MUSTER_BINDING bool muster_partition_fits(const partition_array *array, int64_t rank,
                                          int64_t n_elems);

/* As much of a parameter's elements [start, start + n_elems) as lies with the first of them. They
 * must be the parameter's, and at least one. */
MUSTER_BINDING void muster_partition_locate(const partition_place *place, int64_t start,
                                            int64_t n_elems, partition_run *out);

#endif
