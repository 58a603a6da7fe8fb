#include "launch/leader.h"

#include "base/array.h"
#include "base/clock.h"
#include "base/error.h"
#include "diagnose/stall.h"
#include "diagnose/status.h"
#include "node/glance.h"

enum {
    SURVEY_MS = GLANCE_ASK_MS + GLANCE_DUMP_MS + 3000,
    /* The leader wakes far more often, unless the whole job was stopped, as Slurm may do. */
    ABSENCE_MS = 5000,
    /* A rank that gives up waiting seems to move, for the moment before it fails. */
    SETTLE_MS = 1000,
};

int lookout_begin_round(leader *l)
{
    watch_free(l->lookout.watch);
    finding_clear(&l->lookout.warning);
    l->lookout = (lookout){.watch = watch_create(l->roster.n_ranks), .ticked_ms = clock_now_ms()};
    if (l->lookout.watch)
        return 0;
    finding failure = {0};
    error_format(&failure.summary, "out of host memory");
    course_fail(l, 1, &failure, false);
    return -1;
}

void lookout_ask(leader *l)
{
    if (l->lookout.deadline_ms)
        return;
    l->lookout.deadline_ms = clock_now_ms() + SURVEY_MS;
    l->lookout.n_owing = 0;
    for (member *m = l->members; m < l->members + l->n_members; m++) {
        text_clear(&m->sight);
        m->owes_sight = l->phase >= RUNNING && !m->is_gone;
        l->lookout.n_owing += m->owes_sight;
        if (m->owes_sight)
            channel_send(m->channel, MESSAGE_LOOK, NULL);
    }
}

void lookout_on_sight(leader *l, member *m, packet *p)
{
    if (!m->owes_sight)
        return;
    protocol_keep(p, &m->sight);
    m->owes_sight = false;
    l->lookout.n_owing--;
}

/* A message that never came reads as the least values, which say that nothing is known. */
static void read_sights(const member *m, const assignment *share, sight *ranks)
{
    packet p = {.next = text_view(&m->sight), .n_left = m->sight.n_bytes};
    for (sight *s = ranks + share->first_rank; s < ranks + share->first_rank + share->n_own; s++) {
        s->host = share->host;
        s->pid = packet_get_int(&p, 0, INT_MAX);
        s->state = (sight_state)packet_get_int(&p, SIGHT_UNKNOWN, SIGHT_EXITED);
        s->look = packet_get_string(&p);
        s->dump = packet_get_string(&p);
        s->pulse = packet_get_string(&p);
    }
}

static int64_t stalled_ms(const leader *l)
{
    return l->phase == RUNNING ? watch_stalled_ms(l->lookout.watch, clock_now_ms()) : 0;
}

static void answer_callers(const leader *l, const sight *ranks, int n_ranks)
{
    job_status seen = {
        .id = l->ticket.id,
        .command = l->ticket.command,
        .n_nodes = l->roster.n_nodes,
        .n_ranks = n_ranks,
        .n_restarts = l->n_restarts,
        .ranks = ranks,
        .running_ms = clock_now_ms() - l->started_ms,
        .stalled_ms = stalled_ms(l),
    };
    for (caller *c = l->callers; c < l->callers + l->n_callers; c++) {
        if (!c->is_asking)
            continue;
        text answer = {0};
        if (c->wants_json)
            status_write_json(&seen, &answer);
        else if (n_ranks > 0)
            status_render(&seen, &answer);
        else
            text_format(&answer, "run %s is starting; %d of %d nodes have answered\n", seen.id,
                        l->n_answered, l->n_members);
        protocol_send_finish(c->channel, 0, text_view(&answer));
        text_clear(&answer);
        c->is_asking = false;
    }
}

static bool is_hung(const leader *l)
{
    return l->job->hang_ms && stalled_ms(l) >= l->job->hang_ms;
}

static bool is_report_due(const leader *l)
{
    return is_hung(l) || (!l->lookout.has_warned && stalled_ms(l) >= l->job->stall_ms);
}

static void report_stall(leader *l, const sight *ranks, int n_ranks)
{
    finding stall = {0};
    if (!stall_explain(ranks, n_ranks, stalled_ms(l), &stall)) {
        watch_excuse(l->lookout.watch, clock_now_ms());
    } else if (is_hung(l)) {
        stall.severity = SEVERITY_ERROR;
        finding_add_evidence(&stall, "then", "muster ended the job, as --hang-timeout asks");
        course_fail(l, 1, &stall, true);
    } else {
        l->lookout.has_warned = true;
        l->lookout.warned_ms = clock_now_ms();
        leader_tell(l, &stall);
        finding_clear(&l->lookout.warning);
        finding_copy(&stall, &l->lookout.warning);
    }
    finding_clear(&stall);
}

static void finish_survey(leader *l)
{
    l->lookout.deadline_ms = 0;
    int n_ranks = l->phase >= RUNNING ? l->roster.n_ranks : 0;
    sight *ranks = array_create(n_ranks, sizeof *ranks);
    if (!ranks)
        return;
    for (int i = 0; n_ranks > 0 && i < l->n_members; i++)
        read_sights(&l->members[i], &l->roster.seats[i].share, ranks);
    answer_callers(l, ranks, n_ranks);
    if (is_report_due(l))
        report_stall(l, ranks, n_ranks);
    free(ranks);
}

static void keep_watch(leader *l)
{
    int64_t now_ms = clock_now_ms();
    if (l->suspend_ms || console_is_full(l->console) || now_ms - l->lookout.ticked_ms > ABSENCE_MS)
        watch_excuse(l->lookout.watch, now_ms);
    l->lookout.ticked_ms = now_ms;
    if (l->lookout.has_warned && stalled_ms(l) >= l->job->stall_ms)
        l->lookout.warned_ms = now_ms;
    if (l->lookout.has_warned &&
        now_ms - l->lookout.warned_ms > min_i64(SETTLE_MS, l->job->stall_ms / 3)) {
        l->lookout.has_warned = false;
        finding note = {.severity = SEVERITY_NOTE};
        error_format(&note.summary, "the ranks are moving again");
        leader_tell(l, &note);
    }
    if (is_report_due(l))
        lookout_ask(l);
}

void lookout_step(leader *l)
{
    if (l->phase == RUNNING)
        keep_watch(l);
    if (l->lookout.deadline_ms &&
        (l->lookout.n_owing == 0 || clock_now_ms() >= l->lookout.deadline_ms))
        finish_survey(l);
}
