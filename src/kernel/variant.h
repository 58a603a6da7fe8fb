/* A variant is the loops as built for one instruction set. All variants give the same bits. */
#ifndef MUSTER_KERNEL_VARIANT_H
#define MUSTER_KERNEL_VARIANT_H

#include "kernel/pass.h"
#include "muster.h"

/* Loops go by lines: a cache line of fp32 values, and a whole number of vectors of any width. */
enum {
    LINE_ELEMS = 16
};

/* Runs over a span of whole lines, whose arrays are NULL unless the loop needs them.
 * The loops that measure add to sums. A line of zeros adds nothing. */
typedef void loop_function(const muster_span *span, const pass *p, double sums[2]);

typedef struct {
    const char *isa;
    loop_function *loops[N_LOOPS];
} variant;

/* A build has those that its compiler and architecture allow. */
extern const variant variant_avx512, variant_avx2, variant_sse2, variant_neon, variant_portable;

/* The variant in use, as muster_isa_get() describes. The first success fixes the answer. */
const variant *variant_get(muster_error *err);

#endif
