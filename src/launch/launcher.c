#include "launch/launcher.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/error.h"
#include "diagnose/signal_name.h"
#include "launch/notes.h"
#include "launch/port.h"
#include "launch/supervisor.h"
#include "launch/sweep.h"

/* timeout(1) signals its child and then its own group, and a closing terminal sends SIGHUP twice.
 * Repeats this close together are one signal. */
enum {
    ECHO_MS = 50
};

typedef struct {
    sigset_t awaited;
    sigset_t ignored; /* as the launcher was started */
    int64_t last_ms[NSIG];
    int supervisor_fd;
} relay;

/* Otherwise one of our own descriptors would become a rank's standard stream. */
static void open_standard_streams(void)
{
    for (int fd = 0; fd <= STDERR_FILENO; fd++) {
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
            return;
    }
}

static void take_signals(relay *r)
{
    static const int taken[] = {SIGINT,  SIGTERM, SIGHUP,  SIGQUIT,  SIGUSR1,
                                SIGUSR2, SIGTSTP, SIGCONT, SIGWINCH, SIGCHLD};
    sigemptyset(&r->awaited);
    sigemptyset(&r->ignored);
    for (size_t i = 0; i < ARRAY_LENGTH(taken); i++) {
        struct sigaction action;
        sigaction(taken[i], NULL, &action);
        if (action.sa_handler == SIG_IGN)
            sigaddset(&r->ignored, taken[i]);
        sigaddset(&r->awaited, taken[i]);
    }
    /* A blocked signal is queued even if it is ignored, but an ignored SIGCHLD loses statuses. */
    sigprocmask(SIG_BLOCK, &r->awaited, NULL);
    signal(SIGCHLD, SIG_DFL);
    signal(SIGPIPE, SIG_IGN);
}

/* nohup ignores SIGHUP, and a script's `&` ignores SIGINT and SIGQUIT to shield a job from the
 * keyboard. Whoever sends one of the latter with kill still means it. */
static bool is_unwanted(const relay *r, const siginfo_t *info)
{
    return sigismember(&r->ignored, info->si_signo) &&
           (info->si_signo == SIGHUP || info->si_code == SI_KERNEL);
}

static bool is_echo(relay *r, int signal_number)
{
    int64_t now_ms = clock_now_ms();
    if (r->last_ms[signal_number] && now_ms - r->last_ms[signal_number] < ECHO_MS)
        return true;
    r->last_ms[signal_number] = now_ms;
    return false;
}

/* If the supervisor is gone, SIGCHLD is about to say so. */
static void pass_on(const relay *r, int signal_number)
{
    unsigned char byte = (unsigned char)signal_number;
    while (write(r->supervisor_fd, &byte, 1) < 0 && errno == EINTR)
        continue;
}

/* Stops by SIGTSTP itself, which the kernel discards if there is no shell to continue us. */
static void suspend(const relay *r)
{
    sigset_t stop;
    sigemptyset(&stop);
    sigaddset(&stop, SIGTSTP);
    pass_on(r, SIGTSTP);
    raise(SIGTSTP);
    sigprocmask(SIG_UNBLOCK, &stop, NULL);
    sigprocmask(SIG_BLOCK, &stop, NULL);

    sigset_t pending;
    sigpending(&pending);
    if (!sigismember(&pending, SIGCONT))
        raise(SIGCONT);
}

/* Returns the supervisor's wait status. */
static int relay_signals(relay *r, pid_t supervisor)
{
    int wait_status = 0;
    while (waitpid(supervisor, &wait_status, WNOHANG) == 0) {
        siginfo_t info;
        int signal_number = sigwaitinfo(&r->awaited, &info);
        if (signal_number < 0 || signal_number == SIGCHLD || is_unwanted(r, &info))
            continue;
        if (signal_number == SIGTSTP)
            suspend(r);
        else if (signal_number == SIGCONT || signal_number == SIGWINCH ||
                 !is_echo(r, signal_number))
            pass_on(r, signal_number);
    }
    return wait_status;
}

static _Noreturn void become_supervisor(const job *j, const notes *n, int launcher_fd, outcome *out)
{
    setsid();
    /* Under another name, it outlasts `killall -9 muster` and can clean up. */
    prctl(PR_SET_NAME, "rank-supervisor");
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    supervisor_run(j, n, launcher_fd, out);
    notes_remove(n);
    _exit(0);
}

static void recover_from_lost_supervisor(pid_t supervisor, int wait_status, outcome *out)
{
    *out = (outcome){.status = 1, .n_survivors = sweep_children(0, -1)};
    if (WIFSIGNALED(wait_status))
        out->status = 128 + WTERMSIG(wait_status);
    error_format(&out->finding.summary,
                 "muster's supervisor (pid %d) died of %s, and the ranks with it", (int)supervisor,
                 WIFSIGNALED(wait_status) ? signal_name(WTERMSIG(wait_status)) : "an error");
}

/* `shared` is memory that the supervisor writes too. Fails, with errno, if it cannot be started. */
static int run_supervisor(const job *j, const notes *n, relay *r, outcome *shared)
{
    int channel[2];
    if (pipe2(channel, O_CLOEXEC))
        return -1;
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    pid_t supervisor = fork();
    if (supervisor == 0) {
        close(channel[1]);
        become_supervisor(j, n, channel[0], shared);
    }
    close(channel[0]);
    r->supervisor_fd = channel[1];
    int wait_status = supervisor > 0 ? relay_signals(r, supervisor) : 0;
    close(channel[1]);
    if (wait_status != 0)
        recover_from_lost_supervisor(supervisor, wait_status, shared);
    return supervisor > 0 ? 0 : -1;
}

static void run_placed(const job *j, relay *r, outcome *out)
{
    notes n = {.folder = ""};
    if (j->is_python)
        notes_create(&n);
    outcome *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED || run_supervisor(j, &n, r, shared))
        error_format(&out->finding.summary, "cannot start the job: %s", strerror(errno));
    else
        *out = *shared;
    if (shared != MAP_FAILED)
        munmap(shared, sizeof *shared);
    notes_remove(&n);
}

void launcher_run(const job *j, outcome *out)
{
    *out = (outcome){.status = 1};
    relay r = {.supervisor_fd = -1};
    open_standard_streams();
    take_signals(&r);

    port master;
    if (port_reserve(j->master_port, &master, &out->finding))
        return;
    job placed = *j;
    placed.master_port = master.number;
    run_placed(&placed, &r, out);
    port_release(&master);
}
