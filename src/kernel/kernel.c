/* The entry points: each validates, then sweeps. */
#include "kernel/kernel.h"

#include <inttypes.h>
#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"
#include "base/number.h"
#include "kernel/sweep.h"
#include "kernel/validate.h"

typedef struct {
    const muster_span *spans;
    const muster_group *groups;
    double grad_scale;
    const double *lamb_sums;
} update;

static pass choose_update(const void *context, int64_t span)
{
    const update *u = context;
    return pass_for_update(&u->groups[u->spans[span].group], u->grad_scale);
}

static pass choose_lamb_apply(const void *context, int64_t span)
{
    const update *u = context;
    const muster_group *group = &u->groups[u->spans[span].group];
    if (group->rule != MUSTER_LAMB)
        return (pass){.loop = LOOP_NONE};
    return pass_for_lamb_apply(group, &u->lamb_sums[2 * span]);
}

static pass choose_same(const void *context, int64_t span)
{
    (void)span;
    return *(const pass *)context;
}

static bool any_lamb(const muster_group *groups, int64_t n_groups)
{
    for (int64_t i = 0; i < n_groups; i++) {
        if (groups[i].rule == MUSTER_LAMB)
            return true;
    }
    return false;
}

int muster_optimizer_step(const muster_span *spans, int64_t n_spans, const muster_group *groups,
                          int64_t n_groups, double grad_scale, muster_error *err)
{
    sweep s;
    if (validate_update(spans, n_spans, groups, n_groups, &grad_scale, err) ||
        sweep_open(&s, spans, n_spans, err))
        return -1;
    update u = {.spans = spans, .groups = groups, .grad_scale = grad_scale, .lamb_sums = s.sums};
    sweep_run(&s, choose_update, &u);
    if (any_lamb(groups, n_groups))
        sweep_run(&s, choose_lamb_apply, &u);
    sweep_close(&s);
    return 0;
}

static int check_lamb(const muster_span *spans, int64_t n_spans, const muster_group *groups,
                      const double *sums, muster_error *err)
{
    if (n_spans > 0 && !sums)
        return FAIL(err, "sums is NULL; it needs two numbers for each span");
    for (int64_t i = 0; i < n_spans; i++) {
        if (groups[spans[i].group].rule != MUSTER_LAMB)
            return FAIL(err, "spans[%" PRId64 "]: its rule is not LAMB; use muster_optimizer_step",
                        i);
    }
    return 0;
}

int muster_lamb_measure(const muster_span *spans, int64_t n_spans, const muster_group *groups,
                        int64_t n_groups, double grad_scale, double *sums, muster_error *err)
{
    sweep s;
    if (validate_update(spans, n_spans, groups, n_groups, &grad_scale, err) ||
        check_lamb(spans, n_spans, groups, sums, err) || sweep_open(&s, spans, n_spans, err))
        return -1;
    update u = {.spans = spans, .groups = groups, .grad_scale = grad_scale};
    sweep_run(&s, choose_update, &u);
    for (int64_t i = 0; i < 2 * n_spans; i++)
        sums[i] = s.sums[i];
    sweep_close(&s);
    return 0;
}

int muster_lamb_apply(const muster_span *spans, int64_t n_spans, const muster_group *groups,
                      int64_t n_groups, const double *sums, muster_error *err)
{
    if (validate_update(spans, n_spans, groups, n_groups, NULL, err) ||
        check_lamb(spans, n_spans, groups, sums, err))
        return -1;
    for (int64_t i = 0; i < 2 * n_spans; i++) {
        if (sums[i] < 0)
            return FAIL(err, "sums[%" PRId64 "] is %s; a sum of squares is 0 or more", i,
                        number_show(sums[i]).digits);
    }
    sweep s;
    if (sweep_open(&s, spans, n_spans, err))
        return -1;
    update u = {.spans = spans, .groups = groups, .lamb_sums = sums};
    sweep_run(&s, choose_lamb_apply, &u);
    sweep_close(&s);
    return 0;
}

int muster_gradient_measure(const muster_span *spans, int64_t n_spans, double *out,
                            muster_error *err)
{
    if (!out)
        return FAIL(err, "out is NULL; it needs room for the sum");
    sweep s;
    if (validate_gradients(spans, n_spans, err) || sweep_open(&s, spans, n_spans, err))
        return -1;
    sweep_run(&s, choose_same, &(pass){.loop = LOOP_NORM});
    *out = 0;
    for (int64_t i = 0; i < n_spans; i++)
        *out += s.sums[2 * i];
    sweep_close(&s);
    return 0;
}

int muster_array_cast(const void *from, muster_type from_type, void *to, muster_type to_type,
                      int64_t n_elems, muster_error *err)
{
    muster_span span = {
        .n_elems = n_elems,
        .grads = from,
        .grad_type = from_type,
        .copy = to,
        .copy_type = to_type,
    };
    sweep s;
    if (validate_cast(from, from_type, to, to_type, n_elems, err) || sweep_open(&s, &span, 1, err))
        return -1;
    sweep_run(&s, choose_same, &(pass){.loop = LOOP_CAST});
    sweep_close(&s);
    return 0;
}
