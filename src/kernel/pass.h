/* A pass is one loop over a span, and the constants that it works with. */
#ifndef MUSTER_KERNEL_PASS_H
#define MUSTER_KERNEL_PASS_H

#include <stdbool.h>

#include "muster.h"

typedef enum {
    LOOP_NONE, /* leaves the span alone */
    LOOP_ADAM,
    LOOP_ADAGRAD,
    LOOP_LION,
    LOOP_SGD,
    LOOP_SGD_MOMENTUM,
    LOOP_LAMB_MEASURE,
    LOOP_LAMB_APPLY,
    LOOP_NORM,
    LOOP_CAST, /* from grads to copy, which here may be fp32 too */
    N_LOOPS,
} loop_id;

/* A running average: new = keep * old + gain * sample. */
typedef struct {
    float keep, gain;
} average;

/* The constants are worked out in double precision and rounded once. */
typedef struct {
    loop_id loop;
    float grad_scale; /* negative to maximize */
    bool adds_decay;  /* whether decay * weight joins the gradient (for LAMB, the update) */
    float decay;
    float weight_keep; /* decoupled decay: what is left of a weight */
    float rate;        /* the learning rate, with every correction that applies */
    average first, second;
    float root_scale; /* Adam's bias correction of sqrt(second moment) */
    float eps;
    bool first_step, nesterov; /* SGD */
} pass;

/* The loop, and the whole pass, that update a span of a valid group: for LAMB, the first of two. */
loop_id loop_for_update(const muster_group *group);
pass pass_for_update(const muster_group *group, double grad_scale);

/* LAMB's second, given a tensor's sums of squared weights and squared updates. */
pass pass_for_lamb_apply(const muster_group *group, const double sums[2]);

/* Which of a span's arrays a loop reads or writes. */
typedef struct {
    bool weights, grads, copy;
    int n_states;
} loop_needs;

loop_needs loop_needs_get(loop_id loop);

#endif
