#include "sample.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/array.h"
#include "store/deepspeed.h"
#include "store/partition.h"

#define MODEL_FILE "mp_rank_00_model_states.pt"

static const int64_t SIZES[] = {1, 0, 35, 6, 2, 13};

enum {
    N_PARAMS = ARRAY_LENGTH(SIZES),
    MOST_RANKS = 40,
    ROOM = 128,
};

/* The oracle: numbers every element, and deals them out one at a time. Returns the width. */
static int64_t deal(bool is_striped, int64_t n_ranks, int64_t held[][ROOM])
{
    int64_t flat[ROOM * MOST_RANKS];
    int64_t n = 0;
    int64_t width = 0;
    for (int64_t param = 0; param < N_PARAMS; param++) {
        for (int64_t i = 0; i < SIZES[param]; i++)
            flat[n++] = 100 * param + i;
        if (!is_striped && param < N_PARAMS - 1)
            continue;
        while (n % (is_striped ? n_ranks : 2 * n_ranks))
            flat[n++] = -1;
        const int64_t *next = flat;
        for (int64_t rank = 0; rank < n_ranks; rank++) {
            for (int64_t i = 0; i < n / n_ranks; i++)
                held[rank][width + i] = *next++;
        }
        width += n / n_ranks;
        n = 0;
    }
    return width;
}

static void check_range(const partition_place *place, int64_t param, int64_t start,
                        int64_t held[][ROOM])
{
    for (partition_run run; start < SIZES[param]; start += run.n_elems) {
        muster_partition_locate(place, start, SIZES[param] - start, &run);
        assert_in_range(run.n_elems, 1, SIZES[param] - start);
        for (int64_t i = 0; i < run.n_elems; i++)
            assert_int_equal(held[run.rank][run.offset + i], 100 * param + start + i);
    }
}

static void check_lengths(const partition_array *array, int64_t rank, const int64_t *held)
{
    int64_t least = array->width;
    while (!array->is_striped && least > 0 && held[least - 1] < 0)
        least--;
    for (int64_t n = 0; n < ROOM; n++)
        assert_int_equal(muster_partition_fits(array, rank, n), least <= n && n <= array->width);
}

TEST(every_element_is_found_where_it_was_dealt)
{
    static int64_t held[MOST_RANKS][ROOM];
    for (int i = 0; i < 2 * MOST_RANKS; i++) {
        partition_array array = {.is_striped = i % 2, .n_ranks = 1 + i / 2};
        partition_place places[N_PARAMS];
        SUCCEEDS(muster_partition_cut(&array, SIZES, N_PARAMS, places, &last_error));
        assert_int_equal(array.width, deal(array.is_striped, array.n_ranks, held));
        for (int64_t rank = 0; rank < array.n_ranks; rank++)
            check_lengths(&array, rank, held[rank]);
        for (int64_t param = 0; param < N_PARAMS; param++) {
            for (int64_t start = 0; start < SIZES[param]; start++)
                check_range(&places[param], param, start, held);
        }
    }
}

TEST(sizes_beyond_32_bits_work_and_absurd_ones_are_refused)
{
    partition_array array = {.n_ranks = 4};
    partition_place places[2];
    int64_t sizes[] = {INT64_C(7) << 32, INT64_C(1) << 32};
    SUCCEEDS(muster_partition_cut(&array, sizes, 2, places, &last_error));
    partition_run run;
    muster_partition_locate(&places[1], 5, 9, &run);
    assert_int_equal(run.rank, 3);
    assert_int_equal(run.offset, (INT64_C(1) << 32) + 5);
    sizes[1] = INT64_MAX;
    FAILS(muster_partition_cut(&array, sizes, 2, places, &last_error), "is said to have");
    sizes[1] = -1;
    FAILS(muster_partition_cut(&array, sizes, 2, places, &last_error), "-1 elements");
    array.n_ranks = 0;
    FAILS(muster_partition_cut(&array, sizes, 1, places, &last_error), "of 0 ranks");
}

static void put_tag(void)
{
    assert_int_equal(mkdir("ck", 0777) || mkdir("ck/t", 0777), 0);
    put_file("ck/t/" MODEL_FILE, "PK");
}

TEST(what_cannot_be_loaded_is_named)
{
    static const char *const KINDS[][2] = {
        {"ck/t/mp_rank_01_model_states.pt", "tensor-parallel"},
        {"ck/t/layer_02-model_00-model_states.pt", "of a pipeline"},
        {"ck/t/layer_0_expert_1_mp_rank_00_model_states.pt", "mixture of experts"},
        {"ck/t/offloaded_tensors", "NVMe"},
        {"ck/t/zero", "universal"},
    };
    put_tag();
    assert_int_equal(muster_deepspeed_recognise("ck/t", NULL), 1);
    assert_int_equal(muster_deepspeed_recognise("ck", NULL), 0);
    for (size_t i = 0; i < ARRAY_LENGTH(KINDS); i++) {
        put_file(KINDS[i][0], "");
        FAILS(muster_deepspeed_recognise("ck/t", &last_error), KINDS[i][1]);
    }
}

TEST(a_save_to_its_tag_sets_it_aside)
{
    put_tag();
    SUCCEEDS(
        sample_save_with("t", 1, (save_options){.step = 7, .moves_latest = true, .n_kept = 1}));
    assert_string_equal(names_in("ck/t.deepspeed"), MODEL_FILE " ");
    assert_int_equal(access("ck/t/" MODEL_FILE, F_OK), -1);
    assert_int_equal(sample_load(NULL), 7);

    put_file("ck/t/" MODEL_FILE, "PK");
    const struct timespec long_ago[2] = {{.tv_sec = 1}, {.tv_sec = 1}};
    assert_int_equal(utimensat(AT_FDCWD, "ck/t/manifest.json", long_ago, 0), 0);
    FAILS(sample_load(NULL), "and a newer one of DeepSpeed's");
    assert_int_equal(utimensat(AT_FDCWD, "ck/t/" MODEL_FILE, long_ago, 0), 0);
    assert_int_equal(sample_load(NULL), 7);

    SUCCEEDS(sample_save_with("t", 2, (save_options){.moves_latest = true, .n_kept = 1}));
    assert_string_equal(names_in("ck"), "latest t t.deepspeed t.deepspeed-2 ");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_element_is_found_where_it_was_dealt),
        cmocka_unit_test(sizes_beyond_32_bits_work_and_absurd_ones_are_refused),
        SCRATCH_TEST(what_cannot_be_loaded_is_named),
        SCRATCH_TEST(a_save_to_its_tag_sets_it_aside),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
