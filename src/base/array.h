/* Arithmetic on arrays and their lengths. */
#ifndef MUSTER_BASE_ARRAY_H
#define MUSTER_BASE_ARRAY_H

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

#define ARRAY_LENGTH(array) (sizeof(array) / sizeof((array)[0]))

/* Zeroed room for n items. Unlike calloc's, a NULL always means that memory ran out. */
static inline void *array_create(int64_t n, size_t item_bytes)
{
    return calloc(n > 0 ? (size_t)n : 1, item_bytes);
}

/* Room for one more item, in an array of n that has grown only by this function. Returns the array,
 * which may have moved; or NULL, leaving it as it was. */
static inline void *array_extend(void *items, int64_t n, size_t item_bytes)
{
    bool is_full = (n & (n - 1)) == 0;
    return is_full ? realloc(items, (n > 0 ? 2 * (size_t)n : 1) * item_bytes) : items;
}

static inline int64_t min_i64(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t max_i64(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static inline int64_t divide_up(int64_t n, int64_t divisor)
{
    return (n + divisor - 1) / divisor;
}

static inline int64_t round_up(int64_t n, int64_t multiple)
{
    return divide_up(n, multiple) * multiple;
}

#endif
