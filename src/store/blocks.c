#include "store/blocks.h"

#include <math.h>
#include <stdbool.h>

#include "base/array.h"

void muster_blocks_decode(const block_array *array, int64_t start, int64_t n_elems, float *values)
{
    for (int64_t i = start; i < start + n_elems; i++)
        values[i - start] = array->map[array->codes[i]] * array->scales[i / BLOCK_ELEMS];
}

static uint8_t find_nearest(const float *map, float value)
{
    int low = 0;
    for (int half = BLOCK_N_CODES / 2; half > 0; half /= 2)
        low += map[low + half] <= value ? half : 0;
    bool rounds_up = low + 1 < BLOCK_N_CODES && map[low + 1] - value < value - map[low];
    return (uint8_t)(low + rounds_up);
}

/* A signed map reaches less far down than up, so this is not always the largest magnitude. */
static float find_least_scale(const float *map, const float *values, int64_t n_elems)
{
    float lowest = 0;
    float highest = 0;
    for (int64_t i = 0; i < n_elems; i++) {
        lowest = values[i] < lowest ? values[i] : lowest;
        highest = values[i] > highest ? values[i] : highest;
    }
    return fmaxf(highest / map[BLOCK_N_CODES - 1], map[0] < 0 ? lowest / map[0] : 0);
}

static bool is_exact_with(float scale, const float *map, const float *values, int64_t n_elems)
{
    for (int64_t i = 0; i < n_elems; i++) {
        if (map[find_nearest(map, values[i] / scale)] * scale != values[i])
            return false;
    }
    return true;
}

/* The division that recovers a scale may round to its neighbour. */
static float choose_scale(const float *map, const float *values, int64_t n_elems)
{
    float least = find_least_scale(map, values, n_elems);
    const float neighbours[] = {nextafterf(least, 0), nextafterf(least, INFINITY)};
    for (size_t i = 0; least > 0 && i < ARRAY_LENGTH(neighbours); i++) {
        if (is_exact_with(neighbours[i], map, values, n_elems))
            return neighbours[i];
    }
    return least;
}

void muster_blocks_encode(const block_array *array, int64_t n_elems, const float *values)
{
    for (int64_t start = 0; start < n_elems; start += BLOCK_ELEMS) {
        int64_t end = min_i64(start + BLOCK_ELEMS, n_elems);
        float scale = choose_scale(array->map, values + start, end - start);
        array->scales[start / BLOCK_ELEMS] = scale;
        for (int64_t i = start; i < end; i++)
            array->codes[i] = find_nearest(array->map, scale > 0 ? values[i] / scale : 0);
    }
}
