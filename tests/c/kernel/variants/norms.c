/* The squared norm is accurate over the whole range of each type, and finite only if all is. */
#include <inttypes.h>
#include <math.h>

#include "base/type.h"
#include "spec.h"
#include "trial.h"

static double measure(const muster_span *span)
{
    double sum;
    expect_success(muster_gradient_measure(span, 1, &sum, &err));
    trial_record(sum);
    return sum;
}

static void check_norm(muster_type type, int exponent)
{
    int64_t n = trial_length();
    guarded grads = guarded_create(n, type);
    double wanted = 0;
    for (int64_t i = 0; i < n; i++) {
        double g = spec_round(ldexp(trial_between(-1.99, 1.99), exponent), type);
        spec_write(grads.start, type, i, g);
        wanted += g * g;
    }
    muster_span span = {.n_elems = n, .grads = grads.start, .grad_type = type};
    double got = measure(&span);
    expect(fabs(got - wanted) <= wanted * (type == MUSTER_FP32 ? 1e-10 : 5e-7),
           "%" PRId64 " of %s near 2^%d: %a, not %a", n, type_name(type), exponent, got, wanted);
    const double faults[] = {INFINITY, -INFINITY, NAN};
    if (n > 0) {
        int64_t place = trial_below(n);
        spec_write(grads.start, type, place, faults[trial_below(3)]);
        expect(!isfinite(measure(&span)), "a fault in %" PRId64 " of %s", n, type_name(type));
    }
    guarded_close(grads);
}

void check_norms(void)
{
    for (int exponent = -150; exponent <= 127; exponent++) {
        check_norm(MUSTER_FP32, exponent);
        check_norm(MUSTER_BF16, exponent);
    }
    for (int i = 0; i < 200; i++)
        check_norm(MUSTER_FP16, 15 - i % 42);
}
