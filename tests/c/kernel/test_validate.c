/* Bad arguments get a clear error, and nothing is written. */
#include <math.h>

#include "check.h"
#include "kernel/kernel.h"

enum {
    N = 20
};

/* A valid call. Tests spoil its second span or group, after the first could have been updated. */
static struct {
    float weights[2][N], first[2][N], second[2][N], grads[2][N];
    uint16_t copy[2][N];
} memory;
static muster_span spans[2];
static muster_group groups[2];
static muster_error err;

static void start_over(muster_rule rule)
{
    memset(&memory, 0x3C, sizeof memory);
    for (int i = 0; i < 2; i++) {
        spans[i] = (muster_span){
            .n_elems = N,
            .weights = memory.weights[i],
            .state = {memory.first[i], memory.second[i]},
            .grads = memory.grads[i],
            .copy = memory.copy[i],
            .copy_type = MUSTER_BF16,
            .group = i,
        };
        groups[i] =
            (muster_group){.rule = rule, .step = 1, .lr = 1, .momentum = 0.9, .max_trust = 1};
    }
}

static void assert_refused(int status, const char *message)
{
    assert_int_equal(status, -1);
    assert_contains(err.message, message);
    for (size_t i = 0; i < sizeof memory; i++)
        assert_int_equal(((unsigned char *)&memory)[i], 0x3C);
}

#define STEP_REFUSES(rule, change, message)                                                        \
    do {                                                                                           \
        start_over(rule);                                                                          \
        (change);                                                                                  \
        assert_int_equal(muster_optimizer_step(spans, 2, groups, 2, 1, NULL), -1);                 \
        assert_refused(muster_optimizer_step(spans, 2, groups, 2, 1, &err), message);              \
    } while (0)

TEST(bad_groups)
{
    muster_group *g = &groups[1];
    STEP_REFUSES(MUSTER_ADAM, g->rule = (muster_rule)5, "groups[1]: rule is 5");
    STEP_REFUSES(MUSTER_ADAM, g->flags = 16, "flags is 0x10");
    STEP_REFUSES(MUSTER_ADAM, g->step = 0, "step is 0; updates count from 1");
    STEP_REFUSES(MUSTER_ADAM, g->lr = NAN, "lr is nan");
    STEP_REFUSES(MUSTER_ADAM, g->lr = 1e39, "finite in fp32");
    STEP_REFUSES(MUSTER_ADAM, g->weight_decay = -1, "weight_decay is -1");
    STEP_REFUSES(MUSTER_ADAM, g->beta1 = 1, "beta1 is 1; use a number of 0 or more, and below 1");
    STEP_REFUSES(MUSTER_LION, g->beta2 = 1.5, "beta2 is 1.5");
    STEP_REFUSES(MUSTER_ADAGRAD, g->eps = -1, "eps is -1");
    STEP_REFUSES(MUSTER_ADAGRAD, g->lr_decay = INFINITY, "lr_decay is inf");
    STEP_REFUSES(MUSTER_SGD, g->momentum = -0.5, "momentum is -0.5");
    STEP_REFUSES(MUSTER_SGD, g->dampening = 2, "dampening is 2");
    STEP_REFUSES(MUSTER_LAMB, g->min_trust = 2, "max_trust is 1; use min_trust or more");
    STEP_REFUSES(MUSTER_LAMB, g->max_trust = 0, "max_trust is 0");
}

TEST(bad_spans)
{
    muster_span *s = &spans[1];
    STEP_REFUSES(MUSTER_ADAM, s->n_elems = -1, "spans[1]: n_elems is -1");
    STEP_REFUSES(MUSTER_ADAM, s->n_elems = INT64_MAX, "at most 2^40");
    STEP_REFUSES(MUSTER_ADAM, s->group = 2, "group is 2");
    STEP_REFUSES(MUSTER_ADAM, s->group = -1, "group is -1");
    STEP_REFUSES(MUSTER_ADAM, s->weights = NULL, "weights is NULL");
    STEP_REFUSES(MUSTER_ADAM, s->state[1] = NULL, "state[1] is NULL");
    STEP_REFUSES(MUSTER_SGD, s->state[0] = NULL, "state[0] is NULL");
    STEP_REFUSES(MUSTER_ADAM, s->grads = NULL, "grads is NULL");
    STEP_REFUSES(MUSTER_ADAM, s->grads = (char *)memory.grads + 2, "align fp32 to 4 bytes");
    STEP_REFUSES(MUSTER_ADAM, s->grad_type = (muster_type)3, "the type of grads is 3");
    STEP_REFUSES(MUSTER_ADAM, s->copy_type = MUSTER_FP32, "copy_type is fp32");
    STEP_REFUSES(MUSTER_ADAM, s->state[1] = s->state[0] + N - 1, "state[1] overlaps state[0]");
    STEP_REFUSES(MUSTER_ADAM, s->grads = s->weights - 1, "grads overlaps weights");
    STEP_REFUSES(MUSTER_ADAM, s->copy = memory.grads[1], "copy overlaps grads");
}

TEST(bad_calls)
{
    start_over(MUSTER_ADAM);
    assert_refused(muster_optimizer_step(spans, -1, groups, 2, 1, &err), "n_spans is -1");
    assert_refused(muster_optimizer_step(spans, 2, NULL, 2, 1, &err), "groups is NULL");
    assert_refused(muster_optimizer_step(spans, 2, groups, 2, NAN, &err), "grad_scale is nan");
    double sums[4] = {1, 1, 1, -1};
    assert_refused(muster_lamb_measure(spans, 2, groups, 2, 1, sums, &err), "not LAMB");
    start_over(MUSTER_LAMB);
    assert_refused(muster_lamb_measure(spans, 2, groups, 2, 1, NULL, &err), "sums is NULL");
    assert_refused(muster_lamb_apply(spans, 2, groups, 2, sums, &err), "sums[3] is -1");
    assert_refused(muster_gradient_measure(spans, 2, NULL, &err), "out is NULL");
    spans[1].grads = NULL;
    assert_refused(muster_gradient_measure(spans, 2, sums, &err), "spans[1]: grads is NULL");
    float *floats = memory.weights[0];
    assert_refused(muster_array_cast(floats, MUSTER_FP32, floats, MUSTER_BF16, N, &err),
                   "the destination overlaps the source");
    assert_refused(muster_array_cast(floats, MUSTER_FP32, NULL, MUSTER_BF16, N, &err),
                   "the destination is NULL");
}

TEST(what_is_not_needed_may_be_missing)
{
    start_over(MUSTER_SGD);
    spans[0] = (muster_span){0};
    spans[1].state[0] = spans[1].state[1] = NULL;
    groups[1].momentum = 0;
    groups[1].beta1 = groups[1].eps = NAN;
    assert_int_equal(muster_optimizer_step(spans, 2, groups, 2, 1, &err), 0);
    assert_true(memory.weights[1][N - 1] == 0);
    assert_int_equal(muster_optimizer_step(NULL, 0, NULL, 0, 1, &err), 0);
    assert_int_equal(muster_array_cast(NULL, MUSTER_FP32, NULL, MUSTER_FP16, 0, &err), 0);
    double sum = 1;
    assert_int_equal(muster_gradient_measure(NULL, 0, &sum, &err), 0);
    assert_true(sum == 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_groups),
        cmocka_unit_test(bad_spans),
        cmocka_unit_test(bad_calls),
        cmocka_unit_test(what_is_not_needed_may_be_missing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
