/* Where every element of the state lies.
 *
 *   position  an element's index, counted over all spans laid end to end
 *   chunk     a run of positions: what one buffer of the window holds, and one transfer moves
 *
 * A chunk may hold many spans, of several buckets, and only its end is padded, to a page. It ends
 * where a span or one of the kernels' blocks does. LAMB's sums are then added up in the same order
 * as in memory, and have the same bits. The arrays are packed alike, one after another. */
#ifndef MUSTER_DISK_PACKING_H
#define MUSTER_DISK_PACKING_H

#include "muster.h"

#define PACKING_MAX_ELEMS (INT64_C(1) << 50)

enum {
    PACKING_BLOCK_ELEMS = 1 << 16, /* as in kernel/sweep.c */
    PACKING_MAX_ARRAYS = 3,
};

/* What follows from the number of elements alone. Each figure is for one array. */
typedef struct {
    int64_t chunk_elems; /* at most */
    int64_t n_buffers;
    int64_t array_bytes; /* in the file, with room for any spans' padding */
} packing_size;

packing_size packing_size_get(int64_t n_elems);

/* Each list has one more entry, for the end of the last. */
typedef struct {
    packing_size size;
    int64_t n_spans, n_chunks;
    int64_t *span_starts, *chunk_starts; /* positions */
    int64_t *chunk_offsets;              /* bytes from the array's start */
} packing;

/* Reads only the spans' lengths. The caller ends with packing_close(), even after a failure. */
int packing_open(packing *p, const muster_span *spans, int64_t n_spans, muster_error *err);

void packing_close(packing *p);

/* The chunk that holds a position. */
int64_t packing_find(const packing *p, int64_t position);

#endif
