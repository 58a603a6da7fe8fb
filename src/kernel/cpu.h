/* Which vector instructions this process may run. */
#ifndef MUSTER_KERNEL_CPU_H
#define MUSTER_KERNEL_CPU_H

#include <stdint.h>

/* Each includes those before it. */
typedef enum {
    CPU_SCALAR,
    CPU_BASELINE, /* what the architecture always has: SSE2 on x86-64, NEON on AArch64 */
    CPU_AVX2,     /* with FMA and F16C */
    CPU_AVX512,   /* AVX-512F */
} cpu_level;

cpu_level cpu_level_get(void);

/* What an x86-64 CPU offers (CPUID) and which registers its OS saves (XGETBV). */
typedef struct {
    uint32_t leaf1_ecx, leaf7_ebx, xcr0;
} cpu_x86;

cpu_level cpu_x86_level(cpu_x86 cpu);

#endif
