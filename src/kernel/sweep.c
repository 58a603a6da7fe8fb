#include "kernel/sweep.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/error.h"
#include "base/pool.h"
#include "base/type.h"

/* Tens of microseconds of work: about what it costs to wake a thread. */
enum {
    BLOCK_ELEMS = 1 << 16
};

int sweep_open(sweep *s, const muster_span *spans, int64_t n_spans, muster_error *err)
{
    *s = (sweep){.variant = variant_get(err), .spans = spans, .n_spans = n_spans};
    int pool_size = s->variant ? muster_threads_count(err) : -1;
    if (pool_size < 0)
        return -1;
    int64_t n_elems = 0;
    for (int64_t i = 0; i < n_spans; i++) {
        n_elems += spans[i].n_elems;
        s->n_blocks += divide_up(spans[i].n_elems, BLOCK_ELEMS);
    }
    s->n_threads = (int)min_i64(pool_size, n_elems / BLOCK_ELEMS);
    s->blocks = array_create(s->n_blocks, sizeof *s->blocks);
    s->sums = array_create(2 * n_spans, sizeof *s->sums);
    if (!s->blocks || !s->sums) {
        sweep_close(s);
        return FAIL_MEMORY(err);
    }
    block *next = s->blocks;
    for (int64_t i = 0; i < n_spans; i++) {
        for (int64_t start = 0; start < spans[i].n_elems; start += BLOCK_ELEMS)
            *next++ = (block){.span = i, .start = start};
    }
    return 0;
}

void sweep_close(sweep *s)
{
    free(s->blocks);
    free(s->sums);
}

/* Elements [start, start + n_elems) of those arrays of the span that the loop needs. */
static muster_span slice(const muster_span *span, loop_id loop, int64_t start, int64_t n_elems)
{
    loop_needs needs = loop_needs_get(loop);
    muster_span part = {.n_elems = n_elems};
    if (needs.weights)
        part.weights = span->weights + start;
    for (int i = 0; i < needs.n_states; i++)
        part.state[i] = span->state[i] + start;
    if (needs.grads) {
        part.grad_type = span->grad_type;
        part.grads = (const char *)span->grads + start * type_bytes(span->grad_type);
    }
    if (needs.copy && span->copy) {
        part.copy_type = span->copy_type;
        part.copy = (char *)span->copy + start * type_bytes(span->copy_type);
    }
    return part;
}

static void *copy_in(float *line, const void *array, muster_type type, int64_t n_elems)
{
    return array ? memcpy(line, array, (size_t)(n_elems * type_bytes(type))) : NULL;
}

static void copy_out(void *array, const void *line, muster_type type, int64_t n_elems)
{
    if (array)
        memcpy(array, line, (size_t)(n_elems * type_bytes(type)));
}

/* Less than a line goes through the same loop, in a line padded with zeros: an element's result
 * does not depend on where its span ends, and nothing beyond the end is touched. */
static void run_tail(loop_function *loop, const muster_span *tail, const pass *p, double sums[2])
{
    float lines[5][LINE_ELEMS] = {{0}};
    int64_t n = tail->n_elems;
    muster_span padded = *tail;
    padded.n_elems = LINE_ELEMS;
    padded.weights = copy_in(lines[0], tail->weights, MUSTER_FP32, n);
    padded.state[0] = copy_in(lines[1], tail->state[0], MUSTER_FP32, n);
    padded.state[1] = copy_in(lines[2], tail->state[1], MUSTER_FP32, n);
    padded.grads = copy_in(lines[3], tail->grads, tail->grad_type, n);
    padded.copy = tail->copy ? lines[4] : NULL;
    loop(&padded, p, sums);
    copy_out(tail->weights, lines[0], MUSTER_FP32, n);
    copy_out(tail->state[0], lines[1], MUSTER_FP32, n);
    copy_out(tail->state[1], lines[2], MUSTER_FP32, n);
    copy_out(tail->copy, lines[4], tail->copy_type, n);
}

typedef struct {
    const sweep *sweep;
    pass_chooser *choose;
    const void *context;
} run;

static void run_block(void *context, int64_t index)
{
    const run *r = context;
    block *b = &r->sweep->blocks[index];
    b->sums[0] = b->sums[1] = 0;
    pass p = r->choose(r->context, b->span);
    if (p.loop == LOOP_NONE)
        return;
    loop_function *loop = r->sweep->variant->loops[p.loop];
    const muster_span *span = &r->sweep->spans[b->span];
    int64_t n_elems = min_i64(span->n_elems - b->start, BLOCK_ELEMS);
    int64_t n_tail = n_elems % LINE_ELEMS;
    muster_span lines = slice(span, p.loop, b->start, n_elems - n_tail);
    loop(&lines, &p, b->sums);
    if (n_tail > 0) {
        muster_span tail = slice(span, p.loop, b->start + lines.n_elems, n_tail);
        run_tail(loop, &tail, &p, b->sums);
    }
}

void sweep_run(sweep *s, pass_chooser *choose, const void *context)
{
    run r = {.sweep = s, .choose = choose, .context = context};
    pool_run(run_block, &r, s->n_blocks, s->n_threads);
    memset(s->sums, 0, (size_t)(2 * s->n_spans) * sizeof *s->sums);
    for (const block *b = s->blocks; b < s->blocks + s->n_blocks; b++) {
        s->sums[2 * b->span] += b->sums[0];
        s->sums[2 * b->span + 1] += b->sums[1];
    }
}
