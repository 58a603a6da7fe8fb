#include "disk/packing.h"

#include <inttypes.h>
#include <unistd.h>

#include "base/array.h"
#include "base/error.h"
#include "disk/disk.h"

enum {
    ELEM_BYTES = sizeof(float),
    MAX_CHUNK_ELEMS = 8 * PACKING_BLOCK_ELEMS,
    MAX_BUFFERS = 8,
    /* A small state gets smaller chunks, so that the window holds about a quarter of it. */
    MIN_CHUNKS = 4 * MAX_BUFFERS,
};

/* Lustre aligns O_DIRECT to pages, and the page cache drops only whole ones. */
static int64_t page_elems(void)
{
    return sysconf(_SC_PAGESIZE) / ELEM_BYTES;
}

/* Any two neighbours together hold more than would fit in one. */
static int64_t max_chunks(int64_t n_elems, int64_t chunk_elems)
{
    return 2 * divide_up(n_elems, chunk_elems);
}

packing_size packing_size_get(int64_t n_elems)
{
    if (n_elems <= 0)
        return (packing_size){0};
    int64_t page = page_elems();
    int64_t chunk = round_up(divide_up(n_elems, MIN_CHUNKS), PACKING_BLOCK_ELEMS);
    chunk = min_i64(min_i64(chunk, MAX_CHUNK_ELEMS), round_up(n_elems, page));
    return (packing_size){
        .chunk_elems = chunk,
        .n_buffers = min_i64(divide_up(n_elems, chunk), MAX_BUFFERS),
        .array_bytes = ELEM_BYTES * (round_up(n_elems, page) + page * max_chunks(n_elems, chunk)),
    };
}

int64_t muster_disk_window_bytes(int64_t n_elems, int64_t n_arrays)
{
    packing_size size = packing_size_get(n_elems);
    return n_arrays * size.n_buffers * size.chunk_elems * ELEM_BYTES;
}

int64_t muster_disk_file_bytes(int64_t n_elems, int64_t n_arrays)
{
    return n_arrays * packing_size_get(n_elems).array_bytes;
}

static int place_spans(packing *p, const muster_span *spans, muster_error *err)
{
    for (int64_t i = 0; i < p->n_spans; i++) {
        int64_t n_elems = spans[i].n_elems;
        if (n_elems < 0 || n_elems > PACKING_MAX_ELEMS - p->span_starts[i])
            return FAIL(err,
                        "spans[%" PRId64 "]: n_elems is %" PRId64
                        "; use 0 or more, and at most 2^50 in all",
                        i, n_elems);
        p->span_starts[i + 1] = p->span_starts[i] + n_elems;
    }
    return 0;
}

static void end_chunk(packing *p, int64_t position)
{
    int64_t i = p->n_chunks++;
    int64_t padded = round_up(position - p->chunk_starts[i], page_elems());
    p->chunk_starts[i + 1] = position;
    p->chunk_offsets[i + 1] = p->chunk_offsets[i] + padded * ELEM_BYTES;
}

static void cut_chunks(packing *p)
{
    for (int64_t i = 0; i < p->n_spans; i++) {
        int64_t stop = p->span_starts[i + 1];
        for (int64_t block = p->span_starts[i]; block < stop; block += PACKING_BLOCK_ELEMS) {
            int64_t end = min_i64(block + PACKING_BLOCK_ELEMS, stop);
            if (end - p->chunk_starts[p->n_chunks] > p->size.chunk_elems)
                end_chunk(p, block);
        }
    }
    end_chunk(p, p->span_starts[p->n_spans]);
}

int packing_open(packing *p, const muster_span *spans, int64_t n_spans, muster_error *err)
{
    *p = (packing){.n_spans = n_spans, .span_starts = array_create(n_spans + 1, sizeof(int64_t))};
    if (!p->span_starts)
        return FAIL_MEMORY(err);
    if (place_spans(p, spans, err))
        return -1;
    int64_t n_elems = p->span_starts[n_spans];
    if (n_elems == 0)
        return 0;
    p->size = packing_size_get(n_elems);
    int64_t n_entries = max_chunks(n_elems, p->size.chunk_elems) + 1;
    p->chunk_starts = array_create(n_entries, sizeof(int64_t));
    p->chunk_offsets = array_create(n_entries, sizeof(int64_t));
    if (!p->chunk_starts || !p->chunk_offsets)
        return FAIL_MEMORY(err);
    cut_chunks(p);
    return 0;
}

void packing_close(packing *p)
{
    free(p->span_starts);
    free(p->chunk_starts);
    free(p->chunk_offsets);
}

int64_t packing_find(const packing *p, int64_t position)
{
    int64_t low = 0;
    for (int64_t high = p->n_chunks; high - low > 1;) {
        int64_t middle = low + (high - low) / 2;
        if (p->chunk_starts[middle] <= position)
            low = middle;
        else
            high = middle;
    }
    return low;
}
