#include "node/child.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/error.h"

/* Zero until the limit has been lifted. */
static struct rlimit given_file_limit;

void child_lift_file_limit(void)
{
    if (given_file_limit.rlim_max || getrlimit(RLIMIT_NOFILE, &given_file_limit))
        return;
    struct rlimit lifted = {given_file_limit.rlim_max, given_file_limit.rlim_max};
    setrlimit(RLIMIT_NOFILE, &lifted);
}

/* Ignored and blocked signals outlast exec, and would keep ours from the child. Only nohup's choice
 * is kept. */
static void reset_signals(void)
{
    for (int signal_number = 1; signal_number < NSIG; signal_number++) {
        if (signal_number != SIGHUP)
            signal(signal_number, SIG_DFL);
    }
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

static int place_descriptors(const child *c)
{
    for (int fd = 0; fd <= STDERR_FILENO; fd++) {
        int from = c->streams[fd];
        if (from == CHILD_INHERITS)
            continue;
        if (from == CHILD_NULL)
            from = open("/dev/null", O_RDWR | O_CLOEXEC);
        if (from < 0 || dup2(from, fd) < 0)
            return -1;
    }
    return c->kept_fd > 0 ? fcntl(c->kept_fd, F_SETFD, 0) : 0;
}

/* Returns only on failure, with errno set. The parent may have threads, so nothing allocates. */
static void become(const child *c, pid_t parent)
{
    setsid();
    if (c->dies_with_parent) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (getppid() != parent)
            raise(SIGKILL);
    }
    reset_signals();
    if (place_descriptors(c))
        return;
    if (c->cores)
        cpus_bind(c->cores);
    if (given_file_limit.rlim_max)
        setrlimit(RLIMIT_NOFILE, &given_file_limit);
    execve(c->argv[0], c->argv, c->environment);
}

static int fail_to_run(const char *program, int cause, muster_error *err)
{
    /* The file was there a moment ago, so these two mean something else than they say. */
    if (cause == ENOENT)
        return FAIL(err, "cannot run '%s': the interpreter that it names is missing", program);
    if (cause == ENOEXEC)
        return FAIL(err,
                    "cannot run '%s': it is neither a program for this machine nor a script "
                    "that begins with #!",
                    program);
    return FAIL(err, "cannot run '%s': %s", program, strerror(cause));
}

int child_start(const child *c, pid_t *out, muster_error *err)
{
    /* exec closes the pipe; a child that gets past exec writes its errno there. */
    int report[2];
    if (pipe2(report, O_CLOEXEC))
        return fail_to_run(c->argv[0], errno, err);
    pid_t parent = getpid();
    pid_t pid = fork();
    if (pid == 0) {
        become(c, parent);
        int cause = errno;
        _exit(write(report[1], &cause, sizeof cause) < 0 ? 126 : 127);
    }
    int cause = errno;
    close(report[1]);
    bool is_running = pid > 0 && read(report[0], &cause, sizeof cause) <= 0;
    close(report[0]);
    if (is_running) {
        *out = pid;
        return 0;
    }
    if (pid > 0)
        waitpid(pid, NULL, 0);
    return fail_to_run(c->argv[0], cause, err);
}

bool child_await(pid_t pid, int timeout_ms, int *wait_status)
{
    sigset_t children;
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    int64_t deadline_ms = clock_now_ms() + timeout_ms;
    while (waitpid(pid, wait_status, WNOHANG) == 0) {
        int64_t left_ms = deadline_ms - clock_now_ms();
        if (left_ms <= 0)
            return false;
        sigtimedwait(&children, NULL, &(struct timespec){0, min_i64(left_ms, 100) * 1000000});
    }
    return true;
}
