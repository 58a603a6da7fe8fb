#include "kernel/pass.h"

#include <math.h>

loop_needs loop_needs_get(loop_id loop)
{
    static const loop_needs needs[N_LOOPS] = {
        [LOOP_ADAM] = {.weights = true, .grads = true, .copy = true, .n_states = 2},
        [LOOP_ADAGRAD] = {.weights = true, .grads = true, .copy = true, .n_states = 1},
        [LOOP_LION] = {.weights = true, .grads = true, .copy = true, .n_states = 1},
        [LOOP_SGD] = {.weights = true, .grads = true, .copy = true},
        [LOOP_SGD_MOMENTUM] = {.weights = true, .grads = true, .copy = true, .n_states = 1},
        [LOOP_LAMB_MEASURE] = {.weights = true, .grads = true, .n_states = 2},
        [LOOP_LAMB_APPLY] = {.weights = true, .copy = true, .n_states = 2},
        [LOOP_NORM] = {.grads = true},
        [LOOP_CAST] = {.grads = true, .copy = true},
    };
    return needs[loop];
}

loop_id loop_for_update(const muster_group *group)
{
    switch (group->rule) {
    case MUSTER_ADAM:
        return LOOP_ADAM;
    case MUSTER_ADAGRAD:
        return LOOP_ADAGRAD;
    case MUSTER_LION:
        return LOOP_LION;
    case MUSTER_LAMB:
        return LOOP_LAMB_MEASURE;
    case MUSTER_SGD:
        return group->momentum == 0 ? LOOP_SGD : LOOP_SGD_MOMENTUM;
    }
    return LOOP_NONE;
}

static average average_with(double beta)
{
    return (average){.keep = (float)beta, .gain = (float)(1 - beta)};
}

static double bias_correction(const muster_group *group, double beta)
{
    return group->flags & MUSTER_NO_BIAS_CORRECTION ? 1 : 1 - pow(beta, (double)group->step);
}

static bool decay_is_decoupled(const muster_group *group)
{
    return group->rule == MUSTER_LION ||
           (group->rule == MUSTER_ADAM && (group->flags & MUSTER_DECOUPLED_DECAY));
}

pass pass_for_update(const muster_group *group, double grad_scale)
{
    bool decoupled = decay_is_decoupled(group);
    pass p = {
        .loop = loop_for_update(group),
        .grad_scale = (float)(group->flags & MUSTER_MAXIMIZE ? -grad_scale : grad_scale),
        .adds_decay = !decoupled && group->weight_decay != 0,
        .decay = (float)group->weight_decay,
        .weight_keep = decoupled ? (float)(1 - group->lr * group->weight_decay) : 1,
        .rate = (float)group->lr,
        .first = average_with(group->beta1),
        .second = average_with(group->beta2),
        .eps = (float)group->eps,
    };
    if (group->rule == MUSTER_ADAM) {
        p.rate = (float)(group->lr / bias_correction(group, group->beta1));
        p.root_scale = (float)(1 / sqrt(bias_correction(group, group->beta2)));
    } else if (group->rule == MUSTER_ADAGRAD) {
        p.rate = (float)(group->lr / (1 + (double)(group->step - 1) * group->lr_decay));
    } else if (group->rule == MUSTER_SGD) {
        p.first = (average){.keep = (float)group->momentum, .gain = (float)(1 - group->dampening)};
        p.first_step = group->step == 1;
        p.nesterov = group->flags & MUSTER_NESTEROV;
    }
    return p;
}

static double trust_ratio(const muster_group *group, const double sums[2])
{
    if (sums[0] == 0 || sums[1] == 0)
        return 1;
    double ratio = sqrt(sums[0] / sums[1]);
    if (ratio < group->min_trust)
        return group->min_trust;
    return ratio > group->max_trust ? group->max_trust : ratio;
}

pass pass_for_lamb_apply(const muster_group *group, const double sums[2])
{
    double correction =
        sqrt(bias_correction(group, group->beta2)) / bias_correction(group, group->beta1);
    pass p = pass_for_update(group, 1);
    p.loop = LOOP_LAMB_APPLY;
    p.rate = (float)(group->lr * correction * trust_ratio(group, sums));
    return p;
}
