/* Running passes over a list of spans, on the pool.
 *
 * Spans are cut into blocks of a fixed length. Any thread may take a block, but a block's sums are
 * kept apart and added up in order, so the number of threads cannot change a result. */
#ifndef MUSTER_KERNEL_SWEEP_H
#define MUSTER_KERNEL_SWEEP_H

#include "kernel/pass.h"
#include "kernel/variant.h"
#include "muster.h"

typedef struct {
    int64_t span, start;
    double sums[2];
} block;

typedef struct {
    const variant *variant;
    const muster_span *spans;
    int64_t n_spans;
    block *blocks;
    int64_t n_blocks;
    int n_threads;
    double *sums; /* two for each span, from the latest run */
} sweep;

/* Does all that can fail, so that no run can. The spans are valid, and outlive the sweep.
 * On success the caller ends with sweep_close(). */
int sweep_open(sweep *s, const muster_span *spans, int64_t n_spans, muster_error *err);

/* Chooses the pass for a span. Called from any thread, once for each of its blocks. */
typedef pass pass_chooser(const void *context, int64_t span);

/* s->sums changes only when all blocks are done: until then `choose` may read the last run's. */
void sweep_run(sweep *s, pass_chooser *choose, const void *context);

void sweep_close(sweep *s);

#endif
