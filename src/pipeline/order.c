#include "pipeline/order.h"

#include <inttypes.h>

#include "base/array.h"
#include "base/error.h"

const char *const PIPELINE_SCHEDULES[PIPELINE_N_SCHEDULES] = {
    "1f1b", "interleaved", "gpipe", "zero-bubble", "forward",
};

static int check_counts(const pipeline_shape *s, muster_error *err)
{
    if (s->n_stages < 1 || s->n_stages > PIPELINE_MAX_STAGES)
        return FAIL(err, "a pipeline has %" PRId64 " stages; use 1 to %d", s->n_stages,
                    PIPELINE_MAX_STAGES);
    if (s->n_chunks < 1 || s->n_micro_batches < 1 || s->n_rounds < 1)
        return FAIL(err, "a pipeline needs 1 or more chunks, micro-batches and rounds");
    double n_passes = (double)s->n_stages * (double)s->n_chunks * (double)s->n_micro_batches;
    if (n_passes * (double)s->n_rounds > (double)PIPELINE_MAX_PASSES)
        return FAIL(err,
                    "stages times chunks times micro-batches come to %.0f; use at most %" PRId64,
                    n_passes * (double)s->n_rounds, PIPELINE_MAX_PASSES);
    return 0;
}

int shape_check(const pipeline_shape *shape, muster_error *err)
{
    if ((unsigned)shape->schedule >= PIPELINE_N_SCHEDULES)
        return FAIL(err, "there is no schedule number %d", (int)shape->schedule);
    if (check_counts(shape, err))
        return -1;
    if (shape->n_rounds > 1 && shape->schedule != PIPELINE_FORWARD)
        return FAIL(err, "only the forward schedule has several rounds");
    if (shape->schedule == PIPELINE_INTERLEAVED && shape->n_chunks == 1)
        return FAIL(err, "the interleaved schedule needs 2 or more chunks on each stage; give "
                         "chunks, or use 1f1b");
    if (shape->schedule == PIPELINE_ZERO_BUBBLE && shape->n_chunks > 1)
        return FAIL(err,
                    "the zero-bubble schedule needs one chunk on each stage, not %" PRId64
                    "; leave chunks out, or use interleaved",
                    shape->n_chunks);
    return 0;
}

/* Micro-batches go through the chunks in waves, each just long enough to keep all stages busy. The
 * last wave takes those that are left over too. */
static int64_t count_longest_wave(const pipeline_shape *s)
{
    int64_t n = s->n_micro_batches;
    return n < s->n_stages ? n : s->n_stages + n % s->n_stages;
}

/* A stage's forward, or backward, number `index`. */
static pipeline_pass find_pass(const pipeline_shape *s, int64_t stage, pipeline_act act,
                               int64_t index)
{
    /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): shape_check() allows no count of 0. */
    int64_t round = index / (s->n_micro_batches * s->n_chunks);
    index %= s->n_micro_batches * s->n_chunks;
    int64_t last_wave = s->n_micro_batches - count_longest_wave(s);
    int64_t wave = min_i64(index / (s->n_stages * s->n_chunks) * s->n_stages, last_wave);
    int64_t length = wave == last_wave ? count_longest_wave(s) : s->n_stages;
    int64_t within = index - wave * s->n_chunks;
    int64_t chunk = act == ACT_FORWARD ? within / length : s->n_chunks - 1 - within / length;
    return (pipeline_pass){
        .act = act,
        .part = chunk * s->n_stages + stage,
        .job = round * s->n_micro_batches + wave + within % length,
    };
}

/* How many forwards a stage runs before it takes turns with backwards. */
static int64_t count_warm_up(const pipeline_shape *s, int64_t stage, int64_t n_forwards)
{
    int64_t n_later = s->n_stages - 1 - stage;
    if (s->schedule == PIPELINE_GPIPE || s->schedule == PIPELINE_FORWARD)
        return n_forwards;
    if (s->n_chunks == 1)
        return min_i64(n_later, n_forwards);
    /* A wave that is too short comes round to a stage that waits for its backward. */
    if (s->n_micro_batches < s->n_stages)
        return n_forwards;
    return min_i64(2 * n_later + (s->n_chunks - 1) * count_longest_wave(s), n_forwards);
}

static void list_passes(const pipeline_shape *s, int64_t stage, pipeline_pass *out)
{
    int64_t n = shape_count_jobs(s) * s->n_chunks;
    int64_t n_ahead = count_warm_up(s, stage, n);
    bool splits = s->schedule == PIPELINE_ZERO_BUBBLE;
    for (int64_t i = 0; i < n_ahead; i++)
        *out++ = find_pass(s, stage, ACT_FORWARD, i);
    if (s->schedule == PIPELINE_FORWARD)
        return;
    /* A weight half is put off by as many turns as there are stages before, which fills the time
     * in which the last backwards drain, and holds no more than the first stage must anyway. */
    for (int64_t i = 0; i < n + stage; i++) {
        if (i + n_ahead < n)
            *out++ = find_pass(s, stage, ACT_FORWARD, i + n_ahead);
        if (i < n)
            *out++ = find_pass(s, stage, splits ? ACT_BACKWARD_INPUT : ACT_BACKWARD, i);
        if (splits && i >= stage)
            *out++ = find_pass(s, stage, ACT_BACKWARD_WEIGHT, i - stage);
    }
}

typedef struct {
    int64_t *ends;   /* of each forward and backward; 0 until known */
    int64_t *n_done; /* by stage */
} timing;

static int64_t *find_end(const pipeline_shape *s, const timing *t, const pipeline_pass *pass)
{
    return &t->ends[2 * (pass->part * shape_count_jobs(s) + pass->job) +
                    (pass->act != ACT_FORWARD)];
}

/* Returns how many more of the stage's passes could start. */
static int64_t time_stage(pipeline_order *o, timing *t, int64_t stage)
{
    pipeline_pass *passes = &o->passes[stage * o->n_stage_passes];
    int64_t first = t->n_done[stage], i = first;
    for (; i < o->n_stage_passes; i++) {
        pipeline_pass source;
        int64_t ready = 0;
        if (pass_find_source(&o->shape, &passes[i], &source)) {
            ready = *find_end(&o->shape, t, &source);
            if (ready == 0)
                break;
        }
        int64_t idle = i > 0 ? passes[i - 1].start + act_cost(passes[i - 1].act) : 0;
        passes[i].start = max_i64(ready, idle);
        if (passes[i].act != ACT_BACKWARD_WEIGHT)
            *find_end(&o->shape, t, &passes[i]) = passes[i].start + act_cost(passes[i].act);
    }
    t->n_done[stage] = i;
    return i - first;
}

static int time_passes(pipeline_order *o, muster_error *err)
{
    const pipeline_shape *s = &o->shape;
    timing t = {
        .ends = array_create(2 * shape_count_parts(s) * shape_count_jobs(s), sizeof *t.ends),
        .n_done = array_create(s->n_stages, sizeof *t.n_done),
    };
    int status = t.ends && t.n_done ? 0 : FAIL_MEMORY(err);
    for (int64_t n_left = s->n_stages * o->n_stage_passes; status == 0 && n_left > 0;) {
        int64_t n_before = n_left;
        for (int64_t stage = 0; stage < s->n_stages; stage++)
            n_left -= time_stage(o, &t, stage);
        if (n_left == n_before)
            status = FAIL(err, "internal error: the schedule's passes wait for each other");
    }
    free(t.ends);
    free(t.n_done);
    return status;
}

int order_make(const pipeline_shape *shape, pipeline_order *out, muster_error *err)
{
    if (shape_check(shape, err))
        return -1;
    int64_t n_kinds = shape->schedule == PIPELINE_FORWARD       ? 1
                      : shape->schedule == PIPELINE_ZERO_BUBBLE ? 3
                                                                : 2;
    pipeline_order o = {*shape, n_kinds * shape->n_chunks * shape_count_jobs(shape), NULL};
    o.passes = array_create(shape->n_stages * o.n_stage_passes, sizeof *o.passes);
    if (!o.passes)
        return FAIL_MEMORY(err);
    for (int64_t stage = 0; stage < shape->n_stages; stage++)
        list_passes(shape, stage, &o.passes[stage * o.n_stage_passes]);
    if (time_passes(&o, err)) {
        free(o.passes);
        return -1;
    }
    *out = o;
    return 0;
}
