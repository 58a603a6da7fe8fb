#include "base/memory.h"

#include <sys/mman.h>
#include <unistd.h>

/* Advice splits a mapping in the kernel, which is not worth it where no huge page can fit. */
enum {
    SMALLEST_HUGE_PAGE_BYTES = 2 << 20
};

void muster_memory_advise(void *start, int64_t n_bytes)
{
    if (!start || n_bytes < SMALLEST_HUGE_PAGE_BYTES)
        return;
    size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    size_t skipped = -(uintptr_t)start % page_bytes;
    size_t whole_pages = ((size_t)n_bytes - skipped) / page_bytes;
    (void)madvise((char *)start + skipped, whole_pages * page_bytes, MADV_HUGEPAGE);
}
