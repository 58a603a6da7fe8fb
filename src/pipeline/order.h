/* The order in which each stage computes.
 *
 *   stage   one rank of the pipeline
 *   part    consecutive layers. Part i is on stage i % n_stages, so each stage has n_chunks of them
 *   job     one micro-batch's way through all parts. Round r of micro-batch i is job
 *           r * n_micro_batches + i; only generation has more than one round */
#ifndef MUSTER_PIPELINE_ORDER_H
#define MUSTER_PIPELINE_ORDER_H

#include <stdbool.h>
#include <stdint.h>

#include "muster.h"

#define PIPELINE_MAX_STAGES 1024
/* Of parts times jobs. */
#define PIPELINE_MAX_PASSES (INT64_C(1) << 19)

typedef enum {
    PIPELINE_1F1B, /* with several chunks, it is the interleaved one */
    PIPELINE_INTERLEAVED,
    PIPELINE_GPIPE,
    PIPELINE_ZERO_BUBBLE, /* ZB-H1, of Qi et al., "Zero Bubble Pipeline Parallelism" */
    PIPELINE_FORWARD,
    PIPELINE_N_SCHEDULES
} pipeline_schedule;

/* As users write them. */
extern const char *const PIPELINE_SCHEDULES[PIPELINE_N_SCHEDULES];

typedef struct {
    pipeline_schedule schedule;
    int64_t n_stages, n_chunks, n_micro_batches;
    int64_t n_rounds; /* above 1, the last part hands tokens to the first for the next round */
} pipeline_shape;

typedef enum {
    ACT_FORWARD,
    ACT_BACKWARD,
    ACT_BACKWARD_INPUT,  /* the half that the part before waits for */
    ACT_BACKWARD_WEIGHT, /* the half that nobody does */
    ACT_SEND,
    ACT_RECEIVE,
    ACT_COLLECTIVE,
    ACT_AWAIT,
} pipeline_act;

typedef struct {
    pipeline_act act; /* one that computes */
    int64_t part, job;
    int64_t start; /* if transfers were free and nobody waited for a queue */
} pipeline_pass;

/* Stage s has the passes from s * n_stage_passes on. */
typedef struct {
    pipeline_shape shape;
    int64_t n_stage_passes;
    pipeline_pass *passes;
} pipeline_order;

static inline bool act_computes(pipeline_act act)
{
    return act <= ACT_BACKWARD_WEIGHT;
}

/* Time is counted in a part's forward. Each half of backward takes as long. */
static inline int64_t act_cost(pipeline_act act)
{
    return act == ACT_BACKWARD ? 2 : act_computes(act);
}

static inline int64_t shape_count_parts(const pipeline_shape *shape)
{
    return shape->n_stages * shape->n_chunks;
}

static inline int64_t shape_count_jobs(const pipeline_shape *shape)
{
    return shape->n_micro_batches * shape->n_rounds;
}

int shape_check(const pipeline_shape *shape, muster_error *err);

/* Finds the pass whose result this one takes from another part, and returns whether there is one.
 * A backward's source has the same act. */
static inline bool pass_find_source(const pipeline_shape *shape, const pipeline_pass *pass,
                                    pipeline_pass *out)
{
    int64_t last = shape_count_parts(shape) - 1;
    *out = *pass;
    if (pass->act != ACT_FORWARD) {
        out->part++;
        return pass->act != ACT_BACKWARD_WEIGHT && pass->part < last;
    }
    out->part = pass->part > 0 ? pass->part - 1 : last;
    out->job -= pass->part > 0 ? 0 : shape->n_micro_batches;
    return out->job >= 0;
}

/* On success the caller frees out->passes. */
int order_make(const pipeline_shape *shape, pipeline_order *out, muster_error *err);

#endif
