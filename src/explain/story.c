#include "explain/story.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/error.h"
#include "explain/origin.h"
#include "explain/reader.h"

enum {
    /* Other ranks and buffers print a little progress after a failure. More shows it was survived;
     * and after far more, it does not explain even a bare exit. */
    STEPS_TO_SURVIVE = 3,
    STEPS_TO_FORGET = 50,
    MESSAGE_LINES = 8, /* of an exception, in which its reason may come */
    LAST_LINES = 5,    /* in which a mere complaint counts as the job's end */
};

typedef struct {
    const char *name;
    int64_t n_lines;
    event root, hint, complaint;
    int64_t root_at, complaint_at; /* in n_lines; the latter is of the latest */
    int n_steps;                   /* of progress since the root */
    bool has_ended;                /* a launcher, the scheduler or the kernel has said so */

    bool is_in_frames; /* of a traceback */
    size_t frame_indent;
    muster_error from;
    int from_rank;
    bool is_in_save;   /* the last frame is torch.save's */
    bool is_in_thread; /* the next exception ends only a thread */
    bool is_ignored;   /* the next exception is one that Python survives */
    bool is_chained;   /* the next exception follows from the root */

    char listed_host[256]; /* in torchrun's list of failures */
    bool is_in_root_cause;
} tale;

static bool starts(const char *string, const char *start)
{
    return *string == *start && strncmp(string, start, strlen(start)) == 0;
}

/* Whether the message is "Type: ..." or "Type". Only after frames will any capitalised name do. */
static bool is_exception(const origin *o, bool follows_frames)
{
    static const char *const ENDS[] = {"Error", "Exception", "Interrupt"};
    size_t n = 0, last = 0;
    for (char c; c = o->message[n], (c >= '0' && c <= '9') || c == '_' || c == '.' ||
                                        ((c | 32) >= 'a' && (c | 32) <= 'z');
         n++)
        last = c == '.' ? n + 1 : last;
    if (n == 0 || (n < o->n_bytes && o->message[n] != ':') || starts(o->message, "nccl"))
        return false;
    for (size_t i = 0; i < ARRAY_LENGTH(ENDS); i++) {
        size_t n_end = strlen(ENDS[i]);
        if (n > n_end && memcmp(o->message + n - n_end, ENDS[i], n_end) == 0)
            return true;
    }
    bool is_name =
        o->message[last] >= 'A' && o->message[last] <= 'Z' && o->message[last + 1] >= 'a';
    return follows_frames && (is_name || (last > 0 && n < o->n_bytes));
}

static void note_frame(tale *t, const origin *o)
{
    const char *path = o->message + strlen("File \""), *end = strstr(path, "\", line ");
    t->is_in_frames = true;
    t->frame_indent = o->indent;
    t->is_in_save = strstr(path, ", in _save");
    if (o->rank != t->from_rank)
        t->from.message[0] = '\0';
    t->from_rank = o->rank;
    if (!end || *path == '<' || strstr(path, "-packages/") || strstr(path, "/lib/python"))
        return;
    const char *number = end + strlen("\", line "), *rest = number + strspn(number, "0123456789");
    error_format(&t->from, "%.*s:%.*s%s", (int)(end - path), path, (int)(rest - number), number,
                 rest + (*rest == ','));
}

/* Returns whether the line is part of a traceback, other than its exception. */
static bool follow_traceback(tale *t, const origin *o)
{
    if (starts(o->message, "File \"")) {
        note_frame(t, o);
    } else if (starts(o->message, "Traceback (most recent call last)")) {
        t->from.message[0] = '\0';
        t->root_at = t->is_chained ? t->root_at : -MESSAGE_LINES;
    } else if (starts(o->message, "Exception ignored") || starts(o->message, "--- Logging error")) {
        t->is_ignored = true;
    } else if (starts(o->message, "Exception in thread")) {
        t->is_in_thread = true;
    } else if (starts(o->message, "During handling of the above") ||
               starts(o->message, "Original Traceback") ||
               starts(o->message, "The above exception was the direct")) {
        t->is_chained = t->root.is_exception && t->n_lines - t->root_at <= MESSAGE_LINES;
    } else {
        return t->is_in_frames && o->indent > t->frame_indent && !is_exception(o, false);
    }
    return true;
}

/* torchrun ends with the host and the rank of each failure, which the root's line may lack. */
static void follow_listing(tale *t, const origin *o)
{
    if (starts(o->message, "Root Cause (first observed failure)"))
        t->is_in_root_cause = true;
    if (starts(o->message, "host      : "))
        snprintf(t->listed_host, sizeof t->listed_host, "%s", o->message + strlen("host      : "));
    if (!starts(o->message, "rank      : "))
        return;
    long rank = strtol(o->message + strlen("rank      : "), NULL, 10);
    bool is_of_a_rank = t->root.cause != CAUSE_TIME_LIMIT && t->root.cause != CAUSE_NODE_FAILURE;
    bool is_there = !*t->root.host || starts(t->listed_host, t->root.host);
    if (t->root.rank < 0 && t->is_in_root_cause && is_of_a_rank && is_there && rank < INT32_MAX)
        t->root.rank = rank < 0 ? -1 : (int)rank;
    if (t->root.rank == rank && !*t->root.host)
        memcpy(t->root.host, t->listed_host, sizeof t->root.host);
    t->is_in_root_cause = false;
}

/* So does srun, as in "srun: error: HOST: tasks 0,2-5: Aborted". */
static void follow_tasks(tale *t, origin o)
{
    const char *list = starts(o.message, "srun: error: ") ? strstr(o.message, ": task") : NULL;
    if (!list || *t->root.host || t->root.task < 0)
        return;
    origin_complete(&o);
    list += strcspn(list, "0123456789");
    for (char *end; o.n_host_bytes > 0; list = end + 1) {
        long first = strtol(list, &end, 10), last = *end == '-' ? strtol(end + 1, &end, 10) : first;
        if (first <= t->root.task && t->root.task <= last)
            snprintf(t->root.host, sizeof t->root.host, "%.*s", (int)o.n_host_bytes, o.host);
        if (*end != ',')
            break;
    }
}

/* muster has judged its own jobs already, from more than the log shows. */
static cause_kind read_finding(const char *message)
{
    if (!starts(message, "error["))
        return CAUSE_UNKNOWN;
    const char *id = message + strlen("error[");
    for (cause_kind cause = 0; cause < N_CAUSES; cause++) {
        if (starts(id, cause_id(cause)) && starts(id + strlen(cause_id(cause)), "]: "))
            return cause;
    }
    return CAUSE_UNKNOWN;
}

static void make_event(const tale *t, origin o, symptom s, int64_t number, event *out)
{
    origin_complete(&o);
    *out = (event){.role = s.role,
                   .cause = s.cause,
                   .log = t->name,
                   .line = number,
                   .rank = o.rank,
                   .task = o.task};
    if (o.n_host_bytes > 0)
        snprintf(out->host, sizeof out->host, "%.*s", (int)o.n_host_bytes, o.host);
    error_format(&out->said, "%.*s", (int)o.n_bytes, o.message);
}

/* An exception's real reason may come further down its message, or in the next of its chain. */
static bool refines_root(const tale *t, const event *e)
{
    bool is_near = t->is_chained || (!e->is_exception && t->n_lines - t->root_at <= MESSAGE_LINES);
    bool is_reason = e->role == ROLE_CAUSE ? e->cause != CAUSE_USER_EXCEPTION
                                           : e->cause == CAUSE_RENDEZVOUS_FAILED;
    return t->root.cause == CAUSE_USER_EXCEPTION && e->rank == t->root.rank && is_near &&
           is_reason && e->cause && e->cause != CAUSE_TIME_LIMIT;
}

static bool is_ending(const event *e)
{
    return e->role == ROLE_EXIT || e->role == ROLE_SIGNAL || e->role == ROLE_STOPPED ||
           e->cause == CAUSE_TIME_LIMIT || e->cause == CAUSE_NODE_FAILURE;
}

static void note_failure(tale *t, const event *e, bool is_final)
{
    bool is_bare = e->role == ROLE_EXIT || e->role == ROLE_ECHO ||
                   (e->role == ROLE_STOPPED && !strstr(e->said.message, "CANCELLED"));
    bool is_stale = t->n_steps >= (is_bare ? STEPS_TO_FORGET : STEPS_TO_SURVIVE);
    if (is_final || is_stale || refines_root(t, e) || event_displaces(e, &t->root)) {
        t->root = *e;
        t->root_at = t->n_lines;
        t->n_steps = 0;
    }
    /* Being told to stop may be all that a launcher says before the scheduler gives the reason. */
    if (is_ending(e) && e->role != ROLE_STOPPED)
        t->n_steps = 0;
    t->has_ended |= is_final || is_ending(e);
}

static void note_progress(tale *t, int n_steps)
{
    if (t->has_ended)
        return;
    t->hint.role = t->complaint.role = ROLE_NONE;
    if (t->n_steps < STEPS_TO_FORGET)
        t->n_steps += n_steps;
}

static void note_symptom(tale *t, const origin *o, symptom s, bool is_raised, int64_t number)
{
    if (s.role == ROLE_PROGRESS || s.role == ROLE_RECOVERY) {
        note_progress(t, s.role == ROLE_PROGRESS ? 1 : STEPS_TO_SURVIVE);
    } else if (s.role == ROLE_RESTART) {
        t->has_ended = false;
        t->root = (event){0};
    } else if (s.role == ROLE_HINT) {
        if (!t->hint.role || t->hint.cause != s.cause)
            make_event(t, *o, s, number, &t->hint);
    } else if (s.role == ROLE_COMPLAINT) {
        t->complaint_at = t->n_lines;
        if (!t->complaint.role && !t->has_ended)
            make_event(t, *o, s, number, &t->complaint);
    } else if (s.role >= ROLE_STOPPED) {
        event e;
        make_event(t, *o, s, number, &e);
        e.is_exception = is_raised;
        if (is_raised && t->from_rank == o->rank)
            e.from = t->from;
        note_failure(t, &e, read_finding(o->message));
    }
}

static void read_line(void *context, const char *line, size_t n_bytes, int64_t number)
{
    tale *t = context;
    origin o = origin_of(line, n_bytes);
    if (o.n_bytes == 0)
        return;
    t->n_lines++;
    if (follow_traceback(t, &o))
        return;
    follow_listing(t, &o);
    follow_tasks(t, o);
    bool is_raised = is_exception(&o, t->is_in_frames && o.rank == t->from_rank);
    t->is_in_frames = false;
    symptom s = symptom_find(o.message, o.n_bytes, is_raised);
    if (read_finding(o.message))
        s = (symptom){ROLE_CAUSE, read_finding(o.message)};
    else if (is_raised && symptom_is_failed_save(o.message, t->is_in_save))
        s = (symptom){ROLE_CAUSE, CAUSE_DISK_FULL};
    else if (is_raised && s.role < ROLE_STOPPED)
        s = (symptom){ROLE_CAUSE, CAUSE_USER_EXCEPTION};
    if (!(is_raised && t->is_ignored))
        note_symptom(t, &o, s, is_raised, number);
    if (is_raised) {
        if (t->is_in_thread && t->root_at == t->n_lines && s.cause == CAUSE_USER_EXCEPTION)
            t->n_steps = STEPS_TO_SURVIVE;
        if (t->is_chained)
            t->root_at = t->n_lines;
        t->is_ignored = t->is_chained = t->is_in_thread = false;
        t->from.message[0] = '\0';
    }
}

/* Leaves in t->root the failure that the job did not get over, if any. */
static void settle(tale *t)
{
    if (!t->has_ended && t->n_steps >= (t->root.is_exception ? STEPS_TO_SURVIVE : 1))
        t->root = (event){0};
    if (!t->complaint.role)
        return;
    bool is_bare = t->root.role == ROLE_EXIT || t->root.role == ROLE_STOPPED;
    if (is_bare || (!t->root.role && t->n_lines - t->complaint_at < LAST_LINES)) {
        t->complaint.role = is_bare ? t->root.role : ROLE_COMPLAINT;
        t->complaint.cause = t->root.cause;
        t->root = t->complaint;
    }
}

int story_read(story *s, FILE *in, const char *name, bool *is_empty, muster_error *err)
{
    tale t = {.name = name, .from_rank = -1};
    int status = reader_read(in, read_line, &t, err);
    *is_empty = t.n_lines == 0;
    settle(&t);
    if (event_outweighs(&t.root, &s->root))
        s->root = t.root;
    if (!s->hint.role)
        s->hint = t.hint;
    return status;
}

static bool takes_hint(const event *root, cause_kind hinted)
{
    if (hinted == CAUSE_HOST_COMPILER_UNSUPPORTED)
        return root->cause == CAUSE_JIT_BUILD_FAILED;
    if (hinted == CAUSE_IOMMU_LOCKUP && root->cause == CAUSE_COLLECTIVE_TIMEOUT)
        return true;
    if (hinted == CAUSE_RENDEZVOUS_FAILED)
        return root->cause == CAUSE_TIME_LIMIT || root->role == ROLE_STOPPED;
    return root->role == ROLE_VAGUE && root->cause == CAUSE_UNKNOWN;
}

bool story_conclude(const story *s, finding *out)
{
    if (!s->root.role)
        return false;
    bool is_hinted = s->hint.role && takes_hint(&s->root, s->hint.cause);
    event_describe(is_hinted ? &s->hint : &s->root, out);
    if (is_hinted)
        finding_add_evidence(out, "then", "%s", s->root.said.message);
    return true;
}
