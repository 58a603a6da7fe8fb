#include "node/crew.h"

#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/array.h"
#include "base/error.h"
#include "base/stop_now.h"
#include "diagnose/death.h"
#include "node/child.h"
#include "node/informant.h"

int crew_prepare(crew *c, const job *j, const assignment *share, const run_folder *folder,
                 channel *leader, muster_error *err)
{
    c->leader = leader;
    c->share = share;
    c->ranks = array_create(share->n_own, sizeof *c->ranks);
    if (!c->ranks)
        return FAIL_MEMORY(err);
    c->n_ranks = share->n_own;
    for (int i = 0; i < c->n_ranks; i++)
        c->ranks[i] = (rank){.number = share->first_rank + i,
                             .local_number = share->first_local_rank + i,
                             .outlet = OUTLET_CLOSED,
                             .informant_fd = -1};
    if (setup_create(j, share, folder, false, &c->setup, err))
        return -1;
    for (rank *r = c->ranks; j->log_folder[0] && r < c->ranks + c->n_ranks; r++) {
        if (outlet_open_log(&r->outlet, j->log_folder, r->number, err))
            return -1;
    }
    return 0;
}

static int run(crew *c, rank *r, const int ends[N_STREAMS], int informant_fd, muster_error *err)
{
    word_list variables = {0}, command = {0}, environment = {0};
    setup_list_variables(&c->setup, c->share, (int)(r - c->ranks), &variables);
    if (informant_fd > 0)
        words_format(&variables, "MUSTER_INSIDE=%d %d", informant_fd, c->share->pulse_ms);
    setup_list_environment(&c->setup, &variables, &environment);
    int status = environment.failed ? FAIL_MEMORY(err)
                                    : setup_list_command(&c->setup, c->share, (int)(r - c->ranks),
                                                         &variables, &command, err);
    child started = {
        .argv = command.items,
        .environment = environment.items,
        .streams = {CHILD_INHERITS, ends[STREAM_OUT], ends[STREAM_ERR]},
        .kept_fd = informant_fd,
        .cores = &c->setup.cores[r->local_number],
        .dies_with_parent = true,
    };
    if (status == 0)
        status = child_start(&started, &r->pid, err);
    words_clear(&variables);
    words_clear(&command);
    words_clear(&environment);
    return status;
}

static int start_rank(crew *c, rank *r, muster_error *err)
{
    int ends[N_STREAMS];
    if (outlet_open(&r->outlet, &c->share->terminal, ends, err))
        return -1;
    int sockets[2] = {-1, -1};
    if (c->setup.is_python && informant_open(sockets))
        r->informant_fd = sockets[0];
    int status = run(c, r, ends, sockets[1], err);
    close(ends[STREAM_OUT]);
    if (ends[STREAM_ERR] != ends[STREAM_OUT])
        close(ends[STREAM_ERR]);
    if (r->informant_fd >= 0)
        close(sockets[1]);
    r->shown_pid = r->pid;
    return status;
}

int crew_start(crew *c, muster_error *err)
{
    c->oom = oom_mark_now("");
    for (; c->n_running < c->n_ranks; c->n_running++) {
        if (start_rank(c, &c->ranks[c->n_running], err))
            return -1;
    }
    return 0;
}

static channel *find_audience(const crew *c, const rank *r)
{
    return c->setup.job->is_silenced[r->local_number] ? NULL : c->leader;
}

static void explain(const crew *c, rank *r, finding *out)
{
    char trap_path[PATH_MAX];
    folder_name(c->setup.folder, "trap", r->local_number, trap_path);
    death d = {
        .rank = r->number,
        .host = c->share->host,
        .pid = r->shown_pid,
        .exited = r->has_exited && !r->is_ended,
        .wait_status = r->wait_status,
        .peak_bytes = r->peak_bytes,
        .exception = text_view(&r->exception),
        .traceback = text_view(&r->traceback),
        .last_words = outlet_last_words(&r->outlet, r->number, find_audience(c, r)),
        .trap_path = c->setup.is_python ? trap_path : NULL,
        .oom = &c->oom,
        .is_debugged = c->setup.job->is_debugged,
    };
    death_explain(&d, "", out);
}

static void tell_fate(const crew *c, rank *r)
{
    finding why = {0};
    if (r->exception.n_bytes > 0 || (r->has_exited && r->wait_status != 0 && !r->is_ended))
        explain(c, r, &why);
    text body = {0};
    packet_put_number(&body, r->number);
    packet_put_number(&body, r->shown_pid);
    packet_put_number(&body, r->has_exited);
    packet_put_number(&body, r->is_ended);
    packet_put_number(&body, r->wait_status);
    packet_put_string(&body, text_view(&r->exception));
    protocol_put_finding(&body, &why);
    protocol_send(c->leader, MESSAGE_FATE, &body);
    finding_clear(&why);
}

/* What a rank says after muster's own signal only tells of that signal. */
static void on_leaving(crew *c, rank *r, const char *raised)
{
    size_t n_bytes = strcspn(raised, "\n");
    const char *traceback = raised + n_bytes + (raised[n_bytes] == '\n');
    outlet_log(&r->outlet, traceback, strlen(traceback));
    if (r->is_ended || r->is_leaving)
        return;
    r->is_leaving = true;
    text_append(&r->exception, raised, n_bytes);
    text_add(&r->traceback, traceback);
    tell_fate(c, r);
}

static void replace(text *kept, text *said)
{
    text_clear(kept);
    *kept = *said;
    *said = (text){0};
}

static void on_pulse(const crew *c, rank *r, text *said)
{
    replace(&r->pulse, said);
    text body = {0};
    packet_put_number(&body, r->number);
    packet_put_string(&body, text_view(&r->pulse));
    protocol_send(c->leader, MESSAGE_PULSE, &body);
}

void crew_listen(crew *c, rank *r)
{
    text said = {0};
    pid_t sender = 0;
    for (telling what; (what = informant_receive(&r->informant_fd, &said, &sender));) {
        if (what == TELLS_HERE && sender > 0) {
            r->inner_pid = r->shown_pid = sender;
        } else if (what == TELLS_RAISED || what == TELLS_LEAVING) {
            on_leaving(c, r, text_view(&said));
        } else if (what == TELLS_PULSE) {
            on_pulse(c, r, &said);
        } else if (what == TELLS_LOOK && r->owes_look) {
            replace(&r->look, &said);
            r->owes_look = false;
        }
        text_clear(&said);
    }
    if (r->informant_fd < 0)
        r->inner_pid = 0;
}

static bool has_crashed(int wait_status)
{
    int number = WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : 0;
    return number == SIGSEGV || number == SIGBUS || number == SIGILL || number == SIGFPE;
}

void crew_reap(crew *c)
{
    int wait_status = 0;
    struct rusage usage;
    /* Orphans come up to the supervisor too, and are no ranks. */
    for (pid_t pid; (pid = wait4(-1, &wait_status, WNOHANG, &usage)) > 0;) {
        for (rank *r = c->ranks; r < c->ranks + c->n_ranks; r++) {
            if (r->pid != pid || r->has_exited)
                continue;
            crew_listen(c, r);
            r->has_exited = true;
            r->wait_status = wait_status;
            /* Dumping core or freeing a GPU can take so long that it seemed to be running. */
            r->is_ended &= !has_crashed(wait_status);
            r->peak_bytes = (int64_t)usage.ru_maxrss * 1024;
            c->n_running--;
            tell_fate(c, r);
        }
    }
}

size_t crew_pass_output(crew *c, rank *r, stream s)
{
    channel *to = find_audience(c, r);
    size_t n_bytes = outlet_pass(&r->outlet, s, r->number, to);
    return to ? n_bytes : 0;
}

void crew_drain_output(crew *c)
{
    for (rank *r = c->ranks; r < c->ranks + c->n_ranks; r++)
        outlet_drain(&r->outlet, r->number, find_audience(c, r));
}

static bool is_running(const rank *r)
{
    return r->pid > 0 && !r->has_exited;
}

/* The inner process is no child of ours, so its id is trusted only within the rank's session. */
static pid_t find_python(const rank *r)
{
    return r->inner_pid && getsid(r->inner_pid) == r->pid ? r->inner_pid : r->pid;
}

/* What a terminal would send goes to the rank's whole group, as it would without muster. The rest
 * goes to the rank alone, which may need its data loaders alive while it saves. */
void crew_signal(const crew *c, int signal_number)
{
    bool alone = signal_number == SIGTERM || signal_number == SIGUSR1 || signal_number == SIGUSR2;
    for (const rank *r = c->ranks; r < c->ranks + c->n_ranks; r++) {
        if (is_running(r))
            kill(alone ? find_python(r) : -r->pid, signal_number);
    }
}

void crew_end(crew *c, int signal_number, bool spares_leaving)
{
    crew_reap(c);
    for (rank *r = c->ranks; r < c->ranks + c->n_ranks; r++) {
        crew_listen(c, r);
        if (!is_running(r) || (r->is_leaving && spares_leaving))
            continue;
        r->is_ended = true;
        if (signal_number == SIGTERM)
            sigqueue(find_python(r), SIGTERM, (union sigval){.sival_int = STOP_NOW_VALUE});
        kill(-r->pid, signal_number == SIGTERM ? SIGCONT : SIGKILL);
    }
}

void crew_clear(crew *c)
{
    for (rank *r = c->ranks; r < c->ranks + c->n_ranks; r++) {
        outlet_close(&r->outlet);
        if (r->informant_fd >= 0)
            close(r->informant_fd);
        text_clear(&r->exception);
        text_clear(&r->traceback);
        text_clear(&r->pulse);
        text_clear(&r->look);
    }
    free(c->ranks);
    setup_clear(&c->setup);
    memset(c, 0, sizeof *c);
}
