/* What the kernels offer beyond muster.h. Each returns 0, or -1 with nothing written. */
#ifndef MUSTER_KERNEL_KERNEL_H
#define MUSTER_KERNEL_KERNEL_H

#include "base/export.h"
#include "muster.h"

/* LAMB in two passes, for tensors that are split among ranks. Every span's rule must be LAMB.
 *
 * The first updates the moments. For span i it sets sums[2i] to the sum of the squared weights
 * and sums[2i + 1] to that of the squared updates. */
MUSTER_BINDING int muster_lamb_measure(const muster_span *spans, int64_t n_spans,
                                       const muster_group *groups, int64_t n_groups,
                                       double grad_scale, double *sums, muster_error *err);

/* The second takes the same sums, now over each span's whole tensor, and writes the weights and
 * their copy. It does not read the gradients. */
MUSTER_BINDING int muster_lamb_apply(const muster_span *spans, int64_t n_spans,
                                     const muster_group *groups, int64_t n_groups,
                                     const double *sums, muster_error *err);

/* Converts between any two types, rounding to nearest even. `to` may be `from` itself when the
 * types are of one size; otherwise they do not overlap. */
MUSTER_BINDING int muster_array_cast(const void *from, muster_type from_type, void *to,
                                     muster_type to_type, int64_t n_elems, muster_error *err);

#endif
