#include "plan/layout.h"

#include <inttypes.h>

#include "base/array.h"
#include "base/error.h"

/* Buckets are a fraction of the model, so that the pool stays small beside it and the last
 * reduction, which nothing overlaps, is short. The bounds keep a collective long enough to outweigh
 * its latency, and no longer than it takes to reach a link's full bandwidth. */
#define BUCKETS_PER_MODEL 16
#define SMALLEST_USEFUL_BUCKET (INT64_C(1) << 20)
#define LARGEST_USEFUL_BUCKET (INT64_C(1) << 26)
#define MOST_BUCKETS_PER_MODEL 16384
/* Trainer's "auto" is the square of the model's width, which would cut a toy model with a real
 * vocabulary into thousands of buckets. */
#define MOST_TINY_BUCKETS 128
#define TINY_BUCKET (INT64_C(1) << 16)

int layout_sum_sizes(const int64_t *sizes, int64_t n_params, int64_t *total, muster_error *err)
{
    *total = 0;
    for (int64_t i = 0; i < n_params; i++) {
        if (sizes[i] < 0 || sizes[i] > LAYOUT_MAX_ELEMS - *total)
            return FAIL(err,
                        "parameter %" PRId64 " has %" PRId64 " elements; a model may have 2^50", i,
                        sizes[i]);
        *total += round_up(sizes[i], LAYOUT_ALIGNMENT);
    }
    return 0;
}

/* The longest bucket allowed, as a multiple of grain. */
static int64_t choose_limit(int64_t total, int64_t ceiling, int64_t grain)
{
    int64_t useful = max_i64(total / BUCKETS_PER_MODEL, SMALLEST_USEFUL_BUCKET);
    useful = min_i64(useful, LARGEST_USEFUL_BUCKET);
    int64_t limit = max_i64(min_i64(useful, ceiling), total / MOST_BUCKETS_PER_MODEL);
    limit = max_i64(limit, min_i64(total / MOST_TINY_BUCKETS, TINY_BUCKET));
    return max_i64(limit / grain, 1) * grain;
}

/* A slab closes once it is half a bucket long, so small parameters ride with their neighbours.
 * Where slabs are not cut, it also closes before a parameter that would take it past the limit.
 * A block's slab closes with the block. */
static void fill_slabs(muster_layout *layout, const int64_t *sizes, const int64_t *blocks,
                       int64_t limit, bool cuts_slabs)
{
    layout_slab *slab = NULL;
    for (int64_t i = 0; i < layout->n_params; i++) {
        int64_t padded = round_up(sizes[i], LAYOUT_ALIGNMENT);
        int64_t filled = slab ? slab->n_elems : 0;
        bool is_full = 2 * filled >= limit || (!cuts_slabs && filled + padded > limit);
        int64_t block = blocks ? blocks[i] : LAYOUT_RESIDENT;
        bool closes = block == LAYOUT_RESIDENT && is_full && filled > 0 && padded > 0;
        if (!slab || block != slab->block || closes) {
            slab = &layout->slabs[layout->n_slabs++];
            slab->block = block;
            slab->params.first = i;
        }
        layout->params[i] = (layout_param){
            .slab = layout->n_slabs - 1, .offset = slab->n_elems, .n_elems = sizes[i]};
        slab->n_elems += padded;
        slab->params.count++;
    }
}

/* Pads each slab to whole grains, and counts its buckets. */
static void count_buckets(muster_layout *layout, int64_t limit, int64_t grain, bool cuts_slabs)
{
    for (int64_t i = 0; i < layout->n_slabs; i++) {
        layout_slab *slab = &layout->slabs[i];
        slab->n_elems = round_up(slab->n_elems, grain);
        int64_t count = divide_up(slab->n_elems, limit);
        slab->buckets = (layout_range){layout->n_buckets, cuts_slabs ? count : min_i64(count, 1)};
        layout->n_buckets += slab->buckets.count;
    }
}

static void cut_slab(muster_layout *layout, int64_t index, int64_t shard, int64_t grain)
{
    const layout_slab *slab = &layout->slabs[index];
    int64_t offset = 0;
    for (int64_t i = 0; i < slab->buckets.count; i++) {
        int64_t n_elems =
            divide_up((slab->n_elems - offset) / grain, slab->buckets.count - i) * grain;
        int64_t shard_elems = n_elems / layout->n_shards;
        layout->buckets[slab->buckets.first + i] = (layout_bucket){
            .slab = index,
            .offset = offset,
            .n_elems = n_elems,
            .shard_offset = shard * shard_elems,
            .shard_elems = shard_elems,
        };
        layout->max_bucket_elems = max_i64(layout->max_bucket_elems, n_elems);
        offset += n_elems;
    }
}

static void extend(layout_range *range, int64_t index)
{
    if (range->count++ == 0)
        range->first = index;
}

/* The part of a parameter within n_elems of its slab, from start; of no elements if none is. */
static layout_part intersect(const muster_layout *layout, int64_t param, int64_t bucket,
                             int64_t start, int64_t n_elems)
{
    const layout_param *whole = &layout->params[param];
    int64_t first = max_i64(whole->offset, start);
    int64_t end = min_i64(whole->offset + whole->n_elems, start + n_elems);
    return (layout_part){
        .param = param,
        .param_offset = first - whole->offset,
        .bucket = bucket,
        .offset = first - start,
        .n_elems = max_i64(end - first, 0),
    };
}

static void find_parts(muster_layout *layout, int64_t index)
{
    layout_bucket *bucket = &layout->buckets[index];
    layout_range params = layout->slabs[bucket->slab].params;
    for (int64_t param = params.first; param < params.first + params.count; param++) {
        layout_part piece = intersect(layout, param, index, bucket->offset, bucket->n_elems);
        if (piece.n_elems > 0) {
            extend(&bucket->pieces, layout->n_pieces);
            extend(&layout->params[param].pieces, layout->n_pieces);
            layout->pieces[layout->n_pieces++] = piece;
        }
        layout_part span = intersect(layout, param, index, bucket->offset + bucket->shard_offset,
                                     bucket->shard_elems);
        if (span.n_elems > 0) {
            extend(&bucket->spans, layout->n_spans);
            layout->spans[layout->n_spans++] = span;
        }
    }
}

static bool build(muster_layout *layout, const muster_config *config, int64_t rank,
                  const int64_t *sizes, const int64_t *blocks, int64_t total)
{
    /* At stage 0 an optimizer may need whole tensors, and nothing is saved by cutting them. */
    bool is_sharded = config->stage > 0;
    layout->n_shards = is_sharded ? config->n_ranks : 1;
    int64_t grain = layout->n_shards * LAYOUT_ALIGNMENT;
    int64_t limit = choose_limit(total, config->max_bucket_elems, grain);

    layout->slabs = array_create(layout->n_params, sizeof *layout->slabs);
    layout->params = array_create(layout->n_params, sizeof *layout->params);
    if (!layout->slabs || !layout->params)
        return false;
    fill_slabs(layout, sizes, blocks, limit, is_sharded);
    count_buckets(layout, limit, grain, is_sharded);

    /* Each end of a bucket cuts at most one parameter in two. */
    int64_t most_parts = layout->n_params + layout->n_buckets;
    layout->buckets = array_create(layout->n_buckets, sizeof *layout->buckets);
    layout->pieces = array_create(most_parts, sizeof *layout->pieces);
    layout->spans = array_create(most_parts, sizeof *layout->spans);
    if (!layout->buckets || !layout->pieces || !layout->spans)
        return false;
    for (int64_t slab = 0; slab < layout->n_slabs; slab++)
        cut_slab(layout, slab, is_sharded ? rank : 0, grain);
    for (int64_t bucket = 0; bucket < layout->n_buckets; bucket++)
        find_parts(layout, bucket);
    return true;
}

int muster_layout_create(const muster_config *config, int64_t rank, const int64_t *sizes,
                         const int64_t *blocks, int64_t n_params, muster_layout **out,
                         muster_error *err)
{
    if (rank < 0 || rank >= config->n_ranks)
        return FAIL(err, "there is no rank %" PRId64 " among %" PRId64, rank, config->n_ranks);
    int64_t total = 0;
    if (layout_sum_sizes(sizes, n_params, &total, err) < 0)
        return -1;
    muster_layout *layout = calloc(1, sizeof *layout);
    if (!layout)
        return FAIL_MEMORY(err);
    layout->n_params = n_params;
    if (!build(layout, config, rank, sizes, blocks, total)) {
        muster_layout_free(layout);
        return FAIL_MEMORY(err);
    }
    *out = layout;
    return 0;
}

void muster_layout_free(muster_layout *layout)
{
    if (!layout)
        return;
    free(layout->slabs);
    free(layout->params);
    free(layout->buckets);
    free(layout->pieces);
    free(layout->spans);
    free(layout);
}
