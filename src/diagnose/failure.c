#include "diagnose/failure.h"

#include <signal.h>
#include <string.h>
#include <sys/wait.h>

#include "base/array.h"
#include "base/error.h"
#include "diagnose/signal_name.h"

/* In the order of blame. */
typedef enum {
    FAILED_BY_ITSELF,
    LOST_A_PEER,
    ENDED_BY_MUSTER,
    NOT_FAILED,
} verdict;

static bool tells_of_lost_peer(const char *exception)
{
    /* Both words must occur: a download that fails has "Connection reset" too. */
    static const char *const signs[][2] = {
        {"gloo", "Connection closed"},
        {"gloo", "Connection reset"},
        {"gloo", "Connection refused"},
        {"gloo", "Broken pipe"},
        {"NCCL", "remote process exited"},
        {"DistNetworkError", "recv"},
        {"DistNetworkError", "Connection reset"},
        {"DistNetworkError", "Broken pipe"},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(signs); i++) {
        if (strcasestr(exception, signs[i][0]) && strstr(exception, signs[i][1]))
            return true;
    }
    return false;
}

static verdict judge(const rank_fate *rank)
{
    if (rank->exited && rank->wait_status == 0)
        return NOT_FAILED;
    if (rank->exception.message[0])
        return tells_of_lost_peer(rank->exception.message) ? LOST_A_PEER : FAILED_BY_ITSELF;
    if (rank->ended)
        return ENDED_BY_MUSTER;
    return rank->exited ? FAILED_BY_ITSELF : NOT_FAILED;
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
        if (v < worst ||
            (v == worst && first >= 0 && ranks[i].leaving_ns < ranks[first].leaving_ns)) {
            first = i;
            worst = v;
        }
    }
    return first;
}

static int exit_status(const rank_fate *rank)
{
    /* What Python would have returned, had it not hung on its way out. */
    if (rank->ended && rank->exception.message[0])
        return 1;
    if (!rank->exited)
        return 128 + SIGKILL;
    int status = rank->wait_status;
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

static void describe_signal(int signal_number, const char *who, finding *out)
{
    error_format(&out->summary, "%s was killed by %s (signal %d, %s)", who,
                 signal_name(signal_number), signal_number, strsignal(signal_number));
    if (signal_number == SIGILL) {
        out->cause = CAUSE_ILLEGAL_INSTRUCTION;
        error_format(
            &out->fix,
            "if a library was built for a newer processor, rebuild it on this kind of node");
    } else if (signal_number == SIGKILL) {
        error_format(
            &out->fix,
            "muster did not send it; if memory ran out, dmesg or the scheduler's log says so");
    }
}

static void describe_rank(const job_fate *job, int index, finding *out)
{
    const rank_fate *rank = &job->ranks[index];
    muster_error who;
    error_format(&who, "rank %d on %s (pid %d)", index, job->host, (int)rank->pid);
    if (judge(rank) == ENDED_BY_MUSTER)
        error_format(&out->summary, "%s did not stop on %s, and was killed", who.message,
                     signal_name(job->stop_signal));
    else if (rank->ended || !rank->exited)
        error_format(&out->summary, "%s failed, did not exit, and was killed", who.message);
    else if (WIFSIGNALED(rank->wait_status))
        describe_signal(WTERMSIG(rank->wait_status), who.message, out);
    else
        error_format(&out->summary, "%s exited with status %d", who.message, exit_status(rank));
    if (rank->exception.message[0])
        finding_add_evidence(out, "from", "%s", rank->exception.message);
}

/* A rank that runs out of data before the others leaves happily, and breaks their collective. */
static void describe_early_leaver(const job_fate *job, int first, finding *out)
{
    int earliest = first;
    for (int i = 0; i < job->n_ranks; i++) {
        const rank_fate *rank = &job->ranks[i];
        if (rank->exited && rank->wait_status == 0 && !rank->ended &&
            rank->leaving_ns < job->ranks[earliest].leaving_ns)
            earliest = i;
    }
    if (earliest != first)
        finding_add_evidence(out, "note", "rank %d had left before, with status 0", earliest);
}

static void describe_others(const job_fate *job, int first, finding *out)
{
    int n_ended = 0;
    for (int i = 0; i < job->n_ranks; i++)
        n_ended += i != first && job->ranks[i].ended;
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
    if (job->stop_signal && status == 128 + job->stop_signal) {
        out->severity = SEVERITY_NOTE;
        error_format(&out->summary, "the job on %s was stopped by %s", job->host,
                     signal_name(job->stop_signal));
    } else {
        describe_rank(job, first, out);
    }
    if (judge(rank) == LOST_A_PEER)
        describe_early_leaver(job, first, out);
    describe_others(job, first, out);
    return status;
}
