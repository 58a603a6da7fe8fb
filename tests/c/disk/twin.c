#include "twin.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/array.h"
#include "base/type.h"
#include "check.h"
#include "kernel/kernel.h"

static void *allocate(int64_t n, size_t item_bytes)
{
    void *memory = array_create(n, item_bytes);
    require(memory, "no memory\n");
    return memory;
}

static void randomize(uint64_t *seed, void *array, muster_type type, int64_t n_elems)
{
    for (int64_t i = 0; i < n_elems; i++) {
        /* A sign, and a magnitude that is modest in any of the types. */
        uint32_t bits = ((uint32_t)random_next(seed) & 0x87FFFFFFU) | 0x38000000U;
        if (type == MUSTER_FP32)
            ((uint32_t *)array)[i] = bits;
        else
            ((uint16_t *)array)[i] = (uint16_t)(bits >> 16);
    }
}

/* Runs of tiny spans, empty ones too, between ones of about a block or of many. */
static int64_t choose_length(uint64_t *seed, int64_t n_elems)
{
    int64_t kind = random_below(seed, 100);
    if (kind < 88)
        return random_below(seed, kind < 44 ? 3 : 1000);
    if (kind < 94)
        return 65536 * (1 + random_below(seed, 2)) - 1 + random_below(seed, 3);
    return 1 + random_below(seed, kind < 98 ? 65536 : n_elems);
}

static void add_span(twin *t, int64_t at, int64_t n_elems)
{
    int64_t grad_offset = at * type_bytes(t->grad_type);
    int64_t copy_offset = at * type_bytes(t->copy_type);
    muster_span span = {.n_elems = n_elems,
                        .weights = t->options.has_masters ? NULL : t->weights + at,
                        .grads = t->grads + grad_offset,
                        .copy = t->options.has_masters ? t->copy + copy_offset : NULL,
                        .grad_type = t->grad_type,
                        .copy_type = t->copy_type,
                        .group = random_below(&t->seed, TWIN_GROUPS)};
    t->spans[t->n_spans] = span;
    span.weights = t->arrays[0] + at;
    span.state[0] = t->arrays[1] + at;
    span.state[1] = t->arrays[2] + at;
    span.grads = t->mirror_grads + grad_offset;
    span.copy = span.copy && t->copy_type != MUSTER_FP32 ? t->mirror_copy + copy_offset : NULL;
    t->mirrors[t->n_spans++] = span;
}

static void lay_out(twin *t)
{
    enum {
        MAX_SPANS = 5000
    };
    t->spans = allocate(MAX_SPANS, sizeof *t->spans);
    t->mirrors = allocate(MAX_SPANS, sizeof *t->mirrors);
    t->bucket_sizes = allocate(MAX_SPANS, sizeof *t->bucket_sizes);
    for (int64_t at = 0; at < t->n_elems;) {
        int64_t n_elems = min_i64(choose_length(&t->seed, t->n_elems), t->n_elems - at);
        add_span(t, at, n_elems);
        at += n_elems;
    }
    for (int64_t n_left = t->n_spans; n_left > 0; n_left -= t->bucket_sizes[t->n_buckets++])
        t->bucket_sizes[t->n_buckets] = min_i64(random_below(&t->seed, 20), n_left);
    t->n_buckets++; /* an empty one at the end */
}

void twin_prepare(twin *t)
{
    /* Here rather than in /tmp, which is often not a disk. */
    snprintf(t->root, sizeof t->root, "state-XXXXXX");
    require(mkdtemp(t->root), "no folder\n");
    snprintf(t->folder, sizeof t->folder, "%.31s/a//b/", t->root);
    for (int i = 0; i < 3; i++)
        t->arrays[i] = allocate(t->n_elems, sizeof(float));
    t->weights = allocate(t->n_elems, sizeof(float));
    t->grads = allocate(t->n_elems, sizeof(float));
    t->copy = t->is_in_place ? t->grads : allocate(t->n_elems, sizeof(float));
    t->mirror_grads = allocate(t->n_elems, sizeof(float));
    t->mirror_copy = allocate(t->n_elems, sizeof(float));
    randomize(&t->seed, t->arrays[0], MUSTER_FP32, t->n_elems);
    memcpy(t->weights, t->arrays[0], (size_t)t->n_elems * sizeof(float));
    for (int i = 0; i < TWIN_GROUPS; i++) {
        t->groups[i] = (muster_group){.rule = t->rule,
                                      .lr = 0.01 * (1 + i),
                                      .weight_decay = 0.1 * i,
                                      .beta1 = 0.9,
                                      .beta2 = 0.99,
                                      .eps = 1e-8,
                                      .momentum = t->options.n_moments ? 0.9 : 0,
                                      .max_trust = 10};
    }
    lay_out(t);
}

int twin_create(twin *t, muster_error *err)
{
    return muster_disk_create(t->folder, &t->options, t->spans, t->bucket_sizes, t->n_buckets,
                              &t->disk, err);
}

void twin_open(twin *t)
{
    muster_error err;
    twin_prepare(t);
    require_ok(twin_create(t, &err), err);
    for (int64_t i = 0; i < t->n_spans && t->options.has_masters; i++) {
        const muster_span *s = &t->mirrors[i];
        require_ok(muster_disk_write(t->disk, i, DISK_MASTERS, 0, s->n_elems, s->weights, &err),
                   err);
    }
}

void twin_close(twin *t)
{
    muster_disk_free(t->disk);
    rmdir(t->folder);
    *strstr(t->folder, "//") = '\0';
    rmdir(t->folder);
    assert_int_equal(rmdir(t->root), 0);
    void *blocks[] = {
        t->arrays[0], t->arrays[1],    t->arrays[2],   t->weights,
        t->grads,     t->mirror_grads, t->mirror_copy, t->is_in_place ? NULL : t->copy,
        t->spans,     t->mirrors,      t->bucket_sizes};
    for (size_t i = 0; i < ARRAY_LENGTH(blocks); i++)
        free(blocks[i]);
}

static void compare_weights(const twin *t, int64_t first, int64_t stop)
{
    for (int64_t i = first; i < stop; i++) {
        const muster_span *mirror = &t->mirrors[i];
        const void *found = t->options.has_masters ? t->spans[i].copy : t->spans[i].weights;
        const void *wanted = mirror->copy ? mirror->copy : mirror->weights;
        int64_t n_bytes = mirror->n_elems * (mirror->copy ? 2 : 4);
        require(!memcmp(found, wanted, (size_t)n_bytes), "span %" PRId64 "\n", i);
    }
}

static int measure(twin *t, double grad_scale, double *sums, muster_error *err)
{
    double *found = sums + 2 * t->n_spans;
    for (int64_t bucket = 0, i = 0; bucket < t->n_buckets; i += t->bucket_sizes[bucket++]) {
        if (muster_disk_lamb_measure(t->disk, bucket, t->groups, TWIN_GROUPS, grad_scale,
                                     found + 2 * i, err))
            return -1;
    }
    assert_memory_equal(found, sums, (size_t)(2 * t->n_spans) * sizeof *sums);
    return 0;
}

static void update_mirrors(twin *t, double grad_scale, double *sums)
{
    muster_error err;
    if (t->rule != MUSTER_LAMB) {
        require_ok(
            muster_optimizer_step(t->mirrors, t->n_spans, t->groups, TWIN_GROUPS, grad_scale, &err),
            err);
        return;
    }
    require_ok(
        muster_lamb_measure(t->mirrors, t->n_spans, t->groups, TWIN_GROUPS, grad_scale, sums, &err),
        err);
    require_ok(muster_lamb_apply(t->mirrors, t->n_spans, t->groups, TWIN_GROUPS, sums, &err), err);
}

int twin_update(twin *t, muster_error *err)
{
    const double grad_scale = 0.7;
    randomize(&t->seed, t->grads, t->grad_type, t->n_elems);
    memcpy(t->mirror_grads, t->grads, (size_t)(t->n_elems * type_bytes(t->grad_type)));
    for (int i = 0; i < TWIN_GROUPS; i++)
        t->groups[i].step++;
    double *sums = allocate(4 * t->n_spans, sizeof *sums);
    update_mirrors(t, grad_scale, sums);
    bool is_lamb = t->rule == MUSTER_LAMB;
    int status = is_lamb ? measure(t, grad_scale, sums, err) : 0;
    for (int64_t b = 0, i = 0; b < t->n_buckets && status == 0; i += t->bucket_sizes[b++]) {
        status = is_lamb
                     ? muster_disk_lamb_apply(t->disk, b, t->groups, TWIN_GROUPS, sums + 2 * i, err)
                     : muster_disk_step(t->disk, b, t->groups, TWIN_GROUPS, grad_scale, err);
        if (status == 0)
            compare_weights(t, i, i + t->bucket_sizes[b]);
    }
    free(sums);
    return status;
}

float *twin_array(const twin *t, int64_t i, int64_t array)
{
    return array == DISK_MASTERS ? t->mirrors[i].weights : t->mirrors[i].state[array];
}

int64_t twin_first_array(const twin *t)
{
    return t->options.has_masters ? DISK_MASTERS : 0;
}

void twin_compare(twin *t)
{
    muster_error err;
    float *found = allocate(t->n_elems, sizeof *found);
    for (int64_t i = 0; i < t->n_spans; i++) {
        int64_t n_elems = t->spans[i].n_elems;
        for (int64_t array = twin_first_array(t); array < t->options.n_moments; array++) {
            require_ok(muster_disk_read(t->disk, i, array, 0, n_elems, found, &err), err);
            require(!memcmp(found, twin_array(t, i, array), (size_t)n_elems * sizeof *found),
                    "span %" PRId64 ", array %" PRId64 "\n", i, array);
        }
    }
    free(found);
}
