#include <dirent.h>
#include <fenv.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/array.h"
#include "base/pool.h"
#include "check.h"

/* ThreadSanitizer cannot follow threads that start in the child of a threaded process. */
#if defined(__SANITIZE_THREAD__)
#define THREADS_AFTER_FORK false
#elif defined(__has_feature)
#define THREADS_AFTER_FORK (!__has_feature(thread_sanitizer))
#else
#define THREADS_AFTER_FORK true
#endif

enum {
    N_THREADS = 4,
    MAX_TASKS = 500,
    HANG_S = 120, /* after which an alarm turns a deadlock into a failure */
};

static void count(void *context, int64_t index)
{
    ((int *)context)[index]++;
}

static bool runs_each_task_once(int64_t n_tasks, int n_threads)
{
    int counts[MAX_TASKS] = {0};
    pool_run(count, counts, n_tasks, n_threads);
    for (int64_t i = 0; i < MAX_TASKS; i++) {
        if (counts[i] != (i < n_tasks))
            return false;
    }
    return true;
}

/* What each thread of a job saw. The job ends only if all N_THREADS are in it at once. */
typedef struct {
    pthread_barrier_t barrier;
    struct {
        pid_t id;
        sigset_t blocked;
        int rounding;
    } threads[N_THREADS];
} meeting;

static void meet(void *context, int64_t index)
{
    meeting *m = context;
    m->threads[index].id = (pid_t)syscall(SYS_gettid);
    pthread_sigmask(SIG_SETMASK, NULL, &m->threads[index].blocked);
    m->threads[index].rounding = fegetround();
    pthread_barrier_wait(&m->barrier);
}

static void hold_meeting(meeting *m)
{
    pthread_barrier_init(&m->barrier, NULL, N_THREADS);
    pool_run(meet, m, N_THREADS, N_THREADS);
    pthread_barrier_destroy(&m->barrier);
}

static int count_threads(void)
{
    DIR *folder = opendir("/proc/self/task");
    require(folder, "cannot list the threads\n");
    int n = 0;
    for (struct dirent *entry; (entry = readdir(folder));)
        n += entry->d_name[0] != '.';
    closedir(folder);
    return n;
}

static bool is_asleep(pid_t thread)
{
    char text[512];
    snprintf(text, sizeof text, "/proc/self/task/%d/stat", (int)thread);
    FILE *file = fopen(text, "r");
    require(file, "cannot read %s\n", text);
    bool asleep = fgets(text, sizeof text, file) && strstr(text, ") S ");
    fclose(file);
    return asleep;
}

static void assert_child_succeeds(bool (*body)(void))
{
    pid_t child = fork();
    if (child == 0) {
        alarm(HANG_S);
        _exit(!body());
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

TEST(the_size_is_checked_then_fixed)
{
    const char *bad[] = {"0", "-2", "1025", "two", "2.5", "4,2", "99999999999999999999"};
    muster_error err;
    for (size_t i = 0; i < ARRAY_LENGTH(bad); i++) {
        setenv("MUSTER_THREADS", bad[i], 1);
        assert_int_equal(muster_threads_count(&err), -1);
        assert_contains(err.message, bad[i]);
        assert_contains(err.message, "use a whole number from 1 to 1024");
    }
    setenv("MUSTER_THREADS", "3", 1);
    assert_int_equal(muster_threads_count(&err), 3);
    setenv("MUSTER_THREADS", "5", 1);
    assert_int_equal(muster_threads_count(&err), 3);
}

static bool takes_its_share(void)
{
    setenv("MUSTER_THREADS", "", 1);
    setenv("LOCAL_WORLD_SIZE", "100000", 1);
    return muster_threads_count(NULL) == 1;
}

TEST(a_child_chooses_its_own_size)
{
    assert_child_succeeds(takes_its_share);
}

static bool starts_no_thread(void)
{
    int n_before = count_threads();
    return muster_threads_count(NULL) > 0 && runs_each_task_once(1, N_THREADS) &&
           runs_each_task_once(MAX_TASKS, 1) && count_threads() == n_before;
}

TEST(small_jobs_start_no_thread)
{
    assert_child_succeeds(starts_no_thread);
}

static bool manages_alone(void)
{
    /* No thread can have a stack larger than the address space. */
    pthread_attr_t impossible;
    pthread_attr_init(&impossible);
    int n_before = count_threads();
    return pthread_attr_setstacksize(&impossible, SIZE_MAX / 4) == 0 &&
           pthread_setattr_default_np(&impossible) == 0 &&
           runs_each_task_once(MAX_TASKS, N_THREADS) && count_threads() == n_before;
}

TEST(a_job_ends_though_no_worker_can_start)
{
    assert_child_succeeds(manages_alone);
}

TEST(every_task_runs_once)
{
    for (int n_tasks = 0; n_tasks < MAX_TASKS; n_tasks++)
        assert_true(runs_each_task_once(n_tasks, n_tasks % 7));
}

TEST(workers_take_no_signals_and_sleep_when_idle)
{
    meeting m;
    hold_meeting(&m);
    for (int i = 0; i < N_THREADS; i++) {
        bool is_worker = m.threads[i].id != getpid();
        const int signals[] = {SIGINT, SIGTERM, SIGCHLD, SIGALRM, SIGUSR1};
        for (size_t k = 0; k < ARRAY_LENGTH(signals); k++)
            assert_int_equal(sigismember(&m.threads[i].blocked, signals[k]), is_worker);
        while (is_worker && !is_asleep(m.threads[i].id))
            usleep(1000);
    }
}

TEST(tasks_round_to_nearest_whatever_the_caller_does)
{
    meeting m;
    fesetround(FE_UPWARD);
    hold_meeting(&m);
    int after = fegetround();
    fesetround(FE_TONEAREST);
    assert_int_equal(after, FE_UPWARD);
    for (int i = 0; i < N_THREADS; i++)
        assert_int_equal(m.threads[i].rounding, FE_TONEAREST);
}

static atomic_int n_wrong;
static atomic_bool stop;

static void run_inner_job(void *context, int64_t index)
{
    (void)context;
    n_wrong += !runs_each_task_once(index * 50, N_THREADS);
}

static void *run_jobs(void *unused)
{
    for (int i = 0; i < 200; i++)
        pool_run(run_inner_job, NULL, 8, 3);
    return unused;
}

TEST(several_callers_and_jobs_within_jobs)
{
    pthread_t callers[3];
    for (int i = 0; i < 3; i++)
        assert_int_equal(pthread_create(&callers[i], NULL, run_jobs, NULL), 0);
    for (int i = 0; i < 3; i++)
        pthread_join(callers[i], NULL);
    assert_int_equal(n_wrong, 0);
}

static bool has_a_working_pool(void)
{
    meeting m;
    if (THREADS_AFTER_FORK)
        hold_meeting(&m);
    return runs_each_task_once(MAX_TASKS, THREADS_AFTER_FORK ? N_THREADS : 1);
}

static void *keep_busy(void *unused)
{
    while (!stop)
        n_wrong += !runs_each_task_once(MAX_TASKS, N_THREADS);
    return unused;
}

TEST(fork_between_jobs_and_during_them)
{
    meeting m;
    hold_meeting(&m);
    assert_child_succeeds(has_a_working_pool);
    pthread_t other;
    assert_int_equal(pthread_create(&other, NULL, keep_busy, NULL), 0);
    for (int i = 0; i < 50; i++)
        assert_child_succeeds(has_a_working_pool);
    stop = true;
    pthread_join(other, NULL);
    assert_int_equal(n_wrong, 0);
    hold_meeting(&m);
}

int main(void)
{
    alarm(HANG_S);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_size_is_checked_then_fixed),
        cmocka_unit_test(a_child_chooses_its_own_size),
        cmocka_unit_test(small_jobs_start_no_thread),
        cmocka_unit_test(a_job_ends_though_no_worker_can_start),
        cmocka_unit_test(every_task_runs_once),
        cmocka_unit_test(workers_take_no_signals_and_sleep_when_idle),
        cmocka_unit_test(tasks_round_to_nearest_whatever_the_caller_does),
        cmocka_unit_test(several_callers_and_jobs_within_jobs),
        cmocka_unit_test(fork_between_jobs_and_during_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
