/* Each case runs in a process of its own, and gets real signals. */
#include "check.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/stop_now.h"
#include "engine/stop.h"

enum {
    BRIEF_MS = 20,
    LONG_MS = 600000,
};

static int signal_to_send;
static volatile sig_atomic_t n_handled;

/* 0 if the case holds, 1 if not, or minus the signal that killed it. */
static int outcome_of(bool (*holds)(void))
{
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        _exit(!holds());
    }
    int status = 0;
    while (waitpid(child, &status, 0) != child)
        require(child > 0, "cannot fork\n");
    return WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
}

static void count(int number)
{
    (void)number;
    n_handled++;
}

static bool notes_the_signal(void)
{
    bool was_requested = muster_stop_listen(LONG_MS);
    kill(getpid(), signal_to_send);
    kill(getpid(), signal_to_send);
    return !was_requested && muster_stop_listen(LONG_MS);
}

static bool leaves_the_handler(void)
{
    signal(signal_to_send, count);
    muster_stop_listen(LONG_MS);
    kill(getpid(), signal_to_send);
    if (n_handled != 1 || muster_stop_listen(LONG_MS))
        return false;
    signal(signal_to_send, SIG_DFL);
    return notes_the_signal();
}

TEST(a_signal_is_a_request_unless_it_has_a_handler)
{
    const int numbers[] = {SIGTERM, SIGUSR1, SIGUSR2};
    for (int i = 0; i < 3; i++) {
        signal_to_send = numbers[i];
        assert_int_equal(outcome_of(notes_the_signal), 0);
        assert_int_equal(outcome_of(leaves_the_handler), 0);
    }
}

static bool pays_no_heed(void)
{
    muster_stop_listen(BRIEF_MS);
    kill(getpid(), SIGTERM);
    pause();
    return true;
}

static bool heeds_in_time(void)
{
    sigset_t term, none;
    sigemptyset(&none);
    sigemptyset(&term);
    sigaddset(&term, SIGTERM);
    muster_stop_listen(200);
    /* The first SIGTERM is handled inside sigsuspend(), and the timer's not before the second. */
    sigprocmask(SIG_BLOCK, &term, NULL);
    kill(getpid(), SIGTERM);
    sigsuspend(&none);
    muster_stop_heed();
    sigsuspend(&none);
    return muster_stop_listen(BRIEF_MS);
}

static bool is_told_to_stop_now(void)
{
    muster_stop_listen(LONG_MS);
    muster_stop_heed();
    sigqueue(getpid(), SIGTERM, (union sigval){.sival_int = STOP_NOW_VALUE});
    return true;
}

TEST(sigterm_kills_what_will_not_save)
{
    assert_int_equal(outcome_of(pays_no_heed), -SIGTERM);
    assert_int_equal(outcome_of(heeds_in_time), 0);
    assert_int_equal(outcome_of(is_told_to_stop_now), -SIGTERM);
}

static bool survives(void)
{
    return kill(getpid(), signal_to_send) == 0;
}

static bool forks_workers(void)
{
    muster_stop_listen(LONG_MS);
    muster_stop_heed();
    signal_to_send = SIGUSR1;
    bool is_spared = outcome_of(survives) == 0;
    signal_to_send = SIGTERM;
    return is_spared && outcome_of(survives) == -SIGTERM && !muster_stop_listen(LONG_MS) &&
           outcome_of(notes_the_signal) == 0;
}

static bool runs_a_program(void)
{
    execl("/proc/self/exe", "test_stop", "warn", (char *)NULL);
    return false;
}

static bool was_started_ignoring_the_warning(void)
{
    if (setpgid(0, 0) != 0)
        return false;
    signal(SIGUSR1, SIG_IGN);
    muster_stop_listen(LONG_MS);
    if (outcome_of(runs_a_program) != 0 || !muster_stop_listen(LONG_MS))
        return false;
    signal(SIGUSR1, count);
    muster_stop_listen(LONG_MS);
    return n_handled == 1;
}

TEST(children_die_of_sigterm_but_not_of_a_warning)
{
    assert_int_equal(outcome_of(forks_workers), 0);
    assert_int_equal(outcome_of(was_started_ignoring_the_warning), 0);
}

int main(int argc, char **argv)
{
    (void)argv;
    /* As the program of runs_a_program(), which warns its whole process group. */
    if (argc > 1)
        return kill(0, SIGUSR1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_signal_is_a_request_unless_it_has_a_handler),
        cmocka_unit_test(sigterm_kills_what_will_not_save),
        cmocka_unit_test(children_die_of_sigterm_but_not_of_a_warning),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
