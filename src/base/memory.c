#include "base/memory.h"

#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    /* A smaller array fits in cache, wherever it lies. */
    LARGE_BYTES = 256 << 10,
    /* Advice splits a mapping in the kernel, which is not worth it where no huge page can fit. */
    SMALLEST_HUGE_PAGE_BYTES = 2 << 20,
    /* Seven places in a page, of which none is the allocator's own, and neighbours are far apart.
     * Each is aligned as a tensor of its own would be. */
    PLACE_BYTES = 512,
    N_PLACES = 7,
    PLACE_STRIDE = 2,
};

int64_t muster_memory_spare(int64_t n_bytes)
{
    return n_bytes < LARGE_BYTES ? 0 : (int64_t)N_PLACES * PLACE_BYTES;
}

/* Best effort: the kernel may have no huge pages. */
static void advise(char *start, int64_t n_bytes)
{
    size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    size_t skipped = -(uintptr_t)start % page_bytes;
    size_t whole_pages = ((size_t)n_bytes - skipped) / page_bytes;
    (void)madvise(start + skipped, whole_pages * page_bytes, MADV_HUGEPAGE);
}

int64_t muster_memory_place(void *block, int64_t n_bytes)
{
    static atomic_uint n_placed;
    if (n_bytes < LARGE_BYTES)
        return 0;
    if (n_bytes >= SMALLEST_HUGE_PAGE_BYTES)
        advise(block, n_bytes);
    int64_t turn = atomic_fetch_add(&n_placed, 1);
    return (1 + turn * PLACE_STRIDE % N_PLACES) * PLACE_BYTES;
}

void muster_memory_trim(void)
{
#ifdef __GLIBC__
    (void)malloc_trim(0);
#endif
}

void muster_memory_keep_little(void)
{
#ifdef __GLIBC__
    if (!getenv("MALLOC_MMAP_THRESHOLD_") && !getenv("MALLOC_MMAP_MAX_"))
        (void)mallopt(M_MMAP_THRESHOLD, LARGE_BYTES);
#endif
}
