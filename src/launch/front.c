#include "launch/front.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/error.h"
#include "diagnose/signal_name.h"
#include "node/child.h"
#include "node/supervisor.h"
#include "node/sweep.h"

enum {
    /* timeout(1) signals its child and then its own group, and a closing terminal sends SIGHUP
     * twice. Repeats this close together are one signal. */
    ECHO_MS = 50,
    LEAVE_MS = 5000,
};

/* Otherwise one of our own descriptors would become a rank's standard stream. */
static void open_standard_streams(void)
{
    for (int fd = 0; fd <= STDERR_FILENO; fd++) {
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
            return;
    }
}

int front_open(front *f, muster_error *err)
{
    static const int taken[] = {SIGINT,  SIGTERM, SIGHUP,  SIGQUIT,  SIGUSR1,
                                SIGUSR2, SIGTSTP, SIGCONT, SIGWINCH, SIGCHLD};
    memset(f, 0, sizeof *f);
    open_standard_streams();
    child_lift_file_limit();
    sigset_t awaited;
    sigemptyset(&awaited);
    for (size_t i = 0; i < ARRAY_LENGTH(taken); i++) {
        struct sigaction action;
        sigaction(taken[i], NULL, &action);
        if (action.sa_handler == SIG_IGN)
            sigaddset(&f->ignored, taken[i]);
        sigaddset(&awaited, taken[i]);
    }
    /* A blocked signal is queued even if it is ignored, but an ignored SIGCHLD loses statuses. */
    sigprocmask(SIG_BLOCK, &awaited, NULL);
    signal(SIGCHLD, SIG_DFL);
    signal(SIGPIPE, SIG_IGN);
    f->signal_fd = signalfd(-1, &awaited, SFD_CLOEXEC | SFD_NONBLOCK);
    return f->signal_fd < 0 ? FAIL(err, "cannot take signals: %s", strerror(errno)) : 0;
}

/* nohup ignores SIGHUP, and a script's `&` ignores SIGINT and SIGQUIT to shield a job from the
 * keyboard. Whoever sends one of the latter with kill still means it. */
static bool is_unwanted(const front *f, int signal_number, int code)
{
    return sigismember(&f->ignored, signal_number) &&
           (signal_number == SIGHUP || code == SI_KERNEL);
}

static bool is_echo(front *f, int signal_number)
{
    int64_t now_ms = clock_now_ms();
    if (f->last_ms[signal_number] && now_ms - f->last_ms[signal_number] < ECHO_MS)
        return true;
    f->last_ms[signal_number] = now_ms;
    return false;
}

int front_next_signal(front *f)
{
    struct signalfd_siginfo info;
    while (read(f->signal_fd, &info, sizeof info) > 0) {
        int number = (int)info.ssi_signo;
        bool may_echo = front_is_stop(number) || number == SIGUSR1 || number == SIGUSR2;
        if (!is_unwanted(f, number, info.ssi_code) && !(may_echo && is_echo(f, number)))
            return number;
    }
    return 0;
}

bool front_is_stop(int signal_number)
{
    return signal_number == SIGINT || signal_number == SIGTERM || signal_number == SIGHUP ||
           signal_number == SIGQUIT;
}

/* Stops by SIGTSTP itself, which the kernel discards if there is no shell to continue us. */
void front_suspend(void)
{
    sigset_t stop;
    sigemptyset(&stop);
    sigaddset(&stop, SIGTSTP);
    raise(SIGTSTP);
    pthread_sigmask(SIG_UNBLOCK, &stop, NULL);
    pthread_sigmask(SIG_BLOCK, &stop, NULL);

    sigset_t pending;
    sigpending(&pending);
    if (!sigismember(&pending, SIGCONT))
        raise(SIGCONT);
}

/* Else the leader would not see the front's connection end. What the user has left open, as with
 * <(command), is not close-on-exec, and is for the ranks. */
static void close_fronts_descriptors(int kept_fd)
{
    DIR *folder = opendir("/proc/self/fd");
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);
        if (fd > STDERR_FILENO && fd != kept_fd && fd != dirfd(folder) &&
            fcntl(fd, F_GETFD) == FD_CLOEXEC)
            close(fd);
    }
    closedir(folder);
}

static _Noreturn void become_supervisor(const job *j, const run_folder *folder, int fd)
{
    setsid();
    /* Under another name, it outlasts `killall -9 muster` and can clean up. */
    prctl(PR_SET_NAME, "rank-supervisor");
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    close_fronts_descriptors(fd);
    channel *leader = channel_open(fd, fd);
    if (leader)
        supervisor_run(j, folder, leader);
    folder_remove(folder);
    _exit(leader ? 0 : 1);
}

channel *front_start_supervisor(front *f, const job *j, muster_error *err)
{
    int ends[2];
    channel *c = NULL;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0) {
        folder_create(&f->folder);
        prctl(PR_SET_CHILD_SUBREAPER, 1);
        pid_t pid = fork();
        if (pid == 0)
            become_supervisor(j, &f->folder, ends[1]);
        f->supervisor = pid > 0 ? pid : 0;
        close(ends[1]);
        if (pid > 0)
            c = channel_open(ends[0], ends[0]);
        else
            close(ends[0]);
    }
    if (!c)
        error_format(err, "cannot start the job's supervisor: %s", strerror(errno));
    return c;
}

/* Returns its wait status. */
static int await_supervisor(front *f)
{
    int wait_status = 0;
    if (f->supervisor && !child_await(f->supervisor, LEAVE_MS, &wait_status)) {
        kill(f->supervisor, SIGKILL);
        wait_status = W_EXITCODE(0, SIGKILL);
    }
    f->supervisor = 0;
    f->has_lost_supervisor |= wait_status != 0;
    return wait_status;
}

int front_explain_loss(front *f, const char *host, finding *out)
{
    pid_t pid = f->supervisor;
    int wait_status = await_supervisor(f);
    bool is_killed = WIFSIGNALED(wait_status);
    out->cause = CAUSE_NODE_FAILURE;
    finding_place(out, host, -1);
    error_format(&out->summary, "on %s, muster's supervisor (pid %d) died of %s", host, (int)pid,
                 is_killed ? signal_name(WTERMSIG(wait_status)) : "an error");
    return is_killed ? 128 + WTERMSIG(wait_status) : 1;
}

void front_close(front *f)
{
    await_supervisor(f);
    if (f->has_lost_supervisor)
        sweep_now();
    f->has_lost_supervisor = false;
    folder_remove(&f->folder);
    f->folder.path[0] = '\0';
}
