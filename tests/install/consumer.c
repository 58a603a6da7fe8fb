/* A user's program: one step of SGD through the installed header and library. */
#include <stdio.h>

#include <muster.h>

int main(void)
{
    float weights[] = {1, 2};
    const float grads[] = {0.5F, 1};
    muster_group group = {.rule = MUSTER_SGD, .step = 1, .lr = 0.5};
    muster_span span = {.n_elems = 2, .weights = weights, .grads = grads, .grad_type = MUSTER_FP32};
    muster_error err;
    if (muster_optimizer_step(&span, 1, &group, 1, 1.0, &err)) {
        fprintf(stderr, "%s\n", err.message);
        return 1;
    }
    printf("%s %g %g\n", muster_version_get(), weights[0], weights[1]);
    return 0;
}
