#include "launch/leader.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/error.h"
#include "node/machine.h"

enum {
    REMIND_MS = 20000,
    CALLER_MS = 30000,
    MAX_NAMED = 4,
};

static void join(leader *l, member *m, channel *c)
{
    m->channel = c;
    m->has_joined = true;
    /* Before the first, srun may wait for its step as long as it likes, and says so. */
    if (l->n_joined++ == 0)
        l->deadline_ms = clock_now_ms() + l->site->join_ms;
}

static void start_member(leader *l, member *m)
{
    finding failure = {0};
    channel *c = m->is_local
                     ? front_start_supervisor(l->front, l->job, &failure.summary)
                     : starter_run_ssh(l->site, (int)(m - l->members), &m->ssh, &failure.summary);
    if (c) {
        join(l, m, c);
        return;
    }
    course_fail(l, 1, &failure, false);
    course_count_answer(l, m);
}

static void start_listed(leader *l)
{
    bool has_local = false;
    for (int i = 0; i < l->n_members; i++) {
        l->members[i].is_local = !has_local && starter_is_local(l->site, i);
        has_local |= l->members[i].is_local;
        if (!l->members[i].is_local)
            start_member(l, &l->members[i]);
    }
    /* Last, since .deepspeed_env is for the ranks and not for ssh. */
    for (int i = 0; has_local && i < l->site->variables.count; i++)
        putenv(l->site->variables.items[i]);
    for (int i = 0; i < l->n_members; i++) {
        if (l->members[i].is_local)
            start_member(l, &l->members[i]);
    }
}

void arrivals_start(leader *l)
{
    finding failure = {0};
    if (l->site->kind == SITE_HOSTFILE) {
        start_listed(l);
    } else if (l->site->kind != SITE_ALLOCATION) {
        l->members[0].is_local = true;
        start_member(l, &l->members[0]);
    } else if (starter_run_srun(l->site, &l->ticket, &l->srun, &failure.summary)) {
        course_fail(l, 1, &failure, false);
        l->deadline_ms = clock_now_ms();
    }
}

void arrivals_admit(leader *l)
{
    for (channel *c; (c = gate_admit(l->gate));) {
        if (l->n_callers < l->n_members + LEADER_MAX_ASKING)
            l->callers[l->n_callers++] = (caller){.channel = c, .since_ms = clock_now_ms()};
        else
            channel_close(c);
    }
}

static void send_job(const leader *l, const member *m)
{
    text body = {0};
    starter_put_job(l->job, l->site, &body);
    protocol_send(m->channel, MESSAGE_JOB, &body);
}

static void turn_away(const caller *c, const muster_error *why)
{
    finding refusal = {.cause = CAUSE_RENDEZVOUS_FAILED, .summary = *why};
    text lines = {0};
    finding_render(&refusal, &lines);
    protocol_send_finish(c->channel, 1, text_view(&lines));
    text_clear(&lines);
}

static int check_version(packet *knock, muster_error *err)
{
    const char *version = packet_get_string(knock);
    if (strcmp(version, MUSTER_VERSION) != 0)
        return FAIL(err, "one node has muster %.20s, but %s has " MUSTER_VERSION "; use one on all",
                    version, machine_name());
    return 0;
}

static member *find_place(const leader *l, int index, muster_error *err)
{
    for (int i = 0; index < 0 && i < l->n_members; i++)
        index = l->members[i].has_joined ? index : i;
    if (index >= l->n_members || index < 0 || l->phase != GATHERING)
        error_format(err, "the job on %s has no room for this node; give each the same --nnodes",
                     machine_name());
    else if (l->members[index].has_joined)
        error_format(err, "node %d has joined already; give each node its own --node-rank", index);
    else
        return &l->members[index];
    return NULL;
}

static void on_knock(leader *l, caller *c, packet *p)
{
    muster_error err;
    if (check_version(p, &err)) {
        turn_away(c, &err);
        return;
    }
    purpose why = (purpose)packet_get_int(p, PURPOSE_JOIN, PURPOSE_STATUS_JSON);
    if (why != PURPOSE_JOIN) {
        c->is_asking = true;
        c->wants_json = why == PURPOSE_STATUS_JSON;
        lookout_ask(l);
        return;
    }
    member *m = find_place(l, packet_get_int(p, -1, INT_MAX), &err);
    if (!m) {
        turn_away(c, &err);
        return;
    }
    join(l, m, c->channel);
    c->channel = NULL;
    if (l->site->kind == SITE_ALLOCATION)
        send_job(l, m);
    members_serve(l, m);
}

void arrivals_serve_caller(leader *l, caller *c)
{
    for (packet p; c->channel && channel_receive(c->channel, &p);) {
        if (p.kind == MESSAGE_KNOCK)
            on_knock(l, c, &p);
    }
    if (c->channel && (channel_ending(c->channel) || clock_now_ms() - c->since_ms > CALLER_MS)) {
        channel_close(c->channel);
        c->channel = NULL;
    }
}

/* From one that ssh has started: the others have knocked as callers. */
void arrivals_on_knock(leader *l, member *m, packet *p)
{
    finding mismatch = {.cause = CAUSE_RENDEZVOUS_FAILED};
    if (check_version(p, &mismatch.summary) == 0) {
        send_job(l, m);
        return;
    }
    finding_add_evidence(&mismatch, "on", "%s", members_host(l, m));
    members_write_off(l, m, 1, &mismatch);
}

static void name_absent(const leader *l, text *out)
{
    int n_absent = 0;
    for (int i = 0; i < l->n_members; i++) {
        if (l->members[i].has_answered || ++n_absent > MAX_NAMED)
            continue;
        text_add(out, n_absent > 1 ? ", " : "");
        if (l->site->kind == SITE_ALLOCATION || l->site->kind == SITE_HOSTFILE)
            text_add(out, site_host(l->site, i));
        else
            text_format(out, "%s %d", l->site->kind == SITE_TASKS ? "task" : "node", i);
    }
    if (n_absent > MAX_NAMED)
        text_format(out, " and %d more", n_absent - MAX_NAMED);
}

static void explain_absence(const leader *l, bool is_final, finding *out)
{
    text absent = {0};
    name_absent(l, &absent);
    out->cause = CAUSE_RENDEZVOUS_FAILED;
    out->severity = is_final ? SEVERITY_ERROR : SEVERITY_NOTE;
    error_format(&out->summary, "%s has %s for %s", machine_name(),
                 is_final ? "given up waiting" : "been waiting", text_view(&absent));
    text_clear(&absent);
    if (l->gate && gate_count_refused(l->gate) > 0)
        finding_add_evidence(out, "note", "a caller came with another secret");
    if (l->site->kind == SITE_TASKS)
        error_format(&out->fix, "run muster in every task; for one job in each, add --standalone");
}

void arrivals_check(leader *l)
{
    if (l->phase != GATHERING || l->n_answered == l->n_members)
        return;
    finding absence = {0};
    int64_t left_ms = l->deadline_ms ? l->deadline_ms - clock_now_ms() : l->site->join_ms;
    if (l->srun.pid && starter_await(&l->srun, 0)) {
        absence.cause = CAUSE_RENDEZVOUS_FAILED;
        error_format(&absence.summary, "srun could not start muster on every node, and says why "
                                       "above; --dry-run shows its command");
        course_fail(l, 1, &absence, false);
        l->deadline_ms = clock_now_ms();
    } else if (left_ms <= 0) {
        explain_absence(l, true, &absence);
        course_fail(l, 1, &absence, false);
    } else if (!l->has_reminded && l->site->join_ms - left_ms >= REMIND_MS) {
        l->has_reminded = true;
        explain_absence(l, false, &absence);
        leader_tell(l, &absence);
        finding_clear(&absence);
    }
}
