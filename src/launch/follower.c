#include "launch/follower.h"

#include <stdlib.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/error.h"
#include "launch/printing.h"
#include "launch/scheduler.h"
#include "node/machine.h"
#include "node/supervisor.h"

enum {
    TICK_MS = 250,
    PING_MS = 10000,
    /* Slurm may kill the leader a moment before its SIGTERM reaches this node. */
    SLURM_LAG_MS = 1000,
};

typedef struct {
    const job *job;
    front *front;
    channel *leader, *supervisor; /* the second is NULL once lost */
    console *console;             /* where this front prints its own ranks' output */
    int n_ranks;
    int64_t owed_bytes;
    bool is_running;       /* from START to DONE */
    int64_t terminated_ms; /* when this front got SIGTERM, or 0 */
    bool has_passed_term;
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
    f->is_running |= p->kind == MESSAGE_START;
    if (p->kind == MESSAGE_SIGNAL)
        f->has_passed_term |= packet_get_number(p) == SIGTERM;
    if (p->kind == MESSAGE_PREPARE)
        f->n_ranks = protocol_get_assignment(p).n_ranks;
    if (p->kind == MESSAGE_PREPARE && f->job->prints_own_output && !f->console)
        f->console = console_open(f->n_ranks, f->job->is_labelled);
}

static void serve_supervisor(follower *f)
{
    for (packet p; channel_receive(f->supervisor, &p);) {
        f->is_running &= p.kind != MESSAGE_DONE;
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
        if (number == SIGTERM && !f->terminated_ms)
            f->terminated_ms = clock_now_ms();
        if (number == SIGTSTP)
            front_suspend();
    }
}

static void serve(follower *f)
{
    struct pollfd polls[2 * CHANNEL_N_POLLS + 2] = {
        [2 * CHANNEL_N_POLLS] = {f->front->signal_fd, POLLIN, 0},
        {f->console ? console_fd(f->console) : -1, POLLIN, 0},
    };
    channel_prepare(f->leader, polls);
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

/* At a time limit the batch shell dies of SIGTERM, unless it has used exec, and Slurm then kills
 * the leader with it. The ranks keep their time to save. Returns whether that is the case. */
static bool outlast_leader(follower *f)
{
    if (!getenv("SLURM_JOB_ID") || !f->is_running || !f->supervisor)
        return false;
    if (!f->console) {
        f->console = console_open(f->n_ranks, f->job->is_labelled);
        f->owed_bytes = SUPERVISOR_WINDOW_BYTES;
    }
    for (int64_t lost_ms = clock_now_ms(); f->supervisor && f->is_running; serve(f)) {
        if (clock_now_ms() >
            (f->terminated_ms ? f->terminated_ms + f->job->stop_ms : lost_ms + SLURM_LAG_MS))
            break;
        if (f->terminated_ms && !f->has_passed_term)
            protocol_send_number(f->supervisor, MESSAGE_SIGNAL, SIGTERM);
        f->has_passed_term |= f->terminated_ms != 0;
    }
    return f->terminated_ms != 0;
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
    bool is_cut_short = !f.is_finished && outlast_leader(&f);
    if (is_cut_short)
        f.status = 128 + SIGTERM;
    else if (!f.is_finished && manner.tells_loss)
        explain_lost_leader(&f);
    channel_close(f.supervisor);
    front_close(fr);
    channel_close(leader);
    if (is_cut_short && manner.tells_loss && j->requeues &&
        scheduler_should_requeue(scheduler_ask(), CUT_WITH_LEADER_LOST))
        scheduler_requeue(NULL);
    printing_say(f.console, text_view(&f.last_words));
    printing_finish(f.console, fr, -1);
    text_clear(&f.last_words);
    return f.status;
}
