/* The state on disk against the same in memory, bit for bit, and the bytes that it moves. */
#include <inttypes.h>
#include <math.h>

#include "base/type.h"
#include "check.h"
#include "faults.h"
#include "twin.h"

enum {
    N_ELEMS = 1500000, /* three times what the window holds */
    MIB = 1 << 20,
};

static twin adam(uint64_t seed, int64_t n_elems)
{
    faults_clear();
    return (twin){.seed = seed,
                  .n_elems = n_elems,
                  .rule = MUSTER_ADAM,
                  .options = {.n_moments = 2, .has_masters = true},
                  .grad_type = MUSTER_BF16,
                  .copy_type = MUSTER_BF16};
}

static void update(twin *t, int n_updates)
{
    muster_error err;
    for (int i = 0; i < n_updates; i++)
        require_ok(twin_update(t, &err), err);
}

TEST(every_rule_type_and_path_gives_the_bits_of_the_kernels)
{
    const struct {
        muster_rule rule;
        int64_t n_moments;
    } rules[] = {{MUSTER_ADAM, 2}, {MUSTER_ADAGRAD, 1}, {MUSTER_LION, 1},
                 {MUSTER_LAMB, 2}, {MUSTER_SGD, 1},     {MUSTER_SGD, 0}};
    const int64_t sizes[] = {0, 1, 1025, 65536, 65537, 400000, 900000, 900000, N_ELEMS};
    for (uint64_t seed = 0; seed < 54; seed++) {
        twin t = adam(seed, sizes[seed / 6]);
        t.rule = rules[seed % 6].rule;
        t.options = (disk_options){.n_moments = rules[seed % 6].n_moments,
                                   .has_masters = seed / 6 % 3 != 1,
                                   .is_buffered = (seed / 6 + seed) % 2};
        t.grad_type = (muster_type)random_below(&t.seed, 3);
        t.copy_type = (muster_type)random_below(&t.seed, 3);
        t.is_in_place =
            type_bytes(t.grad_type) == type_bytes(t.copy_type) && random_below(&t.seed, 3);
        print_message("seed %" PRIu64 "\n", seed);
        twin_open(&t);
        update(&t, 2);
        twin_compare(&t);
        twin_close(&t);
    }
}

TEST(lamb_sums_keep_their_bits_in_chunks_of_many_blocks)
{
    twin t = adam(1, 4500000);
    t.rule = MUSTER_LAMB;
    t.grad_type = t.copy_type = MUSTER_FP32;
    t.is_in_place = true;
    twin_open(&t);
    update(&t, 2);
    twin_compare(&t);
    twin_close(&t);
}

/* A random part of a random span's array is replaced, or else checked. */
static void touch(twin *t, bool is_write, float *values)
{
    muster_error err;
    int64_t span = random_below(&t->seed, t->n_spans);
    while (t->spans[span].n_elems < 1000 && span + 1 < t->n_spans && random_below(&t->seed, 20))
        span++;
    int64_t array = random_below(&t->seed, 3) - 1;
    int64_t length = t->spans[span].n_elems;
    int64_t start = random_below(&t->seed, 2) * random_below(&t->seed, length + 1);
    int64_t n = length - start - random_below(&t->seed, 2) * ((length - start) / 3);
    float *mirror = twin_array(t, span, array) + start;
    if (is_write) {
        float base = (float)random_below(&t->seed, 1000);
        for (int64_t i = 0; i < n; i++)
            mirror[i] = base + (float)i;
        require_ok(muster_disk_write(t->disk, span, array, start, n, mirror, &err), err);
    } else {
        require_ok(muster_disk_read(t->disk, span, array, start, n, values, &err), err);
        assert_int_equal(memcmp(values, mirror, (size_t)n * sizeof *values), 0);
    }
}

static void step_any_bucket(twin *t)
{
    muster_error err;
    int64_t bucket = random_below(&t->seed, t->n_buckets);
    const muster_span *mirrors = t->mirrors;
    for (int64_t i = 0; i < bucket; i++)
        mirrors += t->bucket_sizes[i];
    require_ok(muster_disk_step(t->disk, bucket, t->groups, TWIN_GROUPS, 1, &err), err);
    require_ok(
        muster_optimizer_step(mirrors, t->bucket_sizes[bucket], t->groups, TWIN_GROUPS, 1, &err),
        err);
}

static void fill(twin *t, int64_t array, float value)
{
    muster_error err;
    require_ok(muster_disk_fill(t->disk, array, value, &err), err);
    for (int64_t i = 0; i < t->n_elems; i++)
        t->arrays[array + 1][i] = value;
}

TEST(calls_may_come_in_any_order)
{
    muster_error err;
    static float values[N_ELEMS];
    for (uint64_t seed = 0; seed < 4; seed++) {
        twin t = adam(seed, seed ? N_ELEMS : 200000);
        t.options.is_buffered = seed == 1;
        twin_open(&t);
        update(&t, 1);
        for (int i = 0; i < 150; i++) {
            int64_t kind = random_below(&t.seed, 20);
            if (kind < 13)
                touch(&t, kind % 2, values);
            else if (kind < 17)
                step_any_bucket(&t);
            else if (kind == 17)
                fill(&t, random_below(&t.seed, 3) - 1, (float)i);
            else
                require_ok((kind % 2 ? muster_disk_drain : muster_disk_prefetch)(t.disk, &err),
                           err);
        }
        twin_compare(&t);
        twin_close(&t);
    }
}

/* Requires what has been read and written since the last call, in units of one array. */
static void require_traffic(twin *t, double n_read, double n_written, double read_slack)
{
    muster_error err;
    require_ok(muster_disk_drain(t->disk, &err), err);
    double array_bytes = 4.0 * (double)t->n_elems;
    double read = (double)atomic_exchange(&faults.n_read_bytes, 0) / array_bytes;
    double written = (double)atomic_exchange(&faults.n_written_bytes, 0) / array_bytes;
    require(fabs(read - n_read) <= 0.05 * n_read + read_slack + 0.02 &&
                fabs(written - n_written) <= 0.05 * n_written + 0.02,
            "read %g arrays and wrote %g\n", read, written);
}

TEST(no_byte_moves_twice_and_constants_do_not_move)
{
    muster_error err;
    twin t = adam(7, N_ELEMS);
    twin_open(&t);
    double window = (double)muster_disk_window_bytes(N_ELEMS, 1) / (4.0 * N_ELEMS);
    fill(&t, 1, 0.1F);
    require_traffic(&t, 0, 1, window);
    update(&t, 1);
    require_traffic(&t, 1, 3, 3 * window);
    update(&t, 1);
    require_traffic(&t, 3, 3, 0);
    twin_compare(&t);
    require_traffic(&t, 3, 0, 3 * window);
    /* The hint does the first reads, and the update does not repeat them. */
    require_ok(muster_disk_prefetch(t.disk, &err), err);
    require_traffic(&t, 0, 0, 3 * window);
    t.rule = t.groups[0].rule = t.groups[1].rule = MUSTER_LAMB;
    update(&t, 1);
    require_traffic(&t, 6, 3, 0);
    twin_close(&t);
}

TEST(what_is_replaced_whole_is_not_read)
{
    muster_error err;
    twin t = adam(1, N_ELEMS);
    twin_prepare(&t);
    t.spans[0].n_elems = N_ELEMS;
    t.n_buckets = t.bucket_sizes[0] = 1;
    require_ok(twin_create(&t, &err), err);
    for (int i = 0; i < 3; i++) {
        require_ok(muster_disk_write(t.disk, 0, 1, 0, N_ELEMS, t.weights, &err), err);
        require_traffic(&t, 0, 1, 0.4);
    }
    twin_close(&t);
}

TEST(the_window_is_bounded_and_the_file_is_dense)
{
    const int64_t large = 7000000000;
    assert_in_range(muster_disk_file_bytes(large, 3), 12 * large, 12 * (large + MIB));
    assert_in_range(muster_disk_window_bytes(large, 3), MIB, 64 * MIB);
    assert_in_range(muster_disk_window_bytes(1000, 3), 12000, MIB / 4);
    assert_int_equal(muster_disk_window_bytes(0, 3) + muster_disk_file_bytes(large, 0), 0);
}

#define assert_refused(status, part)                                                               \
    do {                                                                                           \
        assert_int_equal((status), -1);                                                            \
        assert_contains(err.message, part);                                                        \
    } while (0)

TEST(wrong_arguments_change_nothing)
{
    muster_error err;
    twin t = adam(4, 200000);
    t.rule = MUSTER_LION;
    t.options = (disk_options){.n_moments = 1};
    twin_open(&t);
    update(&t, 1);
    assert_true(t.bucket_sizes[0] > 0);
    float value = 1;
    double sums[40] = {0};
    muster_group g[] = {t.groups[0], t.groups[1]};
    assert_refused(muster_disk_step(t.disk, t.n_buckets, g, 2, 1, &err), "bucket is");
    assert_refused(muster_disk_step(t.disk, 0, g, 0, 1, &err), "below n_groups");
    assert_refused(muster_disk_step(t.disk, 0, g, 2, NAN, &err), "grad_scale is nan");
    assert_refused(muster_disk_lamb_measure(t.disk, 0, g, 2, 1, sums, &err), "is not LAMB");
    g[0].rule = g[1].rule = MUSTER_LAMB;
    assert_refused(muster_disk_step(t.disk, 0, g, 2, 1, &err), "is LAMB");
    assert_refused(muster_disk_lamb_apply(t.disk, 0, g, 2, sums, &err), "n_moments to be 2");
    assert_refused(muster_disk_fill(t.disk, DISK_MASTERS, 1, &err), "masters are not on disk");
    assert_refused(muster_disk_fill(t.disk, 1, 1, &err), "array is 1");
    assert_refused(muster_disk_read(t.disk, t.n_spans, 0, 0, 1, &value, &err), "span is");
    assert_refused(muster_disk_write(t.disk, 0, 0, t.spans[0].n_elems, 1, &value, &err), "not 1");
    assert_refused(muster_disk_write(t.disk, 0, 0, -1, 1, &value, &err), "element -1");
    update(&t, 1);
    twin_compare(&t);
    twin_close(&t);
}

TEST(wrong_spans_are_refused_at_creation)
{
    muster_error err;
    twin t = adam(3, 1000);
    t.options.has_masters = false;
    twin_prepare(&t);
    t.n_buckets = t.bucket_sizes[0] = 1;
    t.spans[0] = (muster_span){.n_elems = 8, .grads = t.grads};
    assert_refused(twin_create(&t, &err), "spans[0]: weights is NULL");
    t.spans[0].weights = (float *)t.grads + 1;
    assert_refused(twin_create(&t, &err), "spans[0]: grads overlaps weights");
    t.options.has_masters = true;
    t.spans[0].copy = t.grads;
    t.spans[0].copy_type = MUSTER_BF16;
    assert_refused(twin_create(&t, &err), "overlaps");
    t.bucket_sizes[0] = -1;
    assert_refused(twin_create(&t, &err), "bucket_sizes[0] is -1");
    t.options.n_moments = 3;
    assert_refused(twin_create(&t, &err), "n_moments is 3");
    twin_close(&t);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_rule_type_and_path_gives_the_bits_of_the_kernels),
        cmocka_unit_test(lamb_sums_keep_their_bits_in_chunks_of_many_blocks),
        cmocka_unit_test(calls_may_come_in_any_order),
        cmocka_unit_test(no_byte_moves_twice_and_constants_do_not_move),
        cmocka_unit_test(what_is_replaced_whole_is_not_read),
        cmocka_unit_test(the_window_is_bounded_and_the_file_is_dense),
        cmocka_unit_test(wrong_arguments_change_nothing),
        cmocka_unit_test(wrong_spans_are_refused_at_creation),
    };
#ifdef __SANITIZE_THREAD__
    /* They would take a minute here, and the others do all that they do with the threads. */
    cmocka_set_skip_filter("*_bits_*");
#endif
    return cmocka_run_group_tests(tests, NULL, NULL);
}
