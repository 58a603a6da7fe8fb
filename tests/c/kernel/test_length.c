/* Counts are 64-bit. Apart from the other tests, since it is slow under ThreadSanitizer. */
#include <sys/mman.h>
#include <unistd.h>

#include "base/memory.h"
#include "check.h"
#include "muster.h"

TEST(a_length_may_exceed_int32)
{
    /* Untouched pages all read as the kernel's one page of zeros, and take no memory. */
    const int64_t n = (INT64_C(1) << 31) + 70001;
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    uint16_t *grads = mmap(NULL, (size_t)n * 2, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(grads != MAP_FAILED, "no address space\n");
    muster_memory_place(grads, n * 2); /* for its huge pages: far fewer faults */
    const int64_t places[] = {0, INT32_MAX, INT64_C(1) << 31, n - 1};
    for (int i = 0; i < 4; i++) {
        char *start = (char *)grads + (size_t)places[i] * 2 / page * page;
        assert_int_equal(mprotect(start, page, PROT_READ | PROT_WRITE), 0);
        grads[places[i]] = (uint16_t)(0x3F80 + 0x80 * i); /* 2^i */
    }
    muster_span span = {.n_elems = n, .grads = grads, .grad_type = MUSTER_BF16};
    double sum;
    assert_int_equal(muster_gradient_measure(&span, 1, &sum, NULL), 0);
    assert_true(sum == 1 + 4 + 16 + 64);
    munmap(grads, (size_t)n * 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_length_may_exceed_int32),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
