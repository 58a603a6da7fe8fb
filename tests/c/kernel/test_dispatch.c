/* The choice of a variant. tests/c/run-variants also tries it on emulated CPUs. */
#include "check.h"
#include "kernel/cpu.h"

#include "muster.h"

TEST(both_the_cpu_and_the_os_must_agree)
{
    /* FMA, OSXSAVE, AVX and F16C; AVX2 and AVX-512F; every register saved. */
    const cpu_x86 full = {0x38001000, 0x00010020, 0xE7};
    assert_int_equal(cpu_x86_level(full), CPU_AVX512);
    const struct {
        cpu_x86 missing;
        cpu_level level;
    } cases[] = {
        {{.leaf7_ebx = 1 << 16}, CPU_AVX2},
        {{.xcr0 = 0xE0}, CPU_AVX2},
        {{.xcr0 = 0x80}, CPU_AVX2},
        {{.xcr0 = 0x04}, CPU_BASELINE},
        {{.leaf7_ebx = 1 << 5}, CPU_BASELINE},
        {{.leaf1_ecx = 1 << 12}, CPU_BASELINE},
        {{.leaf1_ecx = 1 << 27}, CPU_BASELINE},
        {{.leaf1_ecx = 1 << 28}, CPU_BASELINE},
        {{.leaf1_ecx = 1 << 29}, CPU_BASELINE},
    };
    for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++) {
        cpu_x86 m = cases[i].missing;
        cpu_x86 cpu = {full.leaf1_ecx ^ m.leaf1_ecx, full.leaf7_ebx ^ m.leaf7_ebx,
                       full.xcr0 ^ m.xcr0};
        assert_int_equal(cpu_x86_level(cpu), cases[i].level);
    }
}

TEST(the_cap_is_checked_then_fixed)
{
    muster_error err;
    setenv("MUSTER_ISA", "avx\033", 1);
    assert_null(muster_isa_get(&err));
    assert_contains(err.message, "MUSTER_ISA is \"avx\\x");
    assert_contains(err.message, "use avx512, avx2, sse2, neon or portable");
    double sum;
    assert_int_equal(muster_gradient_measure(NULL, 0, &sum, NULL), -1);
    setenv("MUSTER_ISA", "PortaBLE", 1);
    assert_string_equal(muster_isa_get(&err), "portable");
    unsetenv("MUSTER_ISA");
    assert_string_equal(muster_isa_get(&err), "portable");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_the_cpu_and_the_os_must_agree),
        cmocka_unit_test(the_cap_is_checked_then_fixed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
