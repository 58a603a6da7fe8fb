/* The vocabulary of portable.h for any x86-64 CPU. */
#ifndef MUSTER_KERNEL_VEC_SSE2_H
#define MUSTER_KERNEL_VEC_SSE2_H

#include <emmintrin.h>
#include <stdint.h>
#include <string.h>

#define VEC_ISA "sse2"
#define VEC_VARIANT variant_sse2
#define VEC_LANES 4

typedef __m128 vec;
typedef __m128 vec_mask;
typedef struct {
    __m128d low, high;
} vec_sum;

static inline vec vec_splat(float x)
{
    return _mm_set1_ps(x);
}

static inline vec vec_load(const float *from)
{
    return _mm_loadu_ps(from);
}

static inline void vec_store(float *to, vec x)
{
    _mm_storeu_ps(to, x);
}

static inline vec vec_add(vec a, vec b)
{
    return _mm_add_ps(a, b);
}

static inline vec vec_sub(vec a, vec b)
{
    return _mm_sub_ps(a, b);
}

static inline vec vec_mul(vec a, vec b)
{
    return _mm_mul_ps(a, b);
}

static inline vec vec_div(vec a, vec b)
{
    return _mm_div_ps(a, b);
}

static inline vec vec_sqrt(vec x)
{
    return _mm_sqrt_ps(x);
}

static inline vec vec_abs(vec x)
{
    return _mm_andnot_ps(vec_splat(-0.0F), x);
}

static inline vec_mask vec_less(vec a, vec b)
{
    return _mm_cmplt_ps(a, b);
}

static inline vec vec_select(vec_mask mask, vec yes, vec no)
{
    return _mm_or_ps(_mm_and_ps(mask, yes), _mm_andnot_ps(mask, no));
}

static inline __m128i select_bits(__m128i mask, __m128i yes, __m128i no)
{
    return _mm_or_si128(_mm_and_si128(mask, yes), _mm_andnot_si128(mask, no));
}

static inline __m128i load_upper_halves(const uint16_t *from)
{
    int64_t four;
    memcpy(&four, from, sizeof four);
    return _mm_unpacklo_epi16(_mm_setzero_si128(), _mm_cvtsi64_si128(four));
}

/* SSE2's only pack saturates as signed, so the shift must extend the sign. */
static inline void store_upper_halves(uint16_t *to, __m128i bits)
{
    __m128i halves = _mm_srai_epi32(bits, 16);
    int64_t four = _mm_cvtsi128_si64(_mm_packs_epi32(halves, halves));
    memcpy(to, &four, sizeof four);
}

static inline vec vec_load_bf16(const uint16_t *from)
{
    return _mm_castsi128_ps(load_upper_halves(from));
}

static inline void vec_store_bf16(uint16_t *to, vec x)
{
    __m128i bits = _mm_castps_si128(x);
    __m128i odd = _mm_and_si128(_mm_srli_epi32(bits, 16), _mm_set1_epi32(1));
    __m128i rounded = _mm_add_epi32(_mm_add_epi32(bits, _mm_set1_epi32(0x7FFF)), odd);
    __m128i quiet = _mm_or_si128(bits, _mm_set1_epi32(0x400000));
    store_upper_halves(to, select_bits(_mm_castps_si128(_mm_cmpunord_ps(x, x)), quiet, rounded));
}

static inline vec vec_load_fp16(const uint16_t *from)
{
    __m128i upper = load_upper_halves(from);
    __m128i sign = _mm_and_si128(upper, _mm_set1_epi32(INT32_MIN));
    __m128i size = _mm_srli_epi32(_mm_xor_si128(upper, sign), 16);
    __m128i bits = _mm_add_epi32(_mm_slli_epi32(size, 13), _mm_set1_epi32(112 << 23));
    __m128i not_finite = _mm_cmpgt_epi32(size, _mm_set1_epi32(0x7BFF));
    bits = _mm_or_si128(bits, _mm_and_si128(not_finite, _mm_set1_epi32(0x7F800000)));
    __m128i small = _mm_castps_si128(vec_mul(_mm_cvtepi32_ps(size), vec_splat(0x1p-24F)));
    bits = select_bits(_mm_cmplt_epi32(size, _mm_set1_epi32(0x400)), small, bits);
    return _mm_castsi128_ps(_mm_or_si128(sign, bits));
}

static inline void vec_store_fp16(uint16_t *to, vec x)
{
    __m128i size = _mm_castps_si128(vec_abs(x));
    __m128i sign = _mm_xor_si128(_mm_castps_si128(x), size);
    __m128i odd = _mm_and_si128(_mm_srli_epi32(size, 13), _mm_set1_epi32(1));
    __m128i rebiased = _mm_add_epi32(size, _mm_set1_epi32(0xFFF - (112 << 23)));
    __m128i half = _mm_srli_epi32(_mm_add_epi32(rebiased, odd), 13);
    /* The bits of 0.5 lie in the upper half, which the last shift drops. */
    __m128i small = _mm_castps_si128(vec_add(vec_abs(x), vec_splat(0.5F)));
    __m128i is_small = _mm_castps_si128(vec_less(vec_abs(x), vec_splat(0x1p-14F)));
    __m128i is_huge = _mm_castps_si128(_mm_cmpge_ps(vec_abs(x), vec_splat(0x1p16F)));
    half = select_bits(is_small, small, half);
    half = select_bits(is_huge, _mm_set1_epi32(0x7C00), half);
    half = select_bits(_mm_castps_si128(_mm_cmpunord_ps(x, x)), _mm_set1_epi32(0x7E00), half);
    store_upper_halves(to, _mm_or_si128(sign, _mm_slli_epi32(half, 16)));
}

static inline vec_sum vec_sum_zero(void)
{
    return (vec_sum){_mm_setzero_pd(), _mm_setzero_pd()};
}

static inline vec_sum vec_sum_add_products(vec_sum sum, vec a, vec b)
{
    __m128d low = _mm_mul_pd(_mm_cvtps_pd(a), _mm_cvtps_pd(b));
    __m128d high = _mm_mul_pd(_mm_cvtps_pd(_mm_movehl_ps(a, a)), _mm_cvtps_pd(_mm_movehl_ps(b, b)));
    return (vec_sum){_mm_add_pd(sum.low, low), _mm_add_pd(sum.high, high)};
}

static inline void vec_sum_store(double *to, vec_sum sum)
{
    _mm_storeu_pd(to, sum.low);
    _mm_storeu_pd(to + 2, sum.high);
}

#endif
