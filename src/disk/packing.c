#include "disk/packing.h"

#include <unistd.h>

#include "base/array.h"
#include "disk/disk.h"

enum {
    ELEM_BYTES = sizeof(float),
    MAX_CHUNK_ELEMS = 8 * PACKING_BLOCK_ELEMS,
    MAX_BUFFERS = 8,
    /* A small state gets smaller chunks, so that the window holds about a quarter of it. */
    MIN_CHUNKS = 4 * MAX_BUFFERS,
};

/* Lustre aligns O_DIRECT to pages, and the page cache drops only whole ones. */
static int64_t round_to_pages(int64_t n_elems)
{
    return round_up(n_elems, sysconf(_SC_PAGESIZE) / ELEM_BYTES);
}

packing packing_get(int64_t n_elems)
{
    int64_t chunk_elems = PACKING_BLOCK_ELEMS;
    while (chunk_elems < MAX_CHUNK_ELEMS && chunk_elems * MIN_CHUNKS < n_elems)
        chunk_elems *= 2;
    chunk_elems = min_i64(chunk_elems, round_to_pages(max_i64(n_elems, 1)));
    int64_t n_chunks = divide_up(n_elems, chunk_elems);
    return (packing){n_elems, chunk_elems, n_chunks, min_i64(n_chunks, MAX_BUFFERS)};
}

int64_t packing_offset_bytes(const packing *p, int64_t array, int64_t chunk)
{
    return (array * p->n_chunks + chunk) * p->chunk_elems * ELEM_BYTES;
}

int64_t packing_used_bytes(const packing *p, int64_t chunk)
{
    int64_t n_left = p->n_elems - chunk * p->chunk_elems;
    return min_i64(round_to_pages(n_left), p->chunk_elems) * ELEM_BYTES;
}

int64_t muster_disk_window_bytes(int64_t n_elems, int64_t n_arrays)
{
    packing p = packing_get(n_elems);
    return n_arrays * p.n_buffers * p.chunk_elems * ELEM_BYTES;
}

int64_t muster_disk_file_bytes(int64_t n_elems, int64_t n_arrays)
{
    packing p = packing_get(n_elems);
    return packing_offset_bytes(&p, n_arrays, 0);
}
