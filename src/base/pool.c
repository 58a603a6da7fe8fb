#include "base/pool.h"

#include <fenv.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/cores.h"
#include "base/error.h"
#include "base/text.h"

/* A job lives on its caller's stack. The caller never waits for a worker to arrive, only for
 * those that did to leave, so a job ends even if no worker ever runs. */
typedef struct job {
    pool_task *task;
    void *context;
    int64_t n_tasks;
    _Atomic int64_t next_task;
    /* Under the pool's lock: */
    int n_wanted; /* workers that may still join */
    int n_joined; /* workers inside the job now */
    struct job *next;
} job;

static struct {
    pthread_mutex_t lock;
    pthread_cond_t job_posted;
    pthread_cond_t worker_left;
    job *jobs;
    int n_workers;
    atomic_int size; /* 0 until chosen */
} pool;

/* Also runs in the child of a fork(), where the workers, the other callers and whichever of them
 * held the lock are all gone. */
static void reset(void)
{
    pthread_mutex_init(&pool.lock, NULL);
    pthread_cond_init(&pool.job_posted, NULL);
    pthread_cond_init(&pool.worker_left, NULL);
    pool.jobs = NULL;
    pool.n_workers = 0;
    pool.size = 0;
}

/* At load time, since registering on first use would race with another thread's fork(). */
__attribute__((constructor)) static void set_up(void)
{
    reset();
    pthread_atfork(NULL, NULL, reset);
}

static void take_tasks(job *j)
{
    fenv_t callers;
    fegetenv(&callers);
    fesetenv(FE_DFL_ENV);
    for (int64_t index; (index = atomic_fetch_add(&j->next_task, 1)) < j->n_tasks;)
        j->task(j->context, index);
    fesetenv(&callers);
}

static job *find_job(void)
{
    job *j = pool.jobs;
    while (j && j->n_wanted == 0)
        j = j->next;
    return j;
}

static void *work(void *unused)
{
    pthread_setname_np(pthread_self(), "muster-pool");
    pthread_mutex_lock(&pool.lock);
    for (;;) {
        job *j = find_job();
        if (!j) {
            pthread_cond_wait(&pool.job_posted, &pool.lock);
            continue;
        }
        j->n_wanted--;
        j->n_joined++;
        pthread_mutex_unlock(&pool.lock);
        take_tasks(j);
        pthread_mutex_lock(&pool.lock);
        j->n_wanted = 0;
        if (--j->n_joined == 0)
            pthread_cond_broadcast(&pool.worker_left);
    }
    return unused;
}

static bool start_worker(void)
{
    /* A thread inherits its creator's mask, so it is never open to a signal, even at its start. */
    sigset_t all;
    sigset_t callers;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &callers);
    pthread_t thread;
    bool started = pthread_create(&thread, NULL, work, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    if (started)
        pthread_detach(thread);
    return started;
}

static void post(job *j)
{
    pthread_mutex_lock(&pool.lock);
    while (pool.n_workers < j->n_wanted && start_worker())
        pool.n_workers++;
    j->next = pool.jobs;
    pool.jobs = j;
    int n_wanted = j->n_wanted;
    pthread_mutex_unlock(&pool.lock);
    for (int i = 0; i < n_wanted; i++)
        pthread_cond_signal(&pool.job_posted);
}

static void withdraw(job *j)
{
    pthread_mutex_lock(&pool.lock);
    job **link = &pool.jobs;
    while (*link != j)
        link = &(*link)->next;
    *link = j->next;
    while (j->n_joined > 0)
        pthread_cond_wait(&pool.worker_left, &pool.lock);
    pthread_mutex_unlock(&pool.lock);
}

void pool_run(pool_task *task, void *context, int64_t n_tasks, int n_threads)
{
    job j = {.task = task, .context = context, .n_tasks = n_tasks};
    if (n_threads <= 1 || n_tasks <= 1) {
        take_tasks(&j);
        return;
    }
    j.n_wanted = (int)min_i64(n_threads, n_tasks) - 1;
    /* A cancelled caller would leave the workers a job on a dead stack. */
    int cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    post(&j);
    take_tasks(&j);
    withdraw(&j);
    pthread_setcancelstate(cancel_state, NULL);
}

static int choose_size(muster_error *err)
{
    const char *value = getenv("MUSTER_THREADS");
    if (!value || !*value)
        return (int)min_i64(cores_share(cores_probe("")), POOL_MAX_THREADS);
    char *end;
    long n = strtol(value, &end, 10);
    if (!*end && n >= 1 && n <= POOL_MAX_THREADS)
        return (int)n;
    text shown = {0};
    text_add_printable(&shown, value, strnlen(value, 64));
    error_format(err, "MUSTER_THREADS is \"%s\"; use a whole number from 1 to %d, or unset it",
                 text_view(&shown), POOL_MAX_THREADS);
    text_clear(&shown);
    return -1;
}

int muster_threads_count(muster_error *err)
{
    int size = pool.size;
    if (size == 0) {
        size = choose_size(err);
        if (size > 0)
            pool.size = size;
    }
    return size;
}
