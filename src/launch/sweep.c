#include "launch/sweep.h"

#include <dirent.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"

enum {
    /* Helpers such as tee and Python's resource tracker finish once their rank is gone. */
    LINGER_MS = 250,
    /* A process that is stuck in a driver or a file system may never die. */
    GIVE_UP_MS = 30000,
    TICK_MS = 5,
    MAX_ASKED = 4096,
};

typedef struct {
    pid_t asked[MAX_ASKED]; /* those that have had their one SIGTERM */
    int n_asked;
} sweep;

/* Reaps the dead, and tells whether a child is still alive. */
static bool reap(void)
{
    pid_t pid;
    while ((pid = waitpid(-1, NULL, WNOHANG)) > 0)
        continue;
    return pid == 0;
}

static bool is_leftover(pid_t pid)
{
    siginfo_t info;
    return pid > 0 && waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT) == 0 &&
           getsid(pid) != getsid(0);
}

static void ask_once(sweep *s, pid_t pid)
{
    for (int i = 0; i < s->n_asked; i++) {
        if (s->asked[i] == pid)
            return;
    }
    if (s->n_asked == MAX_ASKED)
        return;
    s->asked[s->n_asked++] = pid;
    kill(pid, SIGTERM);
    kill(pid, SIGCONT);
}

/* The whole group at once, so that a process which keeps forking cannot stay ahead. */
static void kill_with_group(pid_t pid)
{
    pid_t group = getpgid(pid);
    kill(group > 1 ? -group : pid, SIGKILL);
}

/* Sends SIGTERM, SIGKILL or, for 0, nothing. Returns the number of leftovers. */
static int signal_leftovers(sweep *s, int signal_number)
{
    DIR *processes = opendir("/proc");
    if (!processes)
        return 0;
    int n = 0;
    for (const struct dirent *entry; (entry = readdir(processes));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        if (!is_leftover(pid))
            continue;
        n++;
        if (signal_number == SIGTERM)
            ask_once(s, pid);
        else if (signal_number == SIGKILL)
            kill_with_group(pid);
    }
    closedir(processes);
    return n;
}

int sweep_children(int grace_ms, int hurry_fd)
{
    sweep s = {.n_asked = 0};
    int64_t term_ms = clock_now_ms() + LINGER_MS;
    int64_t kill_ms = grace_ms > 0 ? term_ms + grace_ms : clock_now_ms();
    while (reap()) {
        int64_t now_ms = clock_now_ms();
        int signal_number = now_ms >= term_ms ? SIGTERM : 0;
        int n_left = signal_leftovers(&s, now_ms >= kill_ms ? SIGKILL : signal_number);
        if (n_left == 0 || now_ms >= kill_ms + GIVE_UP_MS)
            return n_left;
        struct pollfd hurry = {.fd = now_ms < kill_ms ? hurry_fd : -1};
        if (poll(&hurry, 1, TICK_MS) > 0)
            kill_ms = now_ms;
    }
    return 0;
}
