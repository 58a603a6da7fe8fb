/* What the kernels should compute, one element at a time and in double precision. It shares no
 * code with them. */
#ifndef MUSTER_TESTS_SPEC_H
#define MUSTER_TESTS_SPEC_H

#include <stdbool.h>

#include "muster.h"

double spec_read(const void *array, muster_type type, int64_t i);
void spec_write(void *array, muster_type type, int64_t i, double value);

/* The nearest value of the type, and of two equally near the even one. */
double spec_round(double value, muster_type type);

typedef struct {
    double weight, state[2], grad;
    bool either_sign; /* set where rounding may decide the sign that Lion takes */
} spec_element;

/* Updates one whole tensor. */
void spec_update(spec_element *elements, int64_t n_elems, const muster_group *group,
                 double grad_scale);

#endif
