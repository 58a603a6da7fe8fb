#include "estimate/usage.h"

#include "base/array.h"
#include "base/error.h"
#include "base/type.h"
#include "disk/disk.h"
#include "plan/blocks.h"
#include "plan/sequencer.h"

enum {
    FP32_BYTES = 4
};

typedef struct {
    const muster_config *config;
    const usage_job *job;
    storage_plan storage;
    muster_layout *trained, *frozen;
    int64_t weight_bytes, frozen_bytes; /* of one element */
    usage *out;
} tally;

static void add(const tally *t, usage_item item, usage_place place, int64_t n_bytes)
{
    bool is_on_host = place == PLACE_DEVICE && !t->job->has_device;
    t->out->bytes[item][is_on_host ? PLACE_HOST : place] += n_bytes;
}

/* One allocation. */
static void add_block(const tally *t, usage_item item, usage_place place, int64_t n_bytes)
{
    add(t, item, place, n_bytes);
    if (place != PLACE_PINNED || n_bytes == 0)
        return;
    int64_t rounded = 1;
    while (rounded < n_bytes)
        rounded *= 2;
    add(t, ITEM_ROUNDING, place, rounded - n_bytes);
}

/* A shard of every trained bucket, which if pinned is a block of its own. */
static void add_shards(const tally *t, usage_item item, usage_place place, int64_t elem_bytes)
{
    for (int64_t i = 0; i < t->trained->n_buckets; i++)
        add_block(t, item, place, t->trained->buckets[i].shard_elems * elem_bytes);
}

static int64_t count_elems(const muster_layout *layout)
{
    int64_t n_elems = 0;
    for (int64_t i = 0; i < layout->n_slabs; i++)
        n_elems += layout->slabs[i].n_elems;
    return n_elems;
}

static int64_t largest_shard(const muster_layout *layout)
{
    return layout->max_bucket_elems / layout->n_shards;
}

static bool is_gathered(const layout_slab *slab)
{
    return slab->block != LAYOUT_RESIDENT;
}

static void add_weights(const tally *t, usage_item item, const muster_layout *layout,
                        int64_t elem_bytes)
{
    for (int64_t i = 0; i < layout->n_buckets; i++) {
        const layout_bucket *bucket = &layout->buckets[i];
        if (!is_gathered(&layout->slabs[bucket->slab]))
            add(t, item, PLACE_DEVICE, bucket->n_elems * elem_bytes);
        else
            add_block(t, item, t->storage.offloads_weights ? PLACE_PINNED : PLACE_DEVICE,
                      bucket->shard_elems * elem_bytes);
    }
}

/* The slab in use, and those that presence.c fetches ahead of it, in the direction of `step`. */
static int64_t count_present(const tally *t, const muster_layout *layout, int64_t first,
                             int64_t step)
{
    int64_t wanted = min_i64(t->config->max_prefetch_elems, layout->max_bucket_elems);
    int64_t held = layout->slabs[first].n_elems;
    int64_t ahead = 0;
    for (int64_t i = first + step; i >= 0 && i < layout->n_slabs && ahead < wanted; i += step) {
        int64_t n_elems = is_gathered(&layout->slabs[i]) ? layout->slabs[i].n_elems : 0;
        if (held + ahead + n_elems > t->config->max_live_elems)
            break;
        ahead += n_elems;
    }
    return held + ahead;
}

static void add_gathered(const tally *t, const muster_layout *layout, int64_t elem_bytes)
{
    int64_t most = 0;
    for (int64_t i = 0; i < layout->n_slabs; i++) {
        for (int64_t step = -1; step <= 1 && is_gathered(&layout->slabs[i]); step += 2)
            most = max_i64(most, count_present(t, layout, i, step));
    }
    add(t, ITEM_GATHERED, PLACE_DEVICE, most * elem_bytes);
}

static void add_gradients(const tally *t)
{
    const storage_plan *storage = &t->storage;
    int64_t elem_bytes = type_bytes(storage->accumulation_type);
    if (storage->has_homes)
        add(t, ITEM_GRADIENTS, PLACE_DEVICE, count_elems(t->trained) * elem_bytes);
    else
        add(t, ITEM_BUFFERS, PLACE_DEVICE,
            SEQUENCER_SLOTS * t->trained->max_bucket_elems *
                type_bytes(storage->communication_type));
    if (storage->is_offloaded) {
        add_shards(t, ITEM_GRADIENTS, PLACE_PINNED, elem_bytes);
        add(t, ITEM_BUFFERS, PLACE_DEVICE, largest_shard(t->trained) * elem_bytes);
    } else if (!storage->has_homes) {
        add_shards(t, ITEM_GRADIENTS, PLACE_DEVICE, elem_bytes);
    }
}

/* A lone peer's term needs none, if it can go straight into an empty shard. */
static void add_inboxes(const tally *t)
{
    const storage_plan *storage = &t->storage;
    int64_t n_peers = t->trained->n_shards - 1;
    bool goes_to_shard = !storage->has_homes && t->config->n_accumulation_steps == 1 &&
                         storage->accumulation_type == storage->communication_type;
    if (!t->job->has_device && n_peers > goes_to_shard)
        add(t, ITEM_BUFFERS, PLACE_HOST,
            SEQUENCER_SLOTS * n_peers * largest_shard(t->trained) *
                type_bytes(storage->communication_type));
}

/* A home takes a gradient at once. Otherwise it stays whole until its last bucket goes, and the
 * buckets of a slab that is gathered go together. */
static void add_waiting(const tally *t)
{
    const muster_layout *layout = t->trained;
    int64_t most = 0;
    for (int64_t i = 0; i < layout->n_buckets; i++) {
        const layout_bucket *bucket = &layout->buckets[i];
        const layout_slab *slab = &layout->slabs[bucket->slab];
        int64_t waiting = 0;
        for (int64_t k = 0; k < bucket->pieces.count; k++) {
            int64_t size = layout->params[layout->pieces[bucket->pieces.first + k].param].n_elems;
            waiting = t->storage.has_homes ? max_i64(waiting, size) : waiting + size;
        }
        most = max_i64(most, is_gathered(slab) ? slab->n_elems : waiting);
    }
    add(t, ITEM_WAITING, PLACE_DEVICE, most * t->weight_bytes);
}

/* Where a shard of the weights is in another kind of memory than the optimizer, the new weights
 * need a place beside the optimizer. */
static void add_doubles(const tally *t, usage_item item)
{
    const muster_layout *layout = t->trained;
    for (const layout_bucket *b = layout->buckets; b < layout->buckets + layout->n_buckets; b++) {
        bool is_offloaded = t->storage.offloads_weights && is_gathered(&layout->slabs[b->slab]);
        if (is_offloaded != t->storage.is_offloaded)
            add_block(t, item, is_offloaded ? PLACE_DEVICE : PLACE_PINNED,
                      b->shard_elems * t->weight_bytes);
    }
}

static void add_disk(const tally *t, int64_t n_elems, bool has_masters)
{
    int64_t n_arrays = t->job->n_moments + has_masters;
    int64_t moment_bytes = muster_disk_file_bytes(n_elems, t->job->n_moments);
    add(t, ITEM_MOMENTS, PLACE_DISK, moment_bytes);
    add(t, ITEM_MASTERS, PLACE_DISK, muster_disk_file_bytes(n_elems, n_arrays) - moment_bytes);
    add(t, ITEM_BUFFERS, PLACE_HOST, muster_disk_window_bytes(n_elems, n_arrays));
}

static void add_optimizer(const tally *t)
{
    const storage_plan *storage = &t->storage;
    usage_place place = storage->is_offloaded ? PLACE_HOST : PLACE_DEVICE;
    int64_t n_elems = count_elems(t->trained) / t->trained->n_shards;
    bool has_masters =
        storage->weight_type != MUSTER_FP32 || (storage->is_on_disk && storage->is_offloaded);
    /* Behind separate masters, new weights overwrite the gradients if those are of their type. */
    if (!has_masters)
        add_doubles(t, ITEM_MASTERS);
    else if (storage->accumulation_type != storage->weight_type)
        add_doubles(t, ITEM_BUFFERS);
    if (storage->is_on_disk) {
        add_disk(t, n_elems, has_masters);
        return;
    }
    add(t, ITEM_MASTERS, place, has_masters ? n_elems * FP32_BYTES : 0);
    add(t, ITEM_MOMENTS, place, t->job->n_moments * n_elems * FP32_BYTES);
    /* All but the kernels want fp32 gradients. */
    if (storage->accumulation_type == MUSTER_FP32)
        return;
    if (!t->job->is_builtin)
        add(t, ITEM_GRADIENTS, place, n_elems * FP32_BYTES);
    else if (t->job->has_device && !storage->is_offloaded)
        add(t, ITEM_BUFFERS, place, largest_shard(t->trained) * FP32_BYTES);
}

static void add_all(const tally *t)
{
    *t->out = (usage){.weight_type = t->storage.weight_type};
    usage_extent *first = t->out->first_extent;
    for (int item = 0; item < N_ITEMS; item++)
        first[item] = EXTENT_PEAK;
    /* Not frozen weights, which may stay in a file's pages. */
    first[ITEM_WEIGHTS] = first[ITEM_MASTERS] = EXTENT_AT_START;
    first[ITEM_MOMENTS] = t->job->is_builtin ? EXTENT_AT_START : EXTENT_PEAK;
    first[ITEM_GRADIENTS] = EXTENT_TRAINING;

    add_weights(t, ITEM_FROZEN, t->frozen, t->frozen_bytes);
    add_gathered(t, t->frozen, t->frozen_bytes);
    if (t->trained->n_buckets == 0)
        return;
    add_weights(t, ITEM_WEIGHTS, t->trained, t->weight_bytes);
    add_gathered(t, t->trained, t->weight_bytes);
    add_gradients(t);
    add_inboxes(t);
    add_waiting(t);
    add_optimizer(t);
}

static bool is_frozen(const usage_job *job, int64_t param)
{
    return job->frozen_bytes && job->frozen_bytes[param] > 0;
}

/* The resident parameters come first, so that none parts a block's slab. */
static int lay_out(const tally *t, const block_choice *choices, bool of_frozen, muster_layout **out,
                   muster_error *err)
{
    const usage_job *job = t->job;
    int64_t *sizes = array_create(2 * job->n_params, sizeof *sizes);
    if (!sizes)
        return FAIL_MEMORY(err);
    int64_t *blocks = sizes + job->n_params;
    int64_t n = 0;
    for (int is_sharded = 0; is_sharded <= 1; is_sharded++) {
        for (int64_t i = 0; i < job->n_params; i++) {
            if (is_frozen(job, i) != of_frozen ||
                (choices[i].block != LAYOUT_RESIDENT) != is_sharded)
                continue;
            sizes[n] = job->sizes[i];
            blocks[n++] = choices[i].block;
        }
    }
    int status = muster_layout_create(t->config, 0, sizes, blocks, n, out, err);
    free(sizes);
    return status;
}

/* That of most frozen elements, where they differ. */
static int64_t usual_frozen_bytes(const usage_job *job)
{
    int64_t n_elems[17] = {0};
    int64_t usual = 0;
    for (int64_t i = 0; i < job->n_params; i++) {
        if (!is_frozen(job, i))
            continue;
        int64_t n_bytes = min_i64(job->frozen_bytes[i], ARRAY_LENGTH(n_elems) - 1);
        n_elems[n_bytes] += job->sizes[i];
        usual = n_elems[n_bytes] > n_elems[usual] ? n_bytes : usual;
    }
    return usual;
}

static int plan(tally *t, block_choice *choices, muster_error *err)
{
    const usage_job *job = t->job;
    const char *name = "";
    const char *type = job->own_type == MUSTER_BF16 ? "bfloat16" : "float32";
    if (muster_storage_plan(t->config, job->has_device, &name, &type, 1, &t->storage, err) < 0 ||
        muster_blocks_choose(t->config, &t->storage, job->names, job->sizes, job->n_params,
                             job->leaves, job->n_leaves, choices, err) < 0)
        return -1;
    t->weight_bytes = type_bytes(t->storage.weight_type);
    t->frozen_bytes = usual_frozen_bytes(job);
    if (t->storage.casts_model)
        t->frozen_bytes = min_i64(t->frozen_bytes, t->weight_bytes);
    if (lay_out(t, choices, false, &t->trained, err) < 0)
        return -1;
    return lay_out(t, choices, true, &t->frozen, err);
}

int usage_estimate(const muster_config *config, const usage_job *job, usage *out, muster_error *err)
{
    tally t = {.config = config, .job = job, .out = out};
    block_choice *choices = array_create(job->n_params, sizeof *choices);
    int status = choices ? plan(&t, choices, err) : FAIL_MEMORY(err);
    if (status == 0)
        add_all(&t);
    free(choices);
    muster_layout_free(t.trained);
    muster_layout_free(t.frozen);
    return status;
}

int64_t usage_total(const usage *u, usage_place place, usage_extent extent)
{
    int64_t n_bytes = 0;
    for (int item = 0; item < N_ITEMS; item++)
        n_bytes += u->first_extent[item] <= extent ? u->bytes[item][place] : 0;
    return n_bytes;
}
