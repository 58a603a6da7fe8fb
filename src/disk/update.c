/* An update: the kernels, run over a bucket one chunk at a time. */
#include <inttypes.h>
#include <string.h>

#include "base/array.h"
#include "base/error.h"
#include "base/number.h"
#include "base/pool.h"
#include "base/type.h"
#include "disk/state.h"
#include "kernel/kernel.h"
#include "kernel/pass.h"

typedef enum {
    PASS_STEP,
    PASS_LAMB_MEASURE,
    PASS_LAMB_APPLY,
} pass_kind;

typedef struct {
    int64_t span;     /* within the bucket */
    int64_t in_block; /* where the part begins in its block */
    bool is_cut;      /* the block has another part, in the chunk before or after */
    float *fp32_copy; /* the span's copy, if it is one that the kernels cannot write */
} origin;

typedef struct {
    muster_disk *disk;
    pass_kind kind;
    const muster_group *groups;
    int64_t n_groups;
    double grad_scale;
    double *measured;     /* LAMB's sums, by the bucket's spans */
    const double *totals; /* likewise */
    int64_t first_span, n_spans;
    /* What the bucket has in the chunk at hand, cut into the kernels' blocks: */
    int64_t n_parts;
    muster_span *parts;
    origin *origins;
    double *part_sums;
    float *spare; /* a block of each array: see measure_cut_block() */
} update;

static int check_span(const update *u, int64_t i, muster_error *err)
{
    int64_t index = u->disk->spans[u->first_span + i].group;
    if (index < 0 || index >= u->n_groups)
        return FAIL(err, "group is %" PRId64 "; use an index below n_groups, which is %" PRId64,
                    index, u->n_groups);
    const muster_group *group = &u->groups[index];
    if (group->rule == MUSTER_LAMB && u->kind == PASS_STEP)
        return FAIL(err, "its rule is LAMB; use muster_disk_lamb_measure, then _apply");
    if (group->rule != MUSTER_LAMB && u->kind != PASS_STEP)
        return FAIL(err, "its rule is not LAMB; use muster_disk_step");
    int n_needed = loop_needs_get(loop_for_update(group)).n_states;
    if (n_needed > u->disk->options.n_moments)
        return FAIL(err, "its rule needs n_moments to be %d, but the state was made with %" PRId64,
                    n_needed, u->disk->options.n_moments);
    for (int64_t k = 2 * i; u->totals && k < 2 * i + 2; k++) {
        if (u->totals[k] < 0)
            return FAIL(err, "a sum is %s; a sum of squares is 0 or more",
                        number_show(u->totals[k]).digits);
    }
    return 0;
}

/* All that the kernels could object to, before anything is changed. */
static int check_bucket(update *u, int64_t bucket, muster_error *err)
{
    const muster_disk *disk = u->disk;
    if (window_check(disk->window, err) ||
        muster_optimizer_step(NULL, 0, u->groups, u->n_groups, u->grad_scale, err))
        return -1;
    if (bucket < 0 || bucket >= disk->n_buckets)
        return FAIL(err, "bucket is %" PRId64 "; use an index below %" PRId64, bucket,
                    disk->n_buckets);
    u->first_span = disk->first_spans[bucket];
    u->n_spans = disk->first_spans[bucket + 1] - u->first_span;
    for (int64_t i = 0; i < u->n_spans; i++) {
        if (check_span(u, i, err))
            return FAIL(err, "spans[%" PRId64 "]: %s", u->first_span + i, err ? err->message : "");
    }
    return 0;
}

/* Each of LAMB's passes reads every array, but only its own need be written back. */
static int take_chunk(const update *u, int64_t chunk, float *buffers[PACKING_MAX_ARRAYS],
                      muster_error *err)
{
    window_use uses[PACKING_MAX_ARRAYS] = {USE_NONE};
    if (u->disk->options.has_masters)
        uses[0] = u->kind == PASS_LAMB_MEASURE ? USE_READ : USE_CHANGE;
    for (int64_t i = 0; i < u->disk->options.n_moments; i++)
        uses[state_array_index(u->disk, i)] = u->kind == PASS_LAMB_APPLY ? USE_READ : USE_CHANGE;
    return window_take(u->disk->window, chunk, uses, buffers, err);
}

/* Adds the bucket's span i from a position on, as far as its block and the chunk go. */
static void add_part(update *u, int64_t i, int64_t position, float *const *buffers)
{
    const muster_disk *disk = u->disk;
    muster_span part = disk->spans[u->first_span + i];
    int64_t start = position - disk->starts[u->first_span + i];
    int64_t place = position % disk->packing.chunk_elems;
    origin from = {.span = i, .in_block = start % PACKING_BLOCK_ELEMS};
    int64_t n_left = min_i64(part.n_elems - start, PACKING_BLOCK_ELEMS - from.in_block);
    part.n_elems = min_i64(n_left, disk->packing.chunk_elems - place);
    from.is_cut = from.in_block > 0 || part.n_elems < n_left;
    part.weights = disk->options.has_masters ? buffers[0] + place : part.weights + start;
    for (int64_t k = 0; k < disk->options.n_moments; k++)
        part.state[k] = buffers[state_array_index(disk, k)] + place;
    part.grads = (const char *)part.grads + start * type_bytes(part.grad_type);
    if (part.copy)
        part.copy = (char *)part.copy + start * type_bytes(part.copy_type);
    if (part.copy_type == MUSTER_FP32) {
        from.fp32_copy = part.copy;
        part.copy = NULL;
    }
    u->origins[u->n_parts] = from;
    u->parts[u->n_parts++] = part;
}

static void copy_weights(void *context, int64_t i)
{
    const update *u = context;
    if (u->origins[i].fp32_copy)
        memcpy(u->origins[i].fp32_copy, u->parts[i].weights,
               (size_t)u->parts[i].n_elems * sizeof(float));
}

static void write_fp32_copies(update *u)
{
    int64_t n_elems = 0;
    for (int64_t i = 0; i < u->n_parts; i++)
        n_elems += u->origins[i].fp32_copy ? u->parts[i].n_elems : 0;
    int64_t n_threads = min_i64(muster_threads_count(NULL), n_elems / PACKING_BLOCK_ELEMS);
    if (n_elems > 0)
        pool_run(copy_weights, u, u->n_parts, (int)n_threads);
}

static float *set_aside(update *u, int64_t i, int64_t array, const float *elems)
{
    float *block = u->spare + array * PACKING_BLOCK_ELEMS;
    memcpy(block + u->origins[i].in_block, elems, (size_t)u->parts[i].n_elems * sizeof *elems);
    return block;
}

/* LAMB's sums have the same bits as in memory only if they are taken over the same blocks. So the
 * two parts of a cut block are copied together before they change, and the copy is measured. */
static int measure_cut_block(update *u, int64_t i, muster_error *err)
{
    const origin *from = &u->origins[i];
    muster_span whole = u->parts[i];
    whole.weights = set_aside(u, i, 0, whole.weights);
    whole.state[0] = set_aside(u, i, 1, whole.state[0]);
    whole.state[1] = set_aside(u, i, 2, whole.state[1]);
    if (from->in_block == 0)
        return 0;
    whole.n_elems += from->in_block;
    whole.grads = (const char *)whole.grads - from->in_block * type_bytes(whole.grad_type);
    whole.copy = NULL;
    double sums[2];
    if (muster_lamb_measure(&whole, 1, u->groups, u->n_groups, u->grad_scale, sums, err))
        return -1;
    u->measured[2 * from->span] += sums[0];
    u->measured[2 * from->span + 1] += sums[1];
    return 0;
}

static int measure_parts(update *u, muster_error *err)
{
    for (int64_t i = 0; i < u->n_parts; i++) {
        if (u->origins[i].is_cut && measure_cut_block(u, i, err))
            return -1;
    }
    if (muster_lamb_measure(u->parts, u->n_parts, u->groups, u->n_groups, u->grad_scale,
                            u->part_sums, err))
        return -1;
    for (int64_t i = 0; i < 2 * u->n_parts; i++) {
        if (!u->origins[i / 2].is_cut)
            u->measured[2 * u->origins[i / 2].span + i % 2] += u->part_sums[i];
    }
    return 0;
}

static int apply_parts(update *u, muster_error *err)
{
    for (int64_t i = 0; i < 2 * u->n_parts; i++)
        u->part_sums[i] = u->totals[2 * u->origins[i / 2].span + i % 2];
    return muster_lamb_apply(u->parts, u->n_parts, u->groups, u->n_groups, u->part_sums, err);
}

static int update_parts(update *u, muster_error *err)
{
    if (u->kind == PASS_LAMB_MEASURE)
        return measure_parts(u, err);
    int status = u->kind == PASS_LAMB_APPLY
                     ? apply_parts(u, err)
                     : muster_optimizer_step(u->parts, u->n_parts, u->groups, u->n_groups,
                                             u->grad_scale, err);
    if (status == 0)
        write_fp32_copies(u);
    return status;
}

static int update_chunks(update *u, muster_error *err)
{
    const packing *p = &u->disk->packing;
    const int64_t *starts = &u->disk->starts[u->first_span];
    int64_t position = starts[0];
    int64_t span = 0;
    for (int64_t chunk = position / p->chunk_elems; position < starts[u->n_spans]; chunk++) {
        float *buffers[PACKING_MAX_ARRAYS];
        if (take_chunk(u, chunk, buffers, err))
            return -1;
        u->n_parts = 0;
        while (position < min_i64(starts[u->n_spans], (chunk + 1) * p->chunk_elems)) {
            while (starts[span + 1] == position)
                span++;
            add_part(u, span, position, buffers);
            position += u->parts[u->n_parts - 1].n_elems;
        }
        muster_error cause;
        if (update_parts(u, &cause))
            return window_fail(u->disk->window, &cause, err);
    }
    if (position == p->n_elems)
        window_rewind(u->disk->window);
    return 0;
}

static int run(update u, int64_t bucket, muster_error *err)
{
    if (check_bucket(&u, bucket, err))
        return -1;
    for (int64_t i = 0; u.measured && i < 2 * u.n_spans; i++)
        u.measured[i] = 0;
    /* Only a span's last part and the chunk's first and last are short. */
    int64_t max_parts = u.n_spans + 2 + u.disk->packing.chunk_elems / PACKING_BLOCK_ELEMS;
    u.parts = array_create(max_parts, sizeof *u.parts);
    u.origins = array_create(max_parts, sizeof *u.origins);
    u.part_sums = array_create(2 * max_parts, sizeof *u.part_sums);
    u.spare =
        array_create(u.measured ? PACKING_MAX_ARRAYS * PACKING_BLOCK_ELEMS : 0, sizeof *u.spare);
    int status = u.parts && u.origins && u.part_sums && u.spare
                     ? update_chunks(&u, err)
                     : window_fail(u.disk->window, &(muster_error){"out of host memory"}, err);
    free(u.parts);
    free(u.origins);
    free(u.part_sums);
    free(u.spare);
    return status;
}

int muster_disk_step(muster_disk *disk, int64_t bucket, const muster_group *groups,
                     int64_t n_groups, double grad_scale, muster_error *err)
{
    update u = {disk, PASS_STEP, groups, n_groups, .grad_scale = grad_scale};
    return run(u, bucket, err);
}

int muster_disk_lamb_measure(muster_disk *disk, int64_t bucket, const muster_group *groups,
                             int64_t n_groups, double grad_scale, double *sums, muster_error *err)
{
    update u = {disk, PASS_LAMB_MEASURE, groups, n_groups, grad_scale, .measured = sums};
    return run(u, bucket, err);
}

int muster_disk_lamb_apply(muster_disk *disk, int64_t bucket, const muster_group *groups,
                           int64_t n_groups, const double *sums, muster_error *err)
{
    update u = {disk, PASS_LAMB_APPLY, groups, n_groups, .totals = sums};
    return run(u, bucket, err);
}
