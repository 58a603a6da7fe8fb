#include "launch/supervisor.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/error.h"
#include "diagnose/failure.h"
#include "launch/rank.h"
#include "launch/sweep.h"

enum {
    /* A second Ctrl-C within this time kills. A lone one may only be meant for a debugger. */
    INSIST_MS = 3000,
    /* How long killed ranks are awaited for their status, before the sweep takes them over. */
    REAP_MS = 5000,
};

/* A job only moves down this list, and is over in any state once no rank runs. */
typedef enum {
    RUNNING,   /* to INQUIRING when a rank fails; to STOPPING on the user's signal */
    INQUIRING, /* ranks have only lost a peer so far: the others get time to show which */
    STOPPING,  /* the ranks have been told to stop; to KILLING at the deadline */
    KILLING,
    ABANDONED,
} job_state;

typedef struct {
    const job *job;
    const notes *notes;
    rank_fate *ranks;
    int n_started;
    int n_running;
    job_state state;
    int64_t deadline_ms;  /* of every state but RUNNING */
    int64_t interrupt_ms; /* when the last SIGINT came, or 0 */
    int64_t suspend_ms;   /* since when the job has been suspended, or 0 */
    int stop_signal;
} supervisor;

/* Time stands still while the job is suspended: resuming adds the whole pause to the deadline. */
static void enter(supervisor *s, job_state state, int timeout_ms)
{
    s->state = state;
    s->deadline_ms = (s->suspend_ms ? s->suspend_ms : clock_now_ms()) + timeout_ms;
}

/* What a terminal would send goes to the rank's whole group, as it would without muster. The rest
 * goes to the rank alone, which may need its data loaders alive while it saves. */
static void signal_rank(const rank_fate *rank, int signal_number)
{
    bool alone = signal_number == SIGTERM || signal_number == SIGUSR1 || signal_number == SIGUSR2;
    if (!rank->exited)
        kill(alone ? rank->pid : -rank->pid, signal_number);
}

static void signal_ranks(const supervisor *s, int signal_number)
{
    for (int i = 0; i < s->n_started; i++)
        signal_rank(&s->ranks[i], signal_number);
}

/* A note written after muster's own signal would only tell of that signal. */
static void read_notes(supervisor *s)
{
    for (int i = 0; i < s->n_started; i++) {
        if (!s->ranks[i].exited && !s->ranks[i].ended)
            notes_read(s->notes, i, &s->ranks[i]);
    }
}

static void kill_ranks(supervisor *s)
{
    read_notes(s);
    for (int i = 0; i < s->n_started; i++)
        s->ranks[i].ended |= !s->ranks[i].exited;
    signal_ranks(s, SIGKILL);
    enter(s, KILLING, REAP_MS);
}

/* Ranks that are leaving already are left to it, since their own status is wanted. */
static void terminate_ranks(supervisor *s)
{
    read_notes(s);
    for (int i = 0; i < s->n_started; i++) {
        rank_fate *rank = &s->ranks[i];
        if (rank->exited || rank->leaving_ns)
            continue;
        rank->ended = true;
        signal_rank(rank, SIGTERM);
        signal_rank(rank, SIGCONT);
    }
    enter(s, STOPPING, s->job->grace_ms);
}

static void begin_stop(supervisor *s, int signal_number)
{
    s->stop_signal = signal_number;
    enter(s, STOPPING, s->job->stop_ms);
}

static bool interrupted_within(const supervisor *s, int span_ms)
{
    return s->interrupt_ms && clock_now_ms() - s->interrupt_ms <= span_ms;
}

static void on_failure(supervisor *s)
{
    if (s->state == RUNNING && interrupted_within(s, s->job->stop_ms + INSIST_MS))
        begin_stop(s, SIGINT);
    else if (s->state == RUNNING)
        enter(s, INQUIRING, s->job->grace_ms);
    if (s->state != INQUIRING)
        return;
    read_notes(s);
    if (failure_is_own(&s->ranks[failure_find_first(s->ranks, s->n_started)]))
        terminate_ranks(s);
}

/* Returns whether the child was a rank that failed. Orphans that came up to us are not ranks. */
static bool record_exit(supervisor *s, pid_t pid, int wait_status)
{
    for (int i = 0; i < s->n_started; i++) {
        rank_fate *rank = &s->ranks[i];
        if (rank->pid != pid || rank->exited)
            continue;
        rank->exited = true;
        rank->wait_status = wait_status;
        rank->leaving_ns = clock_now_ns();
        if (!rank->ended)
            notes_read(s->notes, i, rank);
        s->n_running--;
        return wait_status != 0;
    }
    return false;
}

static void on_children(supervisor *s, int signal_fd)
{
    struct signalfd_siginfo info;
    while (read(signal_fd, &info, sizeof info) > 0)
        continue;
    bool failed = false;
    int wait_status = 0;
    for (pid_t pid; (pid = waitpid(-1, &wait_status, WNOHANG)) > 0;)
        failed |= record_exit(s, pid, wait_status);
    if (failed)
        on_failure(s);
}

static void on_interrupt(supervisor *s)
{
    if (s->state == RUNNING && !interrupted_within(s, INSIST_MS)) {
        s->interrupt_ms = clock_now_ms();
        signal_ranks(s, SIGINT);
    } else if (s->state < KILLING) {
        s->stop_signal = s->stop_signal ? s->stop_signal : SIGINT;
        kill_ranks(s);
    }
}

static void on_signal(supervisor *s, int signal_number)
{
    if (signal_number == SIGINT) {
        on_interrupt(s);
        return;
    }
    /* The kernel discards SIGTSTP for a group that no shell controls, such as a rank's. */
    signal_ranks(s, signal_number == SIGTSTP ? SIGSTOP : signal_number);
    if (signal_number == SIGTSTP) {
        s->suspend_ms = clock_now_ms();
    } else if (signal_number == SIGCONT && s->suspend_ms) {
        s->deadline_ms += clock_now_ms() - s->suspend_ms;
        s->suspend_ms = 0;
    } else if (s->state == RUNNING &&
               (signal_number == SIGTERM || signal_number == SIGHUP || signal_number == SIGQUIT)) {
        begin_stop(s, signal_number);
    }
}

static void on_launcher(supervisor *s, int launcher_fd)
{
    unsigned char signal_number = 0;
    if (read(launcher_fd, &signal_number, 1) == 1) {
        on_signal(s, signal_number);
    } else {
        kill_ranks(s);
        s->state = ABANDONED;
    }
}

static void on_deadline(supervisor *s)
{
    if (s->state == INQUIRING)
        terminate_ranks(s);
    else if (s->state == STOPPING)
        kill_ranks(s);
    else
        s->state = ABANDONED;
}

static int timeout_ms(const supervisor *s)
{
    if (s->state == RUNNING || s->suspend_ms)
        return -1;
    return (int)min_i64(max_i64(s->deadline_ms - clock_now_ms(), 0), INT_MAX);
}

static void watch(supervisor *s, int signal_fd, int launcher_fd)
{
    while (s->n_running > 0 && s->state != ABANDONED) {
        struct pollfd events[] = {{.fd = launcher_fd, .events = POLLIN},
                                  {.fd = signal_fd, .events = POLLIN}};
        poll(events, ARRAY_LENGTH(events), timeout_ms(s));
        if (events[0].revents)
            on_launcher(s, launcher_fd);
        if (events[1].revents)
            on_children(s, signal_fd);
        if (timeout_ms(s) == 0)
            on_deadline(s);
    }
}

static int start_ranks(supervisor *s, muster_error *err)
{
    if (rank_export_shared(s->job, s->notes, err))
        return -1;
    for (; s->n_started < s->job->n_ranks; s->n_started++, s->n_running++) {
        if (rank_start(s->job, s->n_started, &s->ranks[s->n_started].pid, err))
            return -1;
    }
    return 0;
}

static void explain(const supervisor *s, outcome *out)
{
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    job_fate fate = {s->ranks, s->n_started, host, s->stop_signal};
    out->status = failure_explain(&fate, &out->finding);
}

void supervisor_run(const job *j, const notes *n, int launcher_fd, outcome *out)
{
    supervisor s = {.job = j, .notes = n, .ranks = array_create(j->n_ranks, sizeof(rank_fate))};
    sigset_t children;
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    int signal_fd = signalfd(-1, &children, SFD_CLOEXEC | SFD_NONBLOCK);
    prctl(PR_SET_CHILD_SUBREAPER, 1);

    out->status = 1;
    if (!s.ranks || signal_fd < 0) {
        error_format(&out->finding.summary, "cannot supervise the job: %s", strerror(errno));
    } else if (start_ranks(&s, &out->finding.summary)) {
        kill_ranks(&s);
    } else {
        watch(&s, signal_fd, launcher_fd);
        explain(&s, out);
    }
    out->n_survivors = sweep_children(s.state >= KILLING ? 0 : j->grace_ms, launcher_fd);
    if (signal_fd >= 0)
        close(signal_fd);
    free(s.ranks);
}
