/* Stands in for the compiler's header, so that vec/avx512.h runs unchanged on any x86-64 CPU.
 * SIMDe supplies the intrinsics. Those that its older releases lack are put together here from
 * its narrower ones. */
#ifndef MUSTER_TESTS_SIMDE_IMMINTRIN_H
#define MUSTER_TESTS_SIMDE_IMMINTRIN_H
#pragma GCC system_header

#define SIMDE_NO_NATIVE
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#include <simde/x86/f16c.h>

#define __mmask16 simde__mmask16

typedef union {
    simde__m512i whole;
    simde__m256i halves[2];
    uint32_t words[16];
} bits512;

typedef union {
    simde__m256i whole;
    simde__m128i halves[2];
    uint16_t words[16];
} bits256;

#ifndef _mm512_cvtepu16_epi32
static inline simde__m512i _mm512_cvtepu16_epi32(simde__m256i x)
{
    bits256 from = {x};
    bits512 to;
    for (int i = 0; i < 16; i++)
        to.words[i] = from.words[i];
    return to.whole;
}
#endif

#ifndef _mm512_cvtepi32_epi16
static inline simde__m256i _mm512_cvtepi32_epi16(simde__m512i x)
{
    bits512 from = {x};
    bits256 to;
    for (int i = 0; i < 16; i++)
        to.words[i] = (uint16_t)from.words[i];
    return to.whole;
}
#endif

#ifndef _mm512_cvtph_ps
static inline simde__m512 _mm512_cvtph_ps(simde__m256i x)
{
    bits256 from = {x};
    bits512 to;
    for (int i = 0; i < 2; i++)
        to.halves[i] = simde_mm256_castps_si256(simde_mm256_cvtph_ps(from.halves[i]));
    return simde_mm512_castsi512_ps(to.whole);
}
#endif

#ifndef _mm512_cvtps_ph
static inline simde__m256i _mm512_cvtps_ph(simde__m512 x, int rounding)
{
    bits512 from = {simde_mm512_castps_si512(x)};
    bits256 to;
    for (int i = 0; i < 2; i++)
        to.halves[i] = simde_mm256_cvtps_ph(simde_mm256_castsi256_ps(from.halves[i]), rounding);
    return to.whole;
}
#endif

#ifndef _mm512_cvtps_pd
static inline simde__m512d _mm512_cvtps_pd(simde__m256 x)
{
    bits256 from = {simde_mm256_castps_si256(x)};
    bits512 to;
    for (int i = 0; i < 2; i++) {
        simde__m256d wide = simde_mm256_cvtps_pd(simde_mm_castsi128_ps(from.halves[i]));
        to.halves[i] = simde_mm256_castpd_si256(wide);
    }
    return simde_mm512_castsi512_pd(to.whole);
}
#endif

#endif
