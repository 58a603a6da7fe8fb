/* Who is blamed, and in what words. */
#include "check.h"

#include <signal.h>
#include <sys/wait.h>

#include "base/array.h"
#include "base/error.h"
#include "diagnose/failure.h"

#define LOST_PEER "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer"

/* The fates point to string literals and to these, so nothing is freed. */
static finding deaths[16];
static int n_deaths;

static rank_fate left(int64_t turn, int status, char *exception)
{
    rank_fate rank = {.host = "n1", .pid = 40, .exited = true, .turn = turn};
    rank.wait_status = W_EXITCODE(status, 0);
    rank.exception = exception[0] ? exception : NULL;
    if (status != 0) {
        rank.death = &deaths[n_deaths++ % (int)ARRAY_LENGTH(deaths)];
        error_format(&rank.death->summary, "death %d", (int)turn);
    }
    return rank;
}

static rank_fate killed(int64_t turn, int signal_number, bool by_muster, char *exception)
{
    rank_fate rank = left(turn, !by_muster || exception[0], exception);
    rank.wait_status = W_EXITCODE(0, signal_number);
    rank.ended = by_muster;
    return rank;
}

static void assert_report(const rank_fate *ranks, int n_ranks, int stop_signal, int status,
                          const char *report)
{
    finding f = {0};
    assert_int_equal(failure_explain(&(job_fate){ranks, n_ranks, stop_signal, NULL}, &f), status);
    text lines = {0};
    finding_render(&f, &lines);
    assert_string_equal(text_view(&lines), report);
    text_clear(&lines);
    finding_clear(&f);
}

TEST(success_says_nothing)
{
    rank_fate ranks[] = {left(1, 0, ""), left(2, 0, "")};
    assert_report(ranks, 2, 0, 0, "");
    assert_report(ranks, 2, SIGTERM, 0, "");
}

TEST(the_earliest_failure_of_a_ranks_own_is_blamed_in_any_order)
{
    const rank_fate fates[] = {left(5, 1, "OSError: Connection reset by peer"), left(1, 0, ""),
                               left(2, 1, LOST_PEER), killed(3, SIGTERM, true, ""), left(6, 3, "")};
    enum {
        N = ARRAY_LENGTH(fates)
    };
    for (int shift = 0; shift < N; shift++) {
        rank_fate ranks[N];
        for (int i = 0; i < N; i++)
            ranks[(i + shift) % N] = fates[i];
        assert_int_equal(failure_find_first(ranks, N), shift);
    }
}

TEST(the_exceptions_of_other_ranks_are_counted_or_shown_as_text)
{
    rank_fate ranks[] = {killed(2, SIGTERM, true, ""), left(1, 1, "KeyError"),
                         left(3, 1, LOST_PEER), left(4, 1, "OSError: \x1b[2J\xff"),
                         left(5, 1, "KeyError")};
    assert_report(ranks, 5, 0, 1,
                  "error: death 1\n"
                  "  also 1 other rank raised the same\n"
                  "  also rank 3 on n1 raised OSError: \\x1b[2J\\xff\n"
                  "  then muster ended 1 other rank\n");
}

TEST(a_peer_that_left_happily_is_pointed_out)
{
    rank_fate ranks[] = {left(2, 1, LOST_PEER), left(1, 0, "")};
    finding f = {0};
    assert_int_equal(failure_explain(&(job_fate){ranks, 2, 0, NULL}, &f), 1);
    assert_int_equal(f.cause, CAUSE_COLLECTIVE_MISMATCH);
    assert_int_equal(f.rank, 1);
    assert_string_equal(f.evidence.items[0], "then death 2");
    finding_clear(&f);
}

TEST(a_watchdogs_abort_is_put_down_to_the_stall_before_it)
{
    rank_fate ranks[] = {killed(1, SIGABRT, false, ""), killed(2, SIGTERM, true, "")};
    finding_add_evidence(ranks[0].death, "said", "Watchdog caught collective operation timeout");
    ranks[0].death->cause = CAUSE_COLLECTIVE_TIMEOUT;
    finding stall = {.severity = SEVERITY_WARNING, .summary = {"rank 1 is late"}, .rank = 1};
    finding f = {0};
    assert_int_equal(failure_explain(&(job_fate){ranks, 2, 0, &stall}, &f), 128 + SIGABRT);
    assert_string_equal(f.summary.message, "rank 1 is late");
    assert_int_equal(f.severity, SEVERITY_ERROR);
    finding_clear(&f);

    failure_explain(&(job_fate){ranks, 2, 0, NULL}, &f);
    assert_memory_equal(f.evidence.items[1], "note rank 1 on n1 met no error", 30);
    finding_clear(&f);
    finding_clear(ranks[0].death);
}

TEST(a_rank_that_hangs_after_its_exception_is_still_the_cause)
{
    rank_fate ranks[] = {left(2, 1, LOST_PEER), killed(1, SIGKILL, true, "ValueError")};
    assert_report(ranks, 2, 0, 1, "error: death 1\n  then it did not exit, and was killed\n");
}

TEST(no_rank_is_blamed_for_the_users_signal)
{
    rank_fate ranks[] = {killed(1, SIGTERM, false, ""), killed(2, SIGKILL, true, "")};
    assert_report(ranks, 2, SIGTERM, 143,
                  "note: the job was stopped by SIGTERM\n"
                  "  then muster ended 1 other rank\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(success_says_nothing),
        cmocka_unit_test(the_earliest_failure_of_a_ranks_own_is_blamed_in_any_order),
        cmocka_unit_test(the_exceptions_of_other_ranks_are_counted_or_shown_as_text),
        cmocka_unit_test(a_peer_that_left_happily_is_pointed_out),
        cmocka_unit_test(a_watchdogs_abort_is_put_down_to_the_stall_before_it),
        cmocka_unit_test(a_rank_that_hangs_after_its_exception_is_still_the_cause),
        cmocka_unit_test(no_rank_is_blamed_for_the_users_signal),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
