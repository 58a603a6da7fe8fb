/* Where every element of the state lies.
 *
 *   position  an element's index, counted over all spans laid end to end, with nothing between
 *   chunk     an even cut of the positions: what one buffer holds, and one transfer moves
 *
 * The arrays follow one another in the file, each a whole number of chunks long. So no transfer
 * begins in the middle of a stripe or a record, which the file system would have to piece together.
 */
#ifndef MUSTER_DISK_PACKING_H
#define MUSTER_DISK_PACKING_H

#include <stdint.h>

#define PACKING_MAX_ELEMS (INT64_C(1) << 50)

enum {
    /* As in kernel/sweep.c. Where there are several chunks, none is shorter, but for the last. */
    PACKING_BLOCK_ELEMS = 1 << 16,
    PACKING_MAX_ARRAYS = 3,
};

/* Each figure is for one array. */
typedef struct {
    int64_t n_elems;
    int64_t chunk_elems, n_chunks;
    int64_t n_buffers;
} packing;

packing packing_get(int64_t n_elems);

/* Where a chunk of an array lies in the file, and how much of it is used, in whole pages. */
int64_t packing_offset_bytes(const packing *p, int64_t array, int64_t chunk);
int64_t packing_used_bytes(const packing *p, int64_t chunk);

#endif
