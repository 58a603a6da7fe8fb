#include "launch/follower.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/error.h"
#include "launch/printing.h"
#include "node/machine.h"
#include "wire/gate.h"
#include "wire/ticket.h"

enum {
    TICK_MS = 1000,
    PING_MS = 10000,
    ENTER_MS = 10000,
    ANSWER_MS = 120000,
};

typedef struct {
    const job *job;
    front *front;
    channel *leader, *supervisor; /* the second is NULL once lost */
    console *console;             /* where this front prints its own ranks' output */
    int n_ranks;
    int64_t owed_bytes;
    bool is_finished;
    int status;
    text last_words;
} follower;

static void on_leader(follower *f, packet *p)
{
    if (p->kind == MESSAGE_FINISH) {
        f->is_finished = true;
        f->status = packet_get_int(p, 0, 255);
        text_add(&f->last_words, packet_get_string(p));
        return;
    }
    if (f->supervisor)
        channel_forward(f->supervisor, p);
    if (p->kind == MESSAGE_PREPARE && f->job->prints_own_output && !f->console) {
        f->n_ranks = protocol_get_assignment(p).n_ranks;
        f->console = console_open(f->n_ranks, f->job->is_labelled);
    }
}

static void serve_supervisor(follower *f)
{
    for (packet p; channel_receive(f->supervisor, &p);) {
        if (p.kind == MESSAGE_OUTPUT && f->console)
            f->owed_bytes += printing_take(f->console, f->n_ranks, &p);
        else
            channel_forward(f->leader, &p);
    }
    if (f->console)
        printing_repay(f->console, f->supervisor, &f->owed_bytes);
    if (!channel_ending(f->supervisor))
        return;
    channel_close(f->supervisor);
    f->supervisor = NULL;
    finding loss = {0};
    int status = front_explain_loss(f->front, machine_name(), &loss);
    protocol_send_problem(f->leader, status, &loss);
    front_close(f->front);
}

static void serve_signals(follower *f)
{
    for (int number; (number = front_next_signal(f->front));) {
        if (number == SIGCHLD)
            continue;
        protocol_send_number(f->leader, MESSAGE_SIGNALLED, number);
        if (number == SIGTSTP)
            front_suspend();
    }
}

static void serve(follower *f)
{
    struct pollfd polls[2 * CHANNEL_N_POLLS + 2] = {
        [CHANNEL_N_POLLS] = {.fd = -1},
        {.fd = -1},
        {f->front->signal_fd, POLLIN, 0},
        {f->console ? console_fd(f->console) : -1, POLLIN, 0},
    };
    channel_prepare(f->leader, polls);
    if (f->supervisor)
        channel_prepare(f->supervisor, polls + CHANNEL_N_POLLS);
    poll(polls, ARRAY_LENGTH(polls), TICK_MS);
    serve_signals(f);
    if (polls[ARRAY_LENGTH(polls) - 1].revents)
        console_serve(f->console);
    channel_serve(f->leader, polls);
    for (packet p; channel_receive(f->leader, &p);)
        on_leader(f, &p);
    if (f->supervisor) {
        channel_serve(f->supervisor, polls + CHANNEL_N_POLLS);
        serve_supervisor(f);
    }
}

static void explain_lost_leader(follower *f)
{
    finding loss = {.cause = CAUSE_NODE_FAILURE};
    error_format(&loss.summary, "%s has lost the muster that leads the job: %s", machine_name(),
                 channel_ending(f->leader));
    finding_add_evidence(&loss, "then", "the ranks on every node were killed");
    finding_render(&loss, &f->last_words);
    finding_clear(&loss);
}

int follower_run(const job *j, front *fr, channel *leader, follower_manner manner)
{
    follower f = {.job = j, .front = fr, .leader = leader, .status = 1};
    finding problem = {0};
    f.supervisor = front_start_supervisor(fr, j, &problem.summary);
    if (!f.supervisor)
        protocol_send_problem(leader, 1, &problem);
    for (int64_t pinged_ms = clock_now_ms(); !f.is_finished && !channel_ending(leader);) {
        serve(&f);
        if (manner.pings && clock_now_ms() - pinged_ms >= PING_MS) {
            channel_send(leader, MESSAGE_PING, NULL);
            pinged_ms = clock_now_ms();
        }
    }
    if (!f.is_finished && manner.tells_loss)
        explain_lost_leader(&f);
    channel_close(f.supervisor);
    front_close(fr);
    channel_close(leader);
    printing_say(f.console, text_view(&f.last_words));
    printing_finish(f.console, fr, -1);
    text_clear(&f.last_words);
    return f.status;
}

/* The address that srun used is sure to work; the name may not resolve on a compute node. */
static int enter_gate(const char *line, channel **out, muster_error *err)
{
    ticket t;
    if (ticket_parse(line, &t, err))
        return -1;
    const char *address = getenv("SLURM_LAUNCH_NODE_IPADDR");
    if (address && gate_enter(address, t.port, t.secret, ENTER_MS, out, NULL) == GATE_ENTERED)
        return 0;
    muster_error cause;
    if (gate_enter(t.host, t.port, t.secret, ENTER_MS, out, &cause) == GATE_ENTERED)
        return 0;
    return FAIL(err,
                "%s cannot reach muster on %s: %s; if a firewall is in the way, start the job "
                "as 'srun muster run ...'",
                machine_name(), t.host, cause.message);
}

/* The ranks must not inherit the streams that carry the messages. */
static int take_streams(channel **out, muster_error *err)
{
    if (isatty(STDIN_FILENO))
        return FAIL(err, "'muster node' is for muster's own use; try 'muster run SCRIPT'");
    *out = channel_open(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3),
                        fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3));
    if (!*out || !freopen("/dev/null", "r", stdin) || dup2(STDERR_FILENO, STDOUT_FILENO) < 0)
        return FAIL(err, "cannot take over the standard streams: %s", strerror(errno));
    channel_announce(*out);
    return 0;
}

static int take_job(packet *p, word_list *invocation, muster_error *err)
{
    const char *directory = packet_get_string(p);
    packet_get_words(p, invocation);
    word_list variables = {0};
    packet_get_words(p, &variables);
    for (int i = 0; i < variables.count; i++) {
        char *equals = strchr(variables.items[i], '=');
        if (equals) {
            *equals = '\0';
            setenv(variables.items[i], equals + 1, 1);
        }
    }
    words_clear(&variables);
    if (chdir(directory))
        return FAIL(err, "cannot enter the working directory '%s': %s", directory, strerror(errno));
    return p->is_bad || invocation->count == 0 ? FAIL(err, "the job arrived damaged") : 0;
}

int follower_report_for_duty(channel **leader, follower_manner *manner, word_list *invocation,
                             muster_error *err)
{
    const char *line = getenv("MUSTER_TICKET");
    const char *task = line ? getenv("SLURM_PROCID") : NULL;
    int index = task ? (int)strtol(task, NULL, 10) : -1;
    *manner = (follower_manner){.tells_loss = index == 0, .pings = !line};
    if (line ? enter_gate(line, leader, err) : take_streams(leader, err))
        return -1;
    protocol_send_knock(*leader, PURPOSE_JOIN, index);
    packet p;
    finding problem = {0};
    if (!channel_await(*leader, &p, ANSWER_MS) || p.kind != MESSAGE_JOB)
        return FAIL(err, "%s", "");
    if (take_job(&p, invocation, &problem.summary) == 0)
        return 0;
    protocol_send_problem(*leader, 2, &problem);
    channel_await(*leader, &p, ANSWER_MS);
    return FAIL(err, "%s", "");
}
