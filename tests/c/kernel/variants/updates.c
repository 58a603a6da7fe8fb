/* Random updates against the specification: every rule, flag and pair of types. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/array.h"
#include "base/type.h"
#include "spec.h"
#include "trial.h"

enum {
    N_RULES = 5,
    MAX_SPANS = 3
};

typedef struct {
    guarded weights, state[2], grads, copy;
    spec_element *before;
    muster_span span;
} tensor;

static double sometimes(double value, double otherwise)
{
    return trial_below(3) ? otherwise : value;
}

static muster_group random_group(muster_rule rule)
{
    muster_group g = {.rule = rule, .flags = (uint32_t)trial_below(16)};
    g.step = trial_below(3) ? 1 + trial_below(3) : 1 + trial_below(100000);
    g.lr = trial_between(0.01, 0.1);
    g.weight_decay = sometimes(0, trial_between(0.01, 0.5));
    g.beta1 = sometimes(0, trial_between(0.1, 0.9));
    g.beta2 = trial_between(0.8, 0.999);
    g.eps = sometimes(0, trial_between(0, 0.1));
    g.momentum = sometimes(0, trial_between(0.1, 0.99));
    g.dampening = sometimes(0, trial_between(0, 1));
    g.lr_decay = sometimes(0, trial_between(0, 0.5));
    g.min_trust = sometimes(0.01, trial_between(0, 2));
    g.max_trust = sometimes(10, g.min_trust + trial_between(0.01, 2));
    return g;
}

static double random_value(double low, double high, bool with_faults)
{
    const double faults[] = {INFINITY, -INFINITY, NAN};
    int64_t pick = trial_below(30);
    if (with_faults && pick < 3)
        return faults[pick];
    return pick == 3 ? 0 : trial_between(low, high);
}

/* Values are all of order 1, and roots well above 0, so that one tolerance serves everywhere. */
static void fill(tensor *t, muster_rule rule, double grad_scale)
{
    const muster_span *s = &t->span;
    bool with_faults = trial_below(4) == 0;
    double weight_size = trial_below(20) ? 2 : 0;
    for (int64_t i = 0; i < s->n_elems; i++) {
        spec_element *e = &t->before[i];
        e->grad = spec_round(random_value(-1, 1, with_faults) / grad_scale, s->grad_type);
        spec_write(t->grads.start, s->grad_type, i, e->grad);
        e->weight = s->weights[i] = (float)random_value(-weight_size, weight_size, with_faults);
        double first = rule == MUSTER_ADAGRAD ? trial_between(0.1, 1) : random_value(-1, 1, false);
        e->state[0] = s->state[0][i] = (float)first;
        e->state[1] = s->state[1][i] = (float)trial_between(0.1, 1);
    }
}

static tensor tensor_create(const muster_group *groups, int64_t group, double grad_scale)
{
    int64_t n = trial_length();
    muster_span s = {.n_elems = n, .group = group, .grad_type = (muster_type)trial_below(3)};
    s.copy_type = trial_below(2) ? MUSTER_BF16 : MUSTER_FP16;
    tensor t = {.before = array_create(n, sizeof *t.before)};
    expect(t.before, "no memory");
    s.weights = (t.weights = guarded_create(n, MUSTER_FP32)).start;
    s.state[0] = (t.state[0] = guarded_create(n, MUSTER_FP32)).start;
    s.state[1] = (t.state[1] = guarded_create(n, MUSTER_FP32)).start;
    s.grads = (t.grads = guarded_create(n, s.grad_type)).start;
    t.copy = guarded_create(n, s.copy_type);
    void *copies[] = {NULL, t.copy.start, t.grads.start};
    s.copy = copies[trial_below(s.grad_type == MUSTER_FP32 ? 2 : 3)];
    t.span = s;
    fill(&t, groups[group].rule, grad_scale);
    return t;
}

static void tensor_close(tensor *t)
{
    guarded_close(t->weights);
    guarded_close(t->state[0]);
    guarded_close(t->state[1]);
    guarded_close(t->grads);
    guarded_close(t->copy);
    free(t->before);
}

static void compare(const char *what, double got, double wanted, const muster_group *g, int64_t i)
{
    trial_record(got);
    expect(isfinite(wanted) ? fabs(got - wanted) <= 2e-6 * (1 + fabs(wanted))
                            : trial_same(got, wanted),
           "rule %d, flags %u: %s[%" PRId64 "] is %.9g, not %.9g", g->rule, g->flags, what, i, got,
           wanted);
}

static void check_tensor(tensor *t, const muster_group *g, double grad_scale)
{
    const muster_span *s = &t->span;
    spec_update(t->before, s->n_elems, g, grad_scale);
    for (int64_t i = 0; i < s->n_elems; i++) {
        const spec_element *e = &t->before[i];
        if (!e->either_sign)
            compare("weights", s->weights[i], e->weight, g, i);
        compare("state[0]", s->state[0][i], e->state[0], g, i);
        compare("state[1]", s->state[1][i], e->state[1], g, i);
        expect(!s->copy || trial_same(spec_read(s->copy, s->copy_type, i),
                                      spec_round(s->weights[i], s->copy_type)),
               "rule %d: copy[%" PRId64 "] is not the weight as %s", g->rule, i,
               type_name(s->copy_type));
        expect(s->copy == s->grads || trial_same(spec_read(s->grads, s->grad_type, i), e->grad),
               "rule %d: grads[%" PRId64 "] changed", g->rule, i);
    }
}

static void check_one_call(void)
{
    muster_group groups[N_RULES];
    for (int rule = 0; rule < N_RULES; rule++)
        groups[rule] = random_group((muster_rule)rule);
    double grad_scale = sometimes(1, trial_between(0.001, 2));
    int64_t n_spans = trial_below(MAX_SPANS + 1);
    tensor tensors[MAX_SPANS];
    muster_span spans[MAX_SPANS] = {{0}};
    for (int64_t i = 0; i < n_spans; i++) {
        tensors[i] = tensor_create(groups, trial_below(N_RULES), grad_scale);
        spans[i] = tensors[i].span;
    }
    expect_success(muster_optimizer_step(spans, n_spans, groups, N_RULES, grad_scale, &err));
    for (int64_t i = 0; i < n_spans; i++) {
        check_tensor(&tensors[i], &groups[spans[i].group], grad_scale);
        tensor_close(&tensors[i]);
    }
}

/* An element's result does not depend on where its span starts or ends. */
static void check_any_cut(muster_rule rule)
{
    enum {
        N = 150
    };
    struct {
        float weights[N], state[2][N];
        uint16_t halves[N];
    } whole, cut;
    for (int i = 0; i < N; i++) {
        whole.weights[i] = (float)trial_between(-1, 1);
        whole.state[0][i] = (float)trial_between(0, 1);
        whole.state[1][i] = (float)trial_between(0, 1);
        spec_write(whole.halves, MUSTER_BF16, i, trial_between(-1, 1));
    }
    cut = whole;
    int64_t at = trial_below(N);
    const muster_span spans[] = {
        {N,
         whole.weights,
         {whole.state[0], whole.state[1]},
         whole.halves,
         whole.halves,
         MUSTER_BF16,
         MUSTER_BF16,
         0},
        {at,
         cut.weights,
         {cut.state[0], cut.state[1]},
         cut.halves,
         cut.halves,
         MUSTER_BF16,
         MUSTER_BF16,
         0},
        {N - at,
         cut.weights + at,
         {cut.state[0] + at, cut.state[1] + at},
         cut.halves + at,
         cut.halves + at,
         MUSTER_BF16,
         MUSTER_BF16,
         0},
    };
    muster_group group = random_group(rule);
    expect_success(muster_optimizer_step(spans, 3, &group, 1, 0.3, &err));
    expect(!memcmp((const char *)&whole, (const char *)&cut, sizeof whole),
           "rule %d, cut at %" PRId64, rule, at);
}

/* With no gradient, moments never turn subnormal, and Lion still moves by the sign of its own. */
static void check_idle_moments(muster_rule rule)
{
    float weight = 0;
    float first = -1e-30F;
    float second = 1e-30F;
    const float grad = 0;
    muster_span span = {
        .n_elems = 1, .weights = &weight, .state = {&first, &second}, .grads = &grad};
    muster_group group = {.rule = rule,
                          .step = 2,
                          .lr = 1,
                          .beta1 = 0.9,
                          .beta2 = 0.9,
                          .eps = 1e-8,
                          .momentum = 0.9,
                          .max_trust = 1};
    for (int i = 0; i < 300; i++) {
        expect_success(muster_optimizer_step(&span, 1, &group, 1, 1, &err));
        expect(fpclassify(first) != FP_SUBNORMAL && fpclassify(second) != FP_SUBNORMAL,
               "rule %d left %a and %a", rule, first, second);
    }
    expect(rule == MUSTER_LION ? weight == 300 : first == 0, "rule %d: weight %a, moment %a", rule,
           weight, first);
}

void check_updates(void)
{
    for (int i = 0; i < 800; i++)
        check_one_call();
    for (int rule = 0; rule < N_RULES; rule++) {
        /* LAMB's spans are whole tensors, and Adagrad's sum never decays. */
        for (int i = 0; i < 20 && rule != MUSTER_LAMB; i++)
            check_any_cut((muster_rule)rule);
        if (rule != MUSTER_ADAGRAD)
            check_idle_moments((muster_rule)rule);
    }
}
