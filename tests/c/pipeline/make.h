/* Programs that must be sound, and traces by hand. */
#ifndef MUSTER_TESTS_PIPELINE_MAKE_H
#define MUSTER_TESTS_PIPELINE_MAKE_H

#include "check.h"

#include "base/array.h"
#include "pipeline/verify.h"

#define EXPECT_OF(shape, condition)                                                                \
    require(condition, "%s: %d stages, %d chunks, %d micro-batches, %d rounds\n",                  \
            PIPELINE_SCHEDULES[(shape).schedule], (int)(shape).n_stages, (int)(shape).n_chunks,    \
            (int)(shape).n_micro_batches, (int)(shape).n_rounds)

/* It has been through the verifier. */
static inline muster_program *make(pipeline_shape shape)
{
    muster_program *program = NULL;
    muster_error err;
    int status = muster_program_create(&shape, NULL, 0, &program, &err);
    if (status)
        print_error("%s\n", err.message);
    EXPECT_OF(shape, status == 0);
    return program;
}

static inline pipeline_timeline simulate(const muster_program *program)
{
    pipeline_timeline timeline;
    muster_error err;
    require(program_simulate(program, &timeline, &err) == 0, "%s\n", err.message);
    return timeline;
}

enum {
    MOST_RANKS = 8,
    MOST_STEPS = 96,
    N_GROUPS = 2
};

/* Both groups have all ranks, and have been started. */
typedef struct {
    muster_program program;
    pipeline_script scripts[MOST_RANKS];
    pipeline_step steps[MOST_RANKS][MOST_STEPS];
    pipeline_group groups[N_GROUPS];
    int64_t members[MOST_RANKS];
} trace;

static inline void trace_start(trace *t, int64_t n_ranks)
{
    t->program = (muster_program){
        .n_ranks = n_ranks, .n_groups = N_GROUPS, .scripts = t->scripts, .groups = t->groups};
    for (int64_t rank = 0; rank < n_ranks; rank++) {
        t->scripts[rank] = (pipeline_script){t->steps[rank], 0};
        t->members[rank] = rank;
    }
    for (int group = 0; group < N_GROUPS; group++)
        t->groups[group] = (pipeline_group){t->members, n_ranks, true};
}

static inline pipeline_step *trace_add(trace *t, int64_t rank, pipeline_act act, int64_t peer,
                                       int64_t group)
{
    assert_true(t->scripts[rank].n_steps < MOST_STEPS);
    pipeline_step *step = &t->steps[rank][t->scripts[rank].n_steps++];
    *step = (pipeline_step){.act = act, .cargo = CARGO_DATA, .peer = peer, .group = group};
    return step;
}

#endif
