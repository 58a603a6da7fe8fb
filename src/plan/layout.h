/* Where every trained element lies.
 *
 *   slab    one allocation that holds whole parameters, in the order of use; what stage 3 gathers
 *   bucket  a slab, or an even cut of a large one: what one collective carries
 *   piece   the part of one parameter that lies in one bucket
 *   shard   one rank's even cut of a bucket; at stage 0 the whole bucket
 *   span    the part of one parameter that lies in this rank's shard of one bucket
 *
 * Parameters and shards start on multiples of LAYOUT_ALIGNMENT; what lies between pieces is
 * padding. All but the spans is the same on every rank. Offsets and lengths count elements. */
#ifndef MUSTER_PLAN_LAYOUT_H
#define MUSTER_PLAN_LAYOUT_H

#include <stdint.h>

#include "base/export.h"
#include "config/config.h"

/* 128 bytes or more: a whole cache line, and what GPU matrix kernels want of their operands. */
#define LAYOUT_ALIGNMENT 64
/* Far beyond any model, and low enough that no sum of sizes can overflow. */
#define LAYOUT_MAX_ELEMS (INT64_C(1) << 50)
/* In place of a block: the weights are always whole. See blocks.h. */
#define LAYOUT_RESIDENT (-1)

typedef struct {
    int64_t first, count;
} layout_range;

typedef struct {
    int64_t n_elems;
    int64_t block;
    layout_range params, buckets;
} layout_slab;

typedef struct {
    int64_t slab, offset, n_elems;
    layout_range pieces; /* none for an empty parameter */
} layout_param;

typedef struct {
    int64_t slab, offset, n_elems;
    int64_t shard_offset, shard_elems; /* this rank's cut, within the bucket */
    layout_range pieces, spans;
} layout_bucket;

/* A piece, whose offset is within the bucket, or a span, whose offset is within the shard. */
typedef struct {
    int64_t param, param_offset;
    int64_t bucket, offset;
    int64_t n_elems;
} layout_part;

typedef struct muster_layout {
    int64_t n_shards;
    int64_t max_bucket_elems; /* of the largest bucket */
    int64_t n_slabs, n_params, n_buckets, n_pieces, n_spans;
    layout_slab *slabs;
    layout_param *params;
    layout_bucket *buckets;
    layout_part *pieces, *spans;
} muster_layout;

/* Lays out parameters of the given sizes for one rank. No bucket is larger than the configuration
 * allows, with three exceptions: a shard is at least LAYOUT_ALIGNMENT long, a ceiling that would
 * give hundreds of tiny buckets, or tens of thousands of any, is raised, and stage 0 never cuts a
 * parameter. `blocks` is NULL, or gives each parameter's block: consecutive ones of a block make
 * one slab. On success the caller frees *out with muster_layout_free(); on failure *out is
 * untouched. */
MUSTER_BINDING int muster_layout_create(const muster_config *config, int64_t rank,
                                        const int64_t *sizes, const int64_t *blocks,
                                        int64_t n_params, muster_layout **out, muster_error *err);

MUSTER_BINDING void muster_layout_free(muster_layout *layout);

/* Adds up the sizes, each padded, and fails if they are out of range. */
int layout_sum_sizes(const int64_t *sizes, int64_t n_params, int64_t *total, muster_error *err);

#endif
