#include "engine/stop.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

#include "base/stop_now.h"

static _Atomic pid_t listener;
static atomic_bool is_requested, is_heeded, is_fuse_lit;

/* Sends the SIGTERM that ends the grace. A forked child does not inherit it. */
static timer_t fuse;
static bool has_fuse;
static struct itimerspec grace;

static sigset_t shielded;

static bool is_fatal(const siginfo_t *info)
{
    if (getpid() != listener ||
        (info->si_code == SI_QUEUE && info->si_value.sival_int == STOP_NOW_VALUE))
        return true;
    if (is_heeded)
        return false;
    if (info->si_code == SI_TIMER || !has_fuse)
        return true;
    return !atomic_exchange(&is_fuse_lit, true) && timer_settime(fuse, 0, &grace, NULL) != 0;
}

static void take_request(int number, siginfo_t *info, void *context)
{
    (void)context;
    int saved_errno = errno;
    is_requested = true;
    if (number == SIGTERM && is_fatal(info)) {
        sigaction(SIGTERM, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
        raise(SIGTERM);
    }
    errno = saved_errno;
}

static void start(int64_t grace_ms)
{
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGTERM};
    has_fuse = grace_ms > 0 && timer_create(CLOCK_MONOTONIC, &event, &fuse) == 0;
    grace.it_value = (struct timespec){grace_ms / 1000, grace_ms % 1000 * 1000000};
    is_requested = is_heeded = is_fuse_lit = false;
    sigemptyset(&shielded);
    listener = getpid();
}

/* The launcher has a warning ignored, which every program that the rank starts inherits. A handler
 * would not survive exec, but a block does; the signal then goes to another thread, or is pending.
 */
static void shield(int number, bool is_on)
{
    sigset_t one;
    sigemptyset(&one);
    sigaddset(&one, number);
    pthread_sigmask(is_on ? SIG_BLOCK : SIG_UNBLOCK, &one, NULL);
    if (is_on)
        sigaddset(&shielded, number);
    else
        sigdelset(&shielded, number);
}

static bool is_pending(int number)
{
    sigset_t pending;
    return sigpending(&pending) == 0 && sigismember(&pending, number) == 1;
}

/* Again and again, since Python puts back the default when a script restores "the old handler". */
static void take_if_free(int number)
{
    struct sigaction now;
    if (sigaction(number, NULL, &now) != 0)
        return;
    bool is_shielded = sigismember(&shielded, number) == 1;
    bool is_ignored_warning = now.sa_handler == SIG_IGN && number != SIGTERM;
    if (now.sa_handler == SIG_DFL || is_ignored_warning) {
        struct sigaction ours = {.sa_sigaction = take_request, .sa_flags = SA_SIGINFO | SA_RESTART};
        sigaction(number, &ours, NULL);
        if (is_ignored_warning)
            shield(number, true);
    } else if (is_shielded && now.sa_sigaction != take_request) {
        shield(number, false);
    } else if (is_shielded && is_pending(number)) {
        is_requested = true;
    }
}

bool muster_stop_listen(int64_t grace_ms)
{
    if (listener != getpid())
        start(grace_ms);
    take_if_free(SIGTERM);
    take_if_free(SIGUSR1);
    take_if_free(SIGUSR2);
    return is_requested;
}

void muster_stop_heed(void)
{
    is_heeded = true;
}
