#include "check.h"

#include <stdio.h>

#include "diagnose/watch.h"

TEST(a_stall_lasts_from_the_latest_progress_while_a_rank_waits)
{
    watch *w = watch_create(3);
    watch_hear(w, 0, "[1, 0]", 1000);
    assert_int_equal(watch_stalled_ms(w, 900000), 0);
    /* Long idle, and only now waiting. */
    watch_hear(w, 0, "[1, 1]", 900000);
    watch_hear(w, 1, "[0, 1]", 901000);
    assert_int_equal(watch_stalled_ms(w, 905000), 5000);
    watch_hear(w, 2, "[7, 0]", 906000);
    assert_int_equal(watch_stalled_ms(w, 907000), 1000);
    watch_excuse(w, 908000);
    watch_forget(w, 0);
    watch_forget(w, 0);
    assert_int_equal(watch_stalled_ms(w, 910000), 2000);
    watch_forget(w, 1);
    assert_int_equal(watch_stalled_ms(w, 910000), 0);
    watch_free(w);
}

TEST(a_job_in_which_some_rank_always_waits_for_a_slow_one_never_stalls)
{
    watch *w = watch_create(4);
    for (int64_t second = 0; second < 1000; second++) {
        for (int rank = 0; rank < 4; rank++) {
            char pulse[32];
            snprintf(pulse, sizeof pulse, "[%d, %d]", (int)(second / 30), rank != second / 30 % 4);
            watch_hear(w, rank, pulse, 1000 * second);
        }
        assert_int_equal(watch_stalled_ms(w, 1000 * second), second % 30 * 1000);
    }
    watch_free(w);
}

TEST(what_is_no_pulse_changes_nothing)
{
    const char *const pulses[] = {"", "[", "[1", "[1, 2]", "{}", "[99999999999999999999, 0]"};
    watch *w = watch_create(1);
    watch_hear(w, 0, "[0, 1]", 0);
    for (size_t i = 0; i < sizeof pulses / sizeof *pulses; i++)
        watch_hear(w, 0, pulses[i], 50);
    watch_hear(w, 1, "[5, 0]", 50);
    watch_hear(w, -1, "[5, 0]", 50);
    assert_int_equal(watch_stalled_ms(w, 60), 60);
    watch_free(w);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_stall_lasts_from_the_latest_progress_while_a_rank_waits),
        cmocka_unit_test(a_job_in_which_some_rank_always_waits_for_a_slow_one_never_stalls),
        cmocka_unit_test(what_is_no_pulse_changes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
