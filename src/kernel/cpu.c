#include "kernel/cpu.h"

#include <stdbool.h>

enum {
    LEAF1_FMA = 1 << 12,
    LEAF1_OSXSAVE = 1 << 27,
    LEAF1_AVX = 1 << 28,
    LEAF1_F16C = 1 << 29,
    LEAF7_AVX2 = 1 << 5,
    LEAF7_AVX512F = 1 << 16,
    XCR0_AVX = 0x06,    /* XMM, and the upper halves of YMM */
    XCR0_AVX512 = 0xE0, /* the masks, the upper halves of ZMM, and ZMM16 to ZMM31 */
};

static bool has(uint32_t bits, uint32_t wanted)
{
    return (bits & wanted) == wanted;
}

cpu_level cpu_x86_level(cpu_x86 cpu)
{
    if (!has(cpu.leaf1_ecx, LEAF1_OSXSAVE | LEAF1_AVX | LEAF1_FMA | LEAF1_F16C) ||
        !has(cpu.leaf7_ebx, LEAF7_AVX2) || !has(cpu.xcr0, XCR0_AVX))
        return CPU_BASELINE;
    return has(cpu.leaf7_ebx, LEAF7_AVX512F) && has(cpu.xcr0, XCR0_AVX512) ? CPU_AVX512 : CPU_AVX2;
}

#ifdef __x86_64__

#include <cpuid.h>

cpu_level cpu_level_get(void)
{
    cpu_x86 cpu = {0};
    uint32_t eax, ebx, ecx, edx;
    if (__get_cpuid(1, &eax, &ebx, &ecx, &edx))
        cpu.leaf1_ecx = ecx;
    if (__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx))
        cpu.leaf7_ebx = ebx;
    /* XGETBV is itself illegal until the OS has enabled it. */
    if (has(cpu.leaf1_ecx, LEAF1_OSXSAVE))
        __asm__ volatile("xgetbv" : "=a"(cpu.xcr0), "=d"(edx) : "c"(0));
    return cpu_x86_level(cpu);
}

#else

cpu_level cpu_level_get(void)
{
    return CPU_BASELINE;
}

#endif
