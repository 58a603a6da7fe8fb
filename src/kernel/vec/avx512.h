/* The vocabulary of portable.h for AVX-512F, with none of its later extensions. */
#ifndef MUSTER_KERNEL_VEC_AVX512_H
#define MUSTER_KERNEL_VEC_AVX512_H

#include <immintrin.h>
#include <stdint.h>

#define VEC_ISA "avx512"
#define VEC_VARIANT variant_avx512
#define VEC_LANES 16

typedef __m512 vec;
typedef __mmask16 vec_mask;
typedef struct {
    __m512d low, high;
} vec_sum;

static inline vec vec_splat(float x)
{
    return _mm512_set1_ps(x);
}

static inline vec vec_load(const float *from)
{
    return _mm512_loadu_ps(from);
}

static inline void vec_store(float *to, vec x)
{
    _mm512_storeu_ps(to, x);
}

static inline vec vec_add(vec a, vec b)
{
    return _mm512_add_ps(a, b);
}

static inline vec vec_sub(vec a, vec b)
{
    return _mm512_sub_ps(a, b);
}

static inline vec vec_mul(vec a, vec b)
{
    return _mm512_mul_ps(a, b);
}

static inline vec vec_div(vec a, vec b)
{
    return _mm512_div_ps(a, b);
}

static inline vec vec_sqrt(vec x)
{
    return _mm512_sqrt_ps(x);
}

static inline vec vec_abs(vec x)
{
    return _mm512_abs_ps(x);
}

static inline vec_mask vec_less(vec a, vec b)
{
    return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ);
}

static inline vec vec_select(vec_mask mask, vec yes, vec no)
{
    return _mm512_mask_blend_ps(mask, no, yes);
}

static inline vec vec_load_bf16(const uint16_t *from)
{
    __m512i halves = _mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)from));
    return _mm512_castsi512_ps(_mm512_slli_epi32(halves, 16));
}

static inline void vec_store_bf16(uint16_t *to, vec x)
{
    __m512i bits = _mm512_castps_si512(x);
    __m512i odd = _mm512_and_si512(_mm512_srli_epi32(bits, 16), _mm512_set1_epi32(1));
    __m512i rounded = _mm512_add_epi32(_mm512_add_epi32(bits, _mm512_set1_epi32(0x7FFF)), odd);
    vec_mask nan = _mm512_cmp_ps_mask(x, x, _CMP_UNORD_Q);
    rounded = _mm512_mask_or_epi32(rounded, nan, bits, _mm512_set1_epi32(0x400000));
    _mm256_storeu_si256((void *)to, _mm512_cvtepi32_epi16(_mm512_srli_epi32(rounded, 16)));
}

static inline vec vec_load_fp16(const uint16_t *from)
{
    return _mm512_cvtph_ps(_mm256_loadu_si256((const void *)from));
}

static inline void vec_store_fp16(uint16_t *to, vec x)
{
    _mm256_storeu_si256((void *)to, _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

static inline vec_sum vec_sum_zero(void)
{
    return (vec_sum){_mm512_setzero_pd(), _mm512_setzero_pd()};
}

static inline __m512d widen_low(vec x)
{
    return _mm512_cvtps_pd(_mm512_castps512_ps256(x));
}

static inline __m512d widen_high(vec x)
{
    return _mm512_cvtps_pd(_mm256_castpd_ps(_mm512_extractf64x4_pd(_mm512_castps_pd(x), 1)));
}

static inline vec_sum vec_sum_add_products(vec_sum sum, vec a, vec b)
{
    return (vec_sum){_mm512_fmadd_pd(widen_low(a), widen_low(b), sum.low),
                     _mm512_fmadd_pd(widen_high(a), widen_high(b), sum.high)};
}

static inline void vec_sum_store(double *to, vec_sum sum)
{
    _mm512_storeu_pd(to, sum.low);
    _mm512_storeu_pd(to + 8, sum.high);
}

#endif
