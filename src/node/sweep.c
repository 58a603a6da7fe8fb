#include "node/sweep.h"

#include <dirent.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"

/* Helpers such as tee and Python's resource tracker finish once their rank is gone. */
enum {
    LINGER_MS = 250
};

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
    if (s->n_asked == SWEEP_MAX_ASKED)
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

void sweep_begin(sweep *s, int grace_ms)
{
    s->n_asked = 0;
    s->term_ms = clock_now_ms() + LINGER_MS;
    s->kill_ms = grace_ms > 0 ? s->term_ms + grace_ms : clock_now_ms();
}

bool sweep_step(sweep *s)
{
    int64_t now_ms = clock_now_ms();
    int signal_number = now_ms >= s->term_ms ? SIGTERM : 0;
    if (now_ms >= s->kill_ms)
        signal_number = SIGKILL;
    s->n_survivors = reap() ? signal_leftovers(s, signal_number) : 0;
    return s->n_survivors == 0 || now_ms >= s->kill_ms + SWEEP_GIVE_UP_MS;
}

int sweep_now(void)
{
    sweep s;
    sweep_begin(&s, 0);
    while (!sweep_step(&s))
        poll(NULL, 0, SWEEP_TICK_MS);
    return s.n_survivors;
}
