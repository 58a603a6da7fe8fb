#include "launch/leader.h"

#include <errno.h>
#include <string.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/error.h"
#include "launch/printing.h"
#include "launch/report_file.h"
#include "launch/scheduler.h"

enum {
    LEAVE_MS = 5000
};

static void close_gate(leader *l)
{
    ticket_withdraw(&l->ticket);
    gate_close(l->gate);
    l->gate = NULL;
    for (int i = 0; i < l->n_callers; i++)
        channel_close(l->callers[i].channel);
    l->n_callers = 0;
}

/* A follower hangs up once its node is clean. */
static void dismiss(leader *l, int status, const char *said)
{
    for (const member *m = l->members; m < l->members + l->n_members; m++) {
        if (m->channel)
            protocol_send_finish(m->channel, status, said);
    }
    int64_t deadline_ms = clock_now_ms() + LEAVE_MS;
    for (member *m = l->members; m < l->members + l->n_members; m++) {
        packet p;
        while (m->channel &&
               channel_await(m->channel, &p, (int)max_i64(deadline_ms - clock_now_ms(), 0)))
            continue;
        channel_close(m->channel);
        m->channel = NULL;
    }
    for (int i = 0; i < l->n_members; i++)
        starter_close(&l->members[i].ssh, l->members[i].hello.n_bytes ? deadline_ms : 0);
    starter_close(&l->srun, l->n_joined == l->n_members ? deadline_ms : 0);
}

static void close_own_supervisor(leader *l)
{
    for (member *m = l->members; m < l->members + l->n_members; m++) {
        if (m->is_local) {
            channel_close(m->channel);
            m->channel = NULL;
        }
    }
}

/* The ranks have left as they were asked, or have been stopped; none has failed. */
static bool is_cut_short(const leader *l)
{
    return l->is_warned && (l->status == 0 || l->stop_signal == SIGTERM) &&
           l->verdict.cause == CAUSE_UNKNOWN;
}

static void explain_time_limit(leader *l)
{
    finding limit = {.cause = CAUSE_TIME_LIMIT};
    error_format(&limit.summary, "Slurm job %s has reached its time limit", l->ticket.slurm_job);
    if (l->verdict.severity == SEVERITY_ERROR)
        finding_add_evidence(&limit, "then", "%s", l->verdict.summary.message);
    error_format(&limit.fix,
                 "ask for more time; or add '#SBATCH --signal=B:USR1@300' and --requeue, "
                 "and save when engine.should_stop turns true");
    finding_clear(&l->verdict);
    l->verdict = limit;
}

/* Returns whether to requeue. */
static bool consult_slurm(leader *l)
{
    bool may_requeue = l->job->requeues && is_cut_short(l);
    bool may_be_limit = l->status != 0 && l->stop_signal == SIGTERM;
    if (!l->ticket.slurm_job[0] || (!may_requeue && !may_be_limit))
        return false;
    slurm_state state = scheduler_ask();
    bool is_own_failure =
        l->verdict.cause != CAUSE_UNKNOWN && l->verdict.cause != CAUSE_NODE_FAILURE;
    if (state == SLURM_TIMED_OUT && may_be_limit && !is_own_failure)
        explain_time_limit(l);
    return may_requeue &&
           scheduler_should_requeue(state, l->stop_signal ? CUT_BY_SIGNAL : CUT_BY_WARNING);
}

static void warn_of_survivors(leader *l)
{
    finding warning = {.severity = SEVERITY_WARNING};
    if (l->n_survivors > 0) {
        error_format(&warning.summary, "SIGKILL has not ended %d of the job's processes",
                     l->n_survivors);
        leader_tell(l, &warning);
    }
}

static void warn_of_lost_output(leader *l, int cause)
{
    finding warning = {.severity = SEVERITY_WARNING};
    if (cause && cause != EPIPE) {
        error_format(&warning.summary, "some of the job's output was lost: %s", strerror(cause));
        leader_tell(l, &warning);
    }
}

static void write_report(leader *l)
{
    finding failure = {0};
    if (!l->job->report_path[0] || !report_file_write(l->job->report_path, &l->verdict,
                                                      text_view(&l->earlier), &failure.summary))
        return;
    printing_say_finding(l->console, &failure);
    l->status = l->status ? l->status : 1;
}

static void requeue(leader *l)
{
    finding f = {.severity = SEVERITY_NOTE};
    error_format(&f.summary, "requeueing Slurm job %s", l->ticket.slurm_job);
    printing_say_finding(NULL, &f);
    muster_error cause;
    if (scheduler_requeue(&cause) == 0)
        return;
    f.severity = SEVERITY_ERROR;
    error_format(&f.summary, "cannot requeue Slurm job %s: %s", l->ticket.slurm_job, cause.message);
    error_format(&f.fix, "only a batch job can be; where the site forbids it by default, add "
                         "'#SBATCH --requeue'");
    printing_say_finding(NULL, &f);
    l->status = l->status ? l->status : 1;
}

/* The report must be the last thing printed. So members that the leader started go first, with
 * status 0, of which srun says nothing; and others go last, since mpirun and `srun -K` end every
 * task once one has failed. */
int ending_run(leader *l)
{
    close_gate(l);
    close_own_supervisor(l);
    if (!l->site->meeting[0])
        dismiss(l, 0, "");
    front_close(l->front);
    bool requeues = consult_slurm(l);
    warn_of_survivors(l);
    int failure = l->console ? console_failure(l->console) : 0;
    warn_of_lost_output(l, failure);
    write_report(l);
    text verdict = {0};
    finding_render(&l->verdict, &verdict);
    printing_say(l->console, text_view(&verdict));
    int late_failure = printing_finish(l->console, l->front, l->stop_signal ? l->job->stop_ms : -1);
    l->console = NULL;
    if (!failure)
        warn_of_lost_output(l, late_failure);
    if (requeues)
        requeue(l);
    dismiss(l, l->status, l->site->kind == SITE_NODES ? text_view(&verdict) : "");
    text_clear(&verdict);
    return l->status;
}
