#include "launch/rank.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/error.h"

static int set(const char *name, const char *value)
{
    return setenv(name, value, 1);
}

static int set_default(const char *name, const char *value)
{
    return setenv(name, value, 0);
}

static int set_number(const char *name, int value)
{
    char digits[16];
    snprintf(digits, sizeof digits, "%d", value);
    return set(name, digits);
}

/* Libraries name files after the id, so it should differ between jobs; it is no secret. */
static int set_run_id(void)
{
    unsigned long long id = 0;
    if (getrandom(&id, sizeof id, GRND_NONBLOCK) != (ssize_t)sizeof id)
        id = (unsigned long long)time(NULL) << 32 | (unsigned)getpid();
    char digits[24];
    snprintf(digits, sizeof digits, "%016llx", id);
    return set("TORCHELASTIC_RUN_ID", digits);
}

int rank_export_shared(const job *j, const notes *n, muster_error *err)
{
    if (set_number("WORLD_SIZE", j->n_ranks) || set_number("LOCAL_WORLD_SIZE", j->n_ranks) ||
        set("GROUP_RANK", "0") || set("GROUP_WORLD_SIZE", "1") || set("ROLE_NAME", "default") ||
        set_number("ROLE_WORLD_SIZE", j->n_ranks) || set("MASTER_ADDR", j->master_addr) ||
        set_number("MASTER_PORT", j->master_port) || set_run_id() ||
        set("TORCHELASTIC_RESTART_COUNT", "0") || set("TORCHELASTIC_MAX_RESTARTS", "0") ||
        /* The launcher hosts no store, so rank 0 must. */
        set("TORCHELASTIC_USE_AGENT_STORE", "False") ||
        /* Without a file, torch's @record logs the error, as in a script run by itself. */
        unsetenv("TORCHELASTIC_ERROR_FILE") ||
        set_default("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1") ||
        (j->n_ranks > 1 && set_default("OMP_NUM_THREADS", "1")) || notes_export(n))
        return FAIL_MEMORY(err);
    return 0;
}

/* Ignored and blocked signals outlast exec, and would keep ours from the rank. Only nohup's choice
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

/* Returns only on failure, with errno set. */
static void become_rank(const job *j, int local_rank, pid_t parent)
{
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent)
        raise(SIGKILL);
    reset_signals();
    if (!set_number("RANK", local_rank) && !set_number("LOCAL_RANK", local_rank) &&
        !set_number("ROLE_RANK", local_rank))
        execv(j->argv[0], j->argv);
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

int rank_start(const job *j, int local_rank, pid_t *out, muster_error *err)
{
    /* exec closes the pipe; a child that gets past exec writes its errno there. */
    int report[2];
    if (pipe2(report, O_CLOEXEC))
        return FAIL(err, "cannot start rank %d: %s", local_rank, strerror(errno));
    pid_t parent = getpid();
    pid_t pid = fork();
    if (pid == 0) {
        become_rank(j, local_rank, parent);
        int cause = errno;
        _exit(write(report[1], &cause, sizeof cause) < 0 ? 126 : 127);
    }
    int cause = errno;
    close(report[1]);
    bool is_running = pid > 0 && read(report[0], &cause, sizeof cause) <= 0;
    close(report[0]);
    if (pid < 0)
        return FAIL(err, "cannot start rank %d: %s", local_rank, strerror(cause));
    if (!is_running) {
        waitpid(pid, NULL, 0);
        return fail_to_run(j->argv[0], cause, err);
    }
    *out = pid;
    return 0;
}
