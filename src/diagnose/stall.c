#include "diagnose/stall.h"

#include <string.h>

#include "base/error.h"
#include "diagnose/blame.h"

/* What to say of absent ranks, by look_state(). */
static const struct {
    const char *state, *of_one, *of_many, *fix;
} ABSENCES[] = {
    {"stopped", "is stopped", "are stopped",
     "a signal or a debugger stopped the process; `kill -CONT` lets it go on"},
    {"blocked", "is blocked in the kernel", "are blocked in the kernel",
     "look at that host's file systems and GPU driver, and at its dmesg"},
    {"unknown", "cannot be reached", "cannot be reached",
     "the node did not answer; see whether it is up, and not out of memory"},
    {"finished", "has finished", "have finished",
     "every rank must make the same number of steps; look for uneven data or an early exit"},
    {"saving", "is saving", "are saving",
     "nothing, if the save is just slow; it must end before the process group's timeout"},
    {"running", "has not arrived", "have not arrived",
     "if that line is just slow, nothing; otherwise see why only some ranks run it"},
};

static void add_culprits(text *out, const survey *s, const list *culprits)
{
    const char *host = s->looks[culprits->items[0]].seen->host;
    survey_add_ranks(out, culprits);
    for (int64_t i = 1; i < culprits->count; i++)
        if (strcmp(host, s->looks[culprits->items[i]].seen->host) != 0)
            return;
    text_add(out, " on ");
    text_add_printable(out, host, strlen(host));
}

static const char *tell_absent(const survey *s, const blame *b, text *summary)
{
    const char *state = look_state(&s->looks[b->culprits.items[0]]);
    /* The only culprit that waits is one in destroy_process_group. */
    if (strcmp(state, "waiting") == 0)
        state = "finished";
    size_t i = 0;
    while (strcmp(ABSENCES[i].state, state) != 0)
        i++;
    add_culprits(summary, s, &b->culprits);
    text_format(summary, " %s while others wait in ",
                b->culprits.count == 1 ? ABSENCES[i].of_one : ABSENCES[i].of_many);
    look_add_wait(summary, &b->waiter->wait);
    return ABSENCES[i].fix;
}

static const char *tell_mismatch(const survey *s, const blame *b, text *summary)
{
    add_culprits(summary, s, &b->culprits);
    text_add(summary, " called ");
    look_add_wait(summary, &s->looks[b->culprits.items[0]].wait);
    text_format(summary, " where rank %d called ", b->waiter->rank);
    look_add_wait(summary, &b->waiter->wait);
    return "every rank of a group must call the same collectives, in the same order and sizes";
}

static const char *tell_inside(const blame *b, text *summary)
{
    bool joins = b->waiter->wait.kind == WAIT_JOIN;
    text_add(summary, joins ? "all ranks are inside " : "all ranks of the group have entered ");
    look_add_wait(summary, &b->waiter->wait);
    text_add(summary, joins ? ", but do not find each other" : ", so the transport is stuck");
    if (joins)
        return "every node must reach MASTER_ADDR at MASTER_PORT; check firewalls, and "
               "GLOO_SOCKET_IFNAME or NCCL_SOCKET_IFNAME";
    return "check the network and the GPUs; NCCL_DEBUG=INFO shows which interface is used, and "
           "NCCL_SOCKET_IFNAME or GLOO_SOCKET_IFNAME chooses it";
}

/* An operation that some ranks call to save, and others to train, cannot complete either way. */
static bool blame_savers(const survey *s, blame *b)
{
    list savers = {0};
    const rank_look *trainer = NULL;
    for (const rank_look *look = s->looks; look < s->looks + s->n_ranks; look++) {
        if (look->wait.kind != WAIT_NONE && look->stacks.is_saving)
            list_add(&savers, look->rank);
        else if (look->wait.kind != WAIT_NONE && !trainer)
            trainer = look;
    }
    bool are_apart = trainer && savers.count > 0;
    if (are_apart) {
        list_swap(&savers, &b->culprits);
        b->waiter = trainer;
        b->kind = BLAME_MISMATCH;
    }
    list_clear(&savers);
    return are_apart;
}

/* Appends to the summary, and returns the fix. */
static const char *tell(const survey *s, blame *b, text *summary)
{
    if (b->kind == BLAME_ABSENT && b->culprits.count > 0)
        return tell_absent(s, b, summary);
    if (blame_savers(s, b)) {
        add_culprits(summary, s, &b->culprits);
        text_format(summary, " %s saving while others go on and wait in ",
                    b->culprits.count == 1 ? "is" : "are");
        look_add_wait(summary, &b->waiter->wait);
        return "this save needs every rank; call it on all, not under `if rank == 0`";
    }
    if (b->kind == BLAME_MISMATCH && b->culprits.count > 0)
        return tell_mismatch(s, b, summary);
    if (b->kind == BLAME_INSIDE)
        return tell_inside(b, summary);
    if (b->kind == BLAME_CIRCLE) {
        text_add(summary, "ranks wait for each other in different operations");
        return "ranks must use their groups in the same order, and match each send with a receive";
    }
    text_add(summary, "ranks wait, but torch has no record of what for");
    return "compare the stacks: if they agree check the network, otherwise the order of calls";
}

static cause_kind choose_cause(const blame *b)
{
    if (b->kind == BLAME_MISMATCH || b->kind == BLAME_CIRCLE)
        return CAUSE_COLLECTIVE_MISMATCH;
    bool starts = strcmp(b->waiter->wait.name, "init_process_group") == 0;
    return starts ? CAUSE_RENDEZVOUS_FAILED : CAUSE_COLLECTIVE_TIMEOUT;
}

/* Empties `lines`. */
static void add_evidence(finding *out, const char *label, word_list *lines)
{
    for (int i = 0; i < lines->count; i++)
        finding_add_evidence(out, label, "%s", lines->items[i]);
    words_clear(lines);
}

static void write_finding(const survey *s, blame *b, int64_t stalled_ms, finding *out)
{
    text summary = {0};
    error_format(&out->fix, "%s", tell(s, b, &summary));
    text_add(&summary, "; no progress for ");
    survey_add_duration(&summary, stalled_ms);
    error_format(&out->summary, "%s", text_view(&summary));
    text_clear(&summary);
    out->severity = SEVERITY_WARNING;
    out->cause = choose_cause(b);

    int rank = b->culprits.count > 0 ? (int)b->culprits.items[0] : -1;
    if (rank >= 0)
        finding_place(out, s->looks[rank].seen->host, rank);
    word_list doings = {0}, instructions = {0};
    survey_list_doings(s, rank, &doings);
    add_evidence(out, "now", &doings);
    survey_list_instructions(s, rank, &instructions);
    add_evidence(out, "pipe", &instructions);
    if (rank >= 0 && s->looks[rank].seen->state != SIGHT_EXITED && s->looks[rank].seen->pid > 0)
        finding_add_evidence(out, "pid", "%d is rank %d", s->looks[rank].seen->pid, rank);
    survey_add_stacks(s, rank, &out->details);
}

bool stall_explain(const sight *ranks, int n_ranks, int64_t stalled_ms, finding *out)
{
    survey s;
    blame b = survey_take(ranks, n_ranks, &s) ? blame_find(&s) : (blame){0};
    if (b.kind != BLAME_NONE)
        write_finding(&s, &b, stalled_ms, out);
    list_clear(&b.culprits);
    survey_clear(&s);
    return b.kind != BLAME_NONE;
}
