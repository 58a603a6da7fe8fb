#include "kernel/validate.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdbool.h>

#include "base/array.h"
#include "base/error.h"
#include "base/number.h"
#include "base/type.h"
#include "kernel/pass.h"

/* In one call. It is 4 TiB of weights: more is a count gone wrong. */
#define MAX_ELEMS (INT64_C(1) << 40)

enum {
    ALL_FLAGS =
        MUSTER_DECOUPLED_DECAY | MUSTER_NO_BIAS_CORRECTION | MUSTER_NESTEROV | MUSTER_MAXIMIZE
};

/* Puts the place in front of the message that is already there. */
static int fail_at(muster_error *err, const char *list, int64_t index)
{
    return FAIL(err, "%s[%" PRId64 "]: %s", list, index, err ? err->message : "");
}

static int check_list(const char *name, const void *items, int64_t n, muster_error *err)
{
    if (n < 0)
        return FAIL(err, "n_%s is %" PRId64 "; use 0 or more", name, n);
    if (n > 0 && !items)
        return FAIL(err, "%s is NULL, but n_%s is %" PRId64, name, name, n);
    return 0;
}

typedef struct {
    double low, high;
    const char *advice;
} range;

static int check_fields(const muster_group *g, muster_error *err)
{
    const range amount = {0, FLT_MAX, "a number of 0 or more that is finite in fp32"};
    const range fraction = {0, 1, "a number from 0 to 1"};
    const range below_one = {0, 1 - DBL_EPSILON / 2, "a number of 0 or more, and below 1"};
    const range trust = {fmax(g->min_trust, DBL_MIN), INFINITY, "min_trust or more, and above 0"};
    bool lion = g->rule == MUSTER_LION;
    bool lamb = g->rule == MUSTER_LAMB;
    bool two_moments = lamb || g->rule == MUSTER_ADAM;
    const struct {
        const char *name;
        double value;
        range range;
        bool applies;
    } fields[] = {
        {"lr", g->lr, amount, true},
        {"weight_decay", g->weight_decay, amount, true},
        {"beta1", g->beta1, lion ? fraction : below_one, lion || two_moments},
        {"beta2", g->beta2, lion ? fraction : below_one, lion || two_moments},
        {"eps", g->eps, amount, two_moments || g->rule == MUSTER_ADAGRAD},
        {"momentum", g->momentum, amount, g->rule == MUSTER_SGD},
        {"dampening", g->dampening, fraction, g->rule == MUSTER_SGD},
        {"lr_decay", g->lr_decay, amount, g->rule == MUSTER_ADAGRAD},
        {"min_trust", g->min_trust, amount, lamb},
        {"max_trust", g->max_trust, trust, lamb},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(fields); i++) {
        double value = fields[i].value;
        if (fields[i].applies && !(value >= fields[i].range.low && value <= fields[i].range.high))
            return FAIL(err, "%s is %s; use %s", fields[i].name, number_show(value).digits,
                        fields[i].range.advice);
    }
    return 0;
}

static int check_group(const muster_group *g, muster_error *err)
{
    if (loop_for_update(g) == LOOP_NONE)
        return FAIL(err, "rule is %d; use a muster_rule", (int)g->rule);
    if (g->flags & ~(uint32_t)ALL_FLAGS)
        return FAIL(err, "flags is 0x%" PRIx32 "; use only the bits of 0x%x", g->flags, ALL_FLAGS);
    if (g->step < 1)
        return FAIL(err, "step is %" PRId64 "; updates count from 1", g->step);
    return check_fields(g, err);
}

/* Adds a length to the call's total. */
static int check_length(int64_t n_elems, int64_t *total, muster_error *err)
{
    if (n_elems < 0 || n_elems > MAX_ELEMS - *total)
        return FAIL(err, "n_elems is %" PRId64 "; use 0 or more, and at most 2^40 in one call",
                    n_elems);
    *total += n_elems;
    return 0;
}

typedef struct {
    const char *name;
    const void *start;
    muster_type type;
} array;

static int check_array(array a, int64_t n_elems, muster_error *err)
{
    if (a.type != MUSTER_FP32 && a.type != MUSTER_BF16 && a.type != MUSTER_FP16)
        return FAIL(err, "the type of %s is %d; use a muster_type", a.name, (int)a.type);
    if (n_elems == 0)
        return 0;
    if (!a.start)
        return FAIL(err, "%s is NULL; it needs %" PRId64 " elements", a.name, n_elems);
    if ((uintptr_t)a.start % (uintptr_t)type_bytes(a.type))
        return FAIL(err, "%s is at %p; align %s to %" PRId64 " bytes", a.name, a.start,
                    type_name(a.type), type_bytes(a.type));
    return 0;
}

static int check_apart(array a, array b, int64_t n_elems, muster_error *err)
{
    uintptr_t a_start = (uintptr_t)a.start;
    uintptr_t b_start = (uintptr_t)b.start;
    if (b_start - a_start < (uintptr_t)(n_elems * type_bytes(a.type)) ||
        a_start - b_start < (uintptr_t)(n_elems * type_bytes(b.type)))
        return FAIL(err, "%s overlaps %s; give each its own memory", b.name, a.name);
    return 0;
}

/* Whether `to` may be written while `from` is read. */
static int check_output(array from, array to, int64_t n_elems, muster_error *err)
{
    bool in_place = from.start == to.start && type_bytes(from.type) == type_bytes(to.type);
    return in_place ? 0 : check_apart(from, to, n_elems, err);
}

static int check_arrays(const muster_span *s, int n_states, bool with_grads, muster_error *err)
{
    if (s->copy && s->copy_type == MUSTER_FP32)
        return FAIL(err, "copy_type is fp32; use bf16 or fp16");
    array grads = {"grads", s->grads, s->grad_type};
    array copy = {"copy", s->copy, s->copy_type};
    array all[5] = {
        {"weights", s->weights, MUSTER_FP32},
        {"state[0]", s->state[0], MUSTER_FP32},
        {"state[1]", s->state[1], MUSTER_FP32},
    };
    int n_fp32 = 1 + n_states;
    int n = n_fp32;
    if (with_grads)
        all[n++] = grads;
    if (s->copy)
        all[n++] = copy;
    for (int i = 0; i < n; i++) {
        if (check_array(all[i], s->n_elems, err))
            return -1;
        for (int j = 0; j < i && j < n_fp32; j++) {
            if (check_apart(all[j], all[i], s->n_elems, err))
                return -1;
        }
    }
    return with_grads && s->copy ? check_output(grads, copy, s->n_elems, err) : 0;
}

static int check_span(const muster_span *s, const muster_group *groups, int64_t n_groups,
                      bool with_grads, muster_error *err)
{
    if (s->group < 0 || s->group >= n_groups)
        return FAIL(err, "group is %" PRId64 "; use an index below n_groups, which is %" PRId64,
                    s->group, n_groups);
    int n_states = loop_needs_get(loop_for_update(&groups[s->group])).n_states;
    return check_arrays(s, n_states, with_grads, err);
}

int validate_update(const muster_span *spans, int64_t n_spans, const muster_group *groups,
                    int64_t n_groups, const double *grad_scale, muster_error *err)
{
    if (check_list("spans", spans, n_spans, err) || check_list("groups", groups, n_groups, err))
        return -1;
    if (grad_scale && !(fabs(*grad_scale) <= FLT_MAX))
        return FAIL(err, "grad_scale is %s; use a number that is finite in fp32",
                    number_show(*grad_scale).digits);
    for (int64_t i = 0; i < n_groups; i++) {
        if (check_group(&groups[i], err))
            return fail_at(err, "groups", i);
    }
    int64_t total = 0;
    for (int64_t i = 0; i < n_spans; i++) {
        if (check_length(spans[i].n_elems, &total, err) ||
            check_span(&spans[i], groups, n_groups, grad_scale != NULL, err))
            return fail_at(err, "spans", i);
    }
    return 0;
}

int validate_gradients(const muster_span *spans, int64_t n_spans, muster_error *err)
{
    if (check_list("spans", spans, n_spans, err))
        return -1;
    int64_t total = 0;
    for (int64_t i = 0; i < n_spans; i++) {
        array grads = {"grads", spans[i].grads, spans[i].grad_type};
        if (check_length(spans[i].n_elems, &total, err) ||
            check_array(grads, spans[i].n_elems, err))
            return fail_at(err, "spans", i);
    }
    return 0;
}

int validate_cast(const void *from, muster_type from_type, const void *to, muster_type to_type,
                  int64_t n_elems, muster_error *err)
{
    array source = {"the source", from, from_type};
    array target = {"the destination", to, to_type};
    int64_t total = 0;
    if (check_length(n_elems, &total, err) || check_array(source, n_elems, err) ||
        check_array(target, n_elems, err))
        return -1;
    return check_output(source, target, n_elems, err);
}
