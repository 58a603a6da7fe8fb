/* The element types of safetensors. There is one object for each, so pointers compare. */
#ifndef MUSTER_STORE_DTYPE_H
#define MUSTER_STORE_DTYPE_H

#include <stdbool.h>
#include <stdint.h>

#include "muster.h"

typedef struct {
    const char *name; /* "F32" */
    int n_bits;       /* a whole number of bytes, except in F4 and the two F6 */
    bool is_float;
    /* Without its sign bit, no finite value has higher bits than the first, and only NaN has
     * higher bits than the second. Both are 0 for a type that cannot be tested so. */
    uint64_t max_finite, max_number;
} dtype;

/* NULL if no type has that name, or if the name is NULL. */
const dtype *dtype_find(const char *name);

const dtype *dtype_of(muster_type type);

/* Whether the kernels can cast it, and if so, their name for it. `out` may be NULL. */
bool dtype_is_castable(const dtype *type, muster_type *out);

static inline int64_t dtype_bytes(const dtype *type)
{
    return type->n_bits / 8;
}

/* Whether any element, without its sign bit, has higher bits than `limit`. Any alignment. */
bool dtype_exceeds(const dtype *type, const void *elems, int64_t n_elems, uint64_t limit);

#endif
