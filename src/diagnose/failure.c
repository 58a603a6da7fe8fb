#include "diagnose/failure.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "base/error.h"
#include "diagnose/death.h"
#include "diagnose/signal_name.h"

/* In the order of blame. */
typedef enum {
    FAILED_BY_ITSELF,
    LOST_A_PEER,
    ENDED_BY_MUSTER,
    NOT_FAILED,
} verdict;

/* NCCL's watchdog raises nothing: it says why, and aborts. */
static bool was_aborted_for_peer(const finding *f)
{
    for (int i = 0; f && i < f->evidence.count; i++) {
        const char *line = f->evidence.items[i];
        if (strncmp(line, "said ", 5) == 0 && death_is_secondary(line + 5))
            return true;
    }
    return false;
}

static verdict judge(const rank_fate *rank)
{
    if (rank->exception)
        return death_is_secondary(rank->exception) ? LOST_A_PEER : FAILED_BY_ITSELF;
    if (rank->exited && rank->wait_status == 0)
        return NOT_FAILED;
    if (rank->ended)
        return ENDED_BY_MUSTER;
    if (!rank->exited)
        return NOT_FAILED;
    return was_aborted_for_peer(rank->death) ? LOST_A_PEER : FAILED_BY_ITSELF;
}

bool failure_has_begun(const rank_fate *rank)
{
    return judge(rank) <= LOST_A_PEER;
}

bool failure_is_own(const rank_fate *rank)
{
    return judge(rank) == FAILED_BY_ITSELF;
}

int failure_find_first(const rank_fate *ranks, int n_ranks)
{
    int first = -1;
    verdict worst = NOT_FAILED;
    for (int i = 0; i < n_ranks; i++) {
        verdict v = judge(&ranks[i]);
        if (v < worst || (v == worst && first >= 0 && ranks[i].turn < ranks[first].turn)) {
            first = i;
            worst = v;
        }
    }
    return first;
}

static int exit_status(const rank_fate *rank)
{
    /* Python dies of SIGINT then, unless other code has run since, as muster's does. */
    if (rank->exception && strcmp(rank->exception, "KeyboardInterrupt") == 0)
        return 128 + SIGINT;
    /* What Python would have returned, had it not hung on its way out, or hidden that. */
    if ((rank->ended || !rank->exited || rank->wait_status == 0) && rank->exception)
        return 1;
    if (!rank->exited)
        return 128 + SIGKILL;
    int status = rank->wait_status;
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

static void describe_rank(const job_fate *job, int index, finding *out)
{
    const rank_fate *rank = &job->ranks[index];
    if (rank->death) {
        finding_copy(rank->death, out);
        if (rank->ended)
            finding_add_evidence(out, "then", "it did not exit, and was killed");
        return;
    }
    finding_place(out, rank->host, index);
    if (job->stop_signal)
        error_format(&out->summary, "rank %d on %s (pid %d) did not stop on %s, and was killed",
                     index, rank->host, (int)rank->pid, signal_name(job->stop_signal));
    else
        error_format(&out->summary, "rank %d on %s (pid %d) failed, and was killed", index,
                     rank->host, (int)rank->pid);
}

/* Ctrl-C's one traceback shows where the job was. */
static void describe_stop(const job_fate *job, const rank_fate *rank, finding *out)
{
    out->severity = SEVERITY_NOTE;
    error_format(&out->summary, "the job was stopped by %s", signal_name(job->stop_signal));
    if (rank->exception && rank->death)
        text_add(&out->details, text_view(&rank->death->details));
}

/* A rank that runs out of data before the others leaves happily, and breaks their collective. */
static void blame_early_leaver(const job_fate *job, int first, finding *out)
{
    int earliest = first;
    for (int i = 0; i < job->n_ranks; i++) {
        const rank_fate *rank = &job->ranks[i];
        if (rank->exited && judge(rank) == NOT_FAILED && !rank->ended &&
            rank->turn < job->ranks[earliest].turn)
            earliest = i;
    }
    if (earliest == first)
        return;
    const char *host = job->ranks[earliest].host;
    words_clear(&out->evidence);
    finding_add_evidence(out, "then", "%s", out->summary.message);
    out->cause = CAUSE_COLLECTIVE_MISMATCH;
    out->file.message[0] = '\0';
    finding_place(out, host, earliest);
    error_format(&out->summary, "rank %d on %s finished, with status 0, while rank %d needed it",
                 earliest, host, first);
    error_format(&out->fix, "give every rank the same collectives; most often, one has fewer "
                            "batches than the others");
}

/* The rank that gave up waiting is the victim, and the stall's report names the cause. */
static void blame_stall(const finding *stall, finding *out)
{
    muster_error consequence = out->summary;
    finding_clear(out);
    finding_copy(stall, out);
    out->severity = SEVERITY_ERROR;
    finding_add_evidence(out, "then", "%s", consequence.message);
}

/* Ranks that were communicating have failed by now, so one that has not was doing something else.
 */
static void point_at_absentee(const job_fate *job, finding *out)
{
    for (int i = 0; out->cause == CAUSE_COLLECTIVE_TIMEOUT && i < job->n_ranks; i++) {
        if (judge(&job->ranks[i]) != ENDED_BY_MUSTER)
            continue;
        finding_add_evidence(out, "note",
                             "rank %d on %s met no error, so it may be the one that never came; a "
                             "--stall-report below the timeout tells",
                             i, job->ranks[i].host);
        return;
    }
}

static bool raised_alike(const rank_fate *a, const rank_fate *b)
{
    return a->exception && b->exception && strcmp(a->exception, b->exception) == 0;
}

/* Ranks show no tracebacks of their own, so one that raised something else is named here. */
static void describe_others(const job_fate *job, int first, finding *out)
{
    int n_ended = 0, n_alike = 0, different = -1;
    for (int i = 0; i < job->n_ranks; i++) {
        const rank_fate *rank = &job->ranks[i];
        if (i == first)
            continue;
        if (raised_alike(rank, &job->ranks[first]))
            n_alike++;
        else if (different < 0 && rank->exception && failure_is_own(rank))
            different = i;
        n_ended += judge(rank) == ENDED_BY_MUSTER || (rank->ended && rank->wait_status == 0);
    }
    if (n_alike > 0 && out->severity == SEVERITY_ERROR)
        finding_add_evidence(out, "also", "%d other rank%s raised the same", n_alike,
                             n_alike == 1 ? "" : "s");
    if (different >= 0)
        finding_add_evidence(out, "also", "rank %d on %s raised %s", different,
                             job->ranks[different].host, job->ranks[different].exception);
    if (n_ended > 0)
        finding_add_evidence(out, "then", "muster ended %d other rank%s", n_ended,
                             n_ended == 1 ? "" : "s");
}

int failure_explain(const job_fate *job, finding *out)
{
    int first = failure_find_first(job->ranks, job->n_ranks);
    if (first < 0)
        return 0;
    const rank_fate *rank = &job->ranks[first];
    int status = exit_status(rank);
    if (job->stop_signal && status == 128 + job->stop_signal)
        describe_stop(job, rank, out);
    else
        describe_rank(job, first, out);
    if (judge(rank) == LOST_A_PEER && job->stall) {
        blame_stall(job->stall, out);
    } else if (judge(rank) == LOST_A_PEER) {
        blame_early_leaver(job, first, out);
        point_at_absentee(job, out);
    }
    describe_others(job, first, out);
    return status;
}

void failure_forget(rank_fate *rank)
{
    free(rank->exception);
    if (rank->death)
        finding_clear(rank->death);
    free(rank->death);
    *rank = (rank_fate){.host = rank->host};
}
