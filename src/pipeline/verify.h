/* Proving that a program ends, by running it on a model of NCCL, which forgives less than Gloo.
 *
 * Each rank has one queue for all its groups, apart from its computing, and only the entry at its
 * head is under way. An entry is a collective, or a group of sends and receives. None has a tag: a
 * send meets the first receive from its rank, in its group, at the head of its peer's queue, and a
 * collective meets those at the heads of all its members' queues. A group's first operation is a
 * collective. Nothing in this depends on timing, so one run stands for all. */
#ifndef MUSTER_PIPELINE_VERIFY_H
#define MUSTER_PIPELINE_VERIFY_H

#include "pipeline/program.h"

/* The run, in which passes take act_cost() and transfers no time. */
typedef struct {
    int64_t n_ranks;
    int64_t **starts;  /* by rank and instruction: when the rank reaches it */
    int64_t *peaks;    /* by rank: the most forwards whose backward it has yet to finish */
    int64_t length;    /* until the last rank ends */
    int64_t most_work; /* of any rank */
} pipeline_timeline;

/* Fails if an instruction is malformed or comes before what it needs, if a send meets the wrong
 * receive or none, or if ranks wait for each other; the message then gives the cycle. */
MUSTER_BINDING int muster_program_verify(const muster_program *program, muster_error *err);

/* The same. On success the caller releases *out with timeline_clear(). */
int program_simulate(const muster_program *program, pipeline_timeline *out, muster_error *err);

void timeline_clear(pipeline_timeline *timeline);

/* The share of the run in which the busiest rank is idle. */
static inline double timeline_bubble(const pipeline_timeline *t)
{
    return t->length > 0 ? (double)(t->length - t->most_work) / (double)t->length : 0;
}

#endif
