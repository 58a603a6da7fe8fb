/* Checks of the kernels' arguments. Each returns 0, or -1 with the first fault in *err. */
#ifndef MUSTER_KERNEL_VALIDATE_H
#define MUSTER_KERNEL_VALIDATE_H

#include "muster.h"

/* The groups, the spans with the arrays that their rules need, and the scale. grad_scale is NULL
 * for a pass that reads no gradients. Arrays of different spans are not compared for overlap. */
int validate_update(const muster_span *spans, int64_t n_spans, const muster_group *groups,
                    int64_t n_groups, const double *grad_scale, muster_error *err);

/* Only the spans' lengths and gradients. */
int validate_gradients(const muster_span *spans, int64_t n_spans, muster_error *err);

int validate_cast(const void *from, muster_type from_type, const void *to, muster_type to_type,
                  int64_t n_elems, muster_error *err);

#endif
