/* Every schedule against the verifier, and against the figures of Huang et al. (GPipe), Narayanan
 * et al. (1F1B and its interleaved form) and Qi et al. (ZB-H1). */
#include "make.h"

#include <malloc.h>
#include <math.h>

static bool is_taken(int64_t n_stages, int64_t n_micro_batches)
{
#ifdef TAKES_SAMPLE
    return n_stages * n_micro_batches <= 24 || (n_stages * 64 + n_micro_batches) % 66 == 0;
#else
    return n_stages > 0 && n_micro_batches > 0;
#endif
}

TEST(every_schedule_passes_for_every_count)
{
    for (pipeline_schedule schedule = 0; schedule < PIPELINE_N_SCHEDULES; schedule++) {
        int64_t n_chunks = schedule == PIPELINE_INTERLEAVED ? 2 : 1;
        for (int64_t p = 1; p <= 32; p++) {
            for (int64_t m = 1; m <= 64; m++) {
                if (is_taken(p, m))
                    muster_program_free(make((pipeline_shape){schedule, p, n_chunks, m, 1}));
            }
        }
    }
}

TEST(so_do_more_chunks_and_rounds)
{
    uint64_t seed = 1;
    for (int i = 0; i < 100; i++) {
        int64_t p = 1 + random_below(&seed, 9), m = 1 + random_below(&seed, 20);
        int64_t v = 2 + random_below(&seed, 4), n_rounds = 2 + random_below(&seed, 4);
        muster_program_free(make((pipeline_shape){PIPELINE_INTERLEAVED, p, v, m, 1}));
        muster_program_free(make((pipeline_shape){PIPELINE_GPIPE, p, v, m, 1}));
        muster_program_free(make((pipeline_shape){PIPELINE_FORWARD, p, v - 1, m, n_rounds}));
    }
}

static void for_some_counts(void (*check)(int64_t p, int64_t m))
{
    static const int64_t STAGES[] = {1, 2, 3, 4, 5, 8, 32};
    static const int64_t MICRO_BATCHES[] = {1, 2, 3, 4, 5, 7, 8, 12, 15, 64};
    for (size_t i = 0; i < ARRAY_LENGTH(STAGES); i++) {
        for (size_t k = 0; k < ARRAY_LENGTH(MICRO_BATCHES); k++)
            check(STAGES[i], MICRO_BATCHES[k]);
    }
}

static pipeline_timeline time_shape(pipeline_shape shape)
{
    muster_program *program = make(shape);
    pipeline_timeline timeline = simulate(program);
    muster_program_free(program);
    return timeline;
}

static void check_plain(int64_t p, int64_t m)
{
    const pipeline_schedule schedules[] = {PIPELINE_1F1B, PIPELINE_GPIPE, PIPELINE_FORWARD};
    for (size_t i = 0; i < ARRAY_LENGTH(schedules); i++) {
        pipeline_shape shape = {schedules[i], p, 1, m, 1};
        pipeline_timeline t = time_shape(shape);
        EXPECT_OF(shape, fabs(timeline_bubble(&t) - (double)(p - 1) / (double)(m + p - 1)) < 1e-12);
        for (int64_t stage = 0; stage < p; stage++) {
            const int64_t peaks[] = {min_i64(p - stage, m), m, 1};
            EXPECT_OF(shape, t.peaks[stage] == peaks[i]);
        }
        timeline_clear(&t);
    }
}

/* Of 1F1B, in a whole stage's forwards. */
static int64_t count_usual_idle(int64_t p, int64_t m)
{
    pipeline_timeline t = time_shape((pipeline_shape){PIPELINE_1F1B, p, 1, m, 1});
    int64_t idle = t.length - t.most_work;
    timeline_clear(&t);
    return idle;
}

static void check_zero_bubble(int64_t p, int64_t m)
{
    pipeline_shape shape = {PIPELINE_ZERO_BUBBLE, p, 1, m, 1};
    pipeline_timeline t = time_shape(shape);
    int64_t idle = t.length - t.most_work, usual = count_usual_idle(p, m);
    EXPECT_OF(shape, m >= p ? 3 * idle == usual : idle < usual);
    /* An activation counts in full until its weight half is done. */
    for (int64_t stage = 0; stage < p; stage++)
        EXPECT_OF(shape, t.peaks[stage] == min_i64(p, m));
    timeline_clear(&t);
}

static void check_interleaved(int64_t p, int64_t m)
{
    for (int64_t v = 2; v <= 4 && m >= p; v++) {
        pipeline_shape shape = {PIPELINE_INTERLEAVED, p, v, m, 1};
        pipeline_timeline t = time_shape(shape);
        /* As many units, but each is a chunk's forward, which is 1/v of a stage's. */
        EXPECT_OF(shape, t.length - t.most_work == count_usual_idle(p, m));
        EXPECT_OF(shape, t.most_work == 3 * m * v);
        for (int64_t stage = 0; stage < p && m % p == 0; stage++)
            EXPECT_OF(shape, t.peaks[stage] == min_i64(p * v + p - 1 - 2 * stage, m * v));
        timeline_clear(&t);
    }
}

TEST(plain_schedules_have_the_published_bubble_and_peaks)
{
    for_some_counts(check_plain);
}

TEST(zero_bubble_idles_a_third_as_long_within_the_same_peak)
{
    for_some_counts(check_zero_bubble);
}

TEST(interleaving_divides_the_idle_time_by_the_chunks)
{
    for_some_counts(check_interleaved);
}

TEST(ties_are_summed_by_their_stages_in_one_order)
{
    const pipeline_group ties[] = {{(int64_t[]){0, 3}, 2, false}, {(int64_t[]){3, 1, 0}, 3, false}};
    pipeline_shape shape = {PIPELINE_1F1B, 4, 1, 2, 1};
    muster_program *program = NULL;
    assert_int_equal(muster_program_create(&shape, ties, 2, &program, NULL), 0);
    char *lines = NULL;
    for (int64_t stage = 0; stage < 4; stage++) {
        assert_int_equal(muster_program_describe(program, stage, &lines, NULL), 0);
        assert_int_equal(strstr(lines, "gradient in group 1") != NULL, stage % 3 == 0);
        assert_int_equal(strstr(lines, "gradient in group 2") != NULL, stage != 2);
        muster_string_free(lines);
    }
    assert_int_equal(muster_program_describe(program, 4, &lines, NULL), -1);
    muster_program_free(program);
}

TEST(a_wrong_shape_is_refused)
{
    const struct {
        pipeline_shape shape;
        const char *message;
    } cases[] = {
        {{PIPELINE_1F1B, 0, 1, 1, 1}, "has 0 stages; use 1 to 1024"},
        {{PIPELINE_1F1B, 1025, 1, 1, 1}, "has 1025 stages"},
        {{PIPELINE_1F1B, 2, 1, 0, 1}, "1 or more chunks, micro-batches and rounds"},
        {{PIPELINE_GPIPE, 2, INT64_MAX, INT64_MAX, 1}, "use at most 524288"},
        {{PIPELINE_1F1B, 2, 1, 2, 2}, "only the forward schedule has several rounds"},
        {{PIPELINE_INTERLEAVED, 2, 1, 2, 1}, "needs 2 or more chunks"},
        {{PIPELINE_ZERO_BUBBLE, 2, 2, 2, 1}, "needs one chunk on each stage, not 2"},
        {{PIPELINE_N_SCHEDULES, 2, 1, 2, 1}, "no schedule number 5"},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        muster_program *program = NULL;
        muster_error err;
        assert_int_equal(muster_program_create(&cases[i].shape, NULL, 0, &program, &err), -1);
        assert_contains(err.message, cases[i].message);
        assert_null(program);
    }
}

int main(void)
{
#ifdef M_TRIM_THRESHOLD
    /* Or a third of the time goes on faulting the same pages in for each program. */
    mallopt(M_TRIM_THRESHOLD, 1 << 26);
#endif
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_schedule_passes_for_every_count),
        cmocka_unit_test(so_do_more_chunks_and_rounds),
        cmocka_unit_test(plain_schedules_have_the_published_bubble_and_peaks),
        cmocka_unit_test(zero_bubble_idles_a_third_as_long_within_the_same_peak),
        cmocka_unit_test(interleaving_divides_the_idle_time_by_the_chunks),
        cmocka_unit_test(ties_are_summed_by_their_stages_in_one_order),
        cmocka_unit_test(a_wrong_shape_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
