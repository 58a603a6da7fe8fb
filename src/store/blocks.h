/* Optimizer state in 8 bits, as bitsandbytes keeps it: element i of an array stands for
 * map[codes[i]] * scales[i / BLOCK_ELEMS]. Blocks start where a rank's array does, so the codes
 * mean nothing on other ranks, and a checkpoint holds the values. */
#ifndef MUSTER_STORE_BLOCKS_H
#define MUSTER_STORE_BLOCKS_H

#include <stdint.h>

#include "base/export.h"

enum {
    BLOCK_ELEMS = 256,
    BLOCK_N_CODES = 256,
};

typedef struct {
    uint8_t *codes;
    float *scales;
    const float *map; /* BLOCK_N_CODES values in rising order, the last above 0 */
} block_array;

/* The values of elements [start, start + n_elems). */
MUSTER_BINDING void muster_blocks_decode(const block_array *array, int64_t start, int64_t n_elems,
                                         float *values);

/* Fills the codes and scales of the whole array, with the nearest code for each value. A block that
 * was decoded from one whose extreme had the map's first or last code decodes to the same again. */
MUSTER_BINDING void muster_blocks_encode(const block_array *array, int64_t n_elems,
                                         const float *values);

#endif
