#include "diagnose/status.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/json.h"
#include "diagnose/stall.h"
#include "diagnose/survey.h"

/* A shorter wait is part of any job, and gets no verdict. */
enum {
    NOTABLE_MS = 2000
};

/* The engine's pace, over the ranks that told theirs. */
typedef struct {
    const rank_look *last, *slowest; /* NULL if none did, or none has updated */
    double others_own_s;             /* the mean of all but the slowest; NaN if it is alone */
} job_pace;

static job_pace find_pace(const survey *s)
{
    job_pace pace = {0};
    double sum_s = 0;
    int count = 0;
    for (const rank_look *look = s->looks; look < s->looks + s->n_ranks; look++) {
        const rank_pace *p = &look->pace;
        if (p->step >= 0 && (!pace.last || p->step < pace.last->pace.step))
            pace.last = look;
        if (p->step < 0 || p->n_updates < 1 || p->seconds <= 0)
            continue;
        if (!pace.slowest || p->own_s > pace.slowest->pace.own_s)
            pace.slowest = look;
        sum_s += p->own_s;
        count++;
    }
    pace.others_own_s = count > 1 ? (sum_s - pace.slowest->pace.own_s) / (count - 1) : NAN;
    return pace;
}

static double samples_per_s(const job_pace *pace)
{
    return pace->slowest ? pace->slowest->pace.n_samples / pace->slowest->pace.seconds : NAN;
}

static bool explain(const job_status *job, finding *out)
{
    return job->stalled_ms >= NOTABLE_MS &&
           stall_explain(job->ranks, job->n_ranks, job->stalled_ms, out);
}

static void add_printable(text *out, const char *string)
{
    text_add_printable(out, string, strlen(string));
}

static void add_count(text *out, int count, const char *noun)
{
    text_format(out, "%d %s%s", count, noun, count == 1 ? "" : "s");
}

static void add_heading(const job_status *job, text *out)
{
    text_add(out, "run ");
    add_printable(out, job->id);
    text_add(out, ": ");
    add_printable(out, job->command);
    text_add(out, "\n");
    add_count(out, job->n_ranks, "rank");
    text_add(out, " on ");
    add_count(out, job->n_nodes, "node");
    text_add(out, ", running for ");
    survey_add_duration(out, job->running_ms);
    if (job->n_restarts > 0) {
        text_add(out, ", after ");
        add_count(out, job->n_restarts, "restart");
    }
    text_add(out, "\n");
}

static void add_pace(const job_pace *pace, text *out)
{
    if (!pace->last)
        return;
    text_format(out, "step %" PRId64, pace->last->pace.step);
    if (pace->slowest) {
        const rank_pace *p = &pace->slowest->pace;
        text_format(out, ", %.*f samples/s, %.0f ms a step", samples_per_s(pace) < 100 ? 2 : 0,
                    samples_per_s(pace), 1e3 * p->seconds / p->n_updates);
    }
    if (pace->slowest && !isnan(pace->others_own_s)) {
        text_format(out, "\nslowest: rank %d on ", pace->slowest->rank);
        add_printable(out, pace->slowest->seen->host);
        text_format(out, ", with %.0f ms a step of its own; the others average %.0f ms",
                    1e3 * pace->slowest->pace.own_s, 1e3 * pace->others_own_s);
    }
    text_add(out, "\n");
}

void status_render(const job_status *job, text *out)
{
    survey s;
    out->failed |= !survey_take(job->ranks, job->n_ranks, &s);
    job_pace pace = find_pace(&s);
    add_heading(job, out);
    add_pace(&pace, out);
    text_add(out, "\n");
    finding stall = {0};
    if (explain(job, &stall)) {
        finding_render(&stall, out);
    } else {
        survey_add_stacks(&s, -1, out);
        word_list doings = {0};
        survey_list_doings(&s, -1, &doings);
        survey_list_instructions(&s, -1, &doings);
        for (int i = 0; i < doings.count; i++)
            text_format(out, "%s\n", doings.items[i]);
        words_clear(&doings);
    }
    finding_clear(&stall);
    survey_clear(&s);
}

static void write_rank(const rank_look *look, text *out)
{
    text wait = {0};
    if (look->wait.kind != WAIT_NONE)
        look_add_wait(&wait, &look->wait);
    json_open_object(out, NULL);
    json_add_integer(out, "rank", look->rank);
    json_add_string(out, "host", look->seen->host);
    json_add_integer(out, "pid", look->seen->pid);
    json_add_string(out, "state", look_state(look));
    json_add_string(out, "waits_in", wait.bytes);
    json_add_string(out, "line", look->stacks.line.bytes);
    json_add_string(out, "instruction", look->instruction.n_bytes ? look->instruction.bytes : NULL);
    json_close_object(out);
    text_clear(&wait);
}

void status_write_json(const job_status *job, text *out)
{
    survey s;
    out->failed |= !survey_take(job->ranks, job->n_ranks, &s);
    job_pace pace = find_pace(&s);
    json_open_object(out, NULL);
    json_add_string(out, "run", job->id);
    json_add_string(out, "command", job->command);
    json_add_integer(out, "restarts", job->n_restarts);
    json_add_number(out, "running_seconds", (double)job->running_ms / 1e3);
    json_add_number(out, "stalled_seconds", (double)job->stalled_ms / 1e3);
    if (pace.last)
        json_add_integer(out, "step", pace.last->pace.step);
    else
        json_add_raw(out, "step", "null");
    json_add_number(out, "samples_per_second", samples_per_s(&pace));
    if (pace.slowest)
        json_add_integer(out, "slowest_rank", pace.slowest->rank);
    else
        json_add_raw(out, "slowest_rank", "null");
    json_open_array(out, "ranks");
    for (int rank = 0; rank < s.n_ranks; rank++)
        write_rank(&s.looks[rank], out);
    json_close_array(out);
    json_open_array(out, "findings");
    finding stall = {0};
    if (explain(job, &stall))
        finding_write_json(&stall, out);
    json_close_array(out);
    json_close_object(out);
    text_add(out, "\n");
    finding_clear(&stall);
    survey_clear(&s);
}
