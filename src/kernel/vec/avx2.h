/* The vocabulary of portable.h for AVX2 with FMA and F16C. */
#ifndef MUSTER_KERNEL_VEC_AVX2_H
#define MUSTER_KERNEL_VEC_AVX2_H

#include <immintrin.h>
#include <stdint.h>

#define VEC_ISA "avx2"
#define VEC_VARIANT variant_avx2
#define VEC_LANES 8

typedef __m256 vec;
typedef __m256 vec_mask;
typedef struct {
    __m256d low, high;
} vec_sum;

static inline vec vec_splat(float x)
{
    return _mm256_set1_ps(x);
}

static inline vec vec_load(const float *from)
{
    return _mm256_loadu_ps(from);
}

static inline void vec_store(float *to, vec x)
{
    _mm256_storeu_ps(to, x);
}

static inline vec vec_add(vec a, vec b)
{
    return _mm256_add_ps(a, b);
}

static inline vec vec_sub(vec a, vec b)
{
    return _mm256_sub_ps(a, b);
}

static inline vec vec_mul(vec a, vec b)
{
    return _mm256_mul_ps(a, b);
}

static inline vec vec_div(vec a, vec b)
{
    return _mm256_div_ps(a, b);
}

static inline vec vec_sqrt(vec x)
{
    return _mm256_sqrt_ps(x);
}

static inline vec vec_abs(vec x)
{
    return _mm256_andnot_ps(vec_splat(-0.0F), x);
}

static inline vec_mask vec_less(vec a, vec b)
{
    return _mm256_cmp_ps(a, b, _CMP_LT_OQ);
}

static inline vec vec_select(vec_mask mask, vec yes, vec no)
{
    return _mm256_blendv_ps(no, yes, mask);
}

static inline vec vec_load_bf16(const uint16_t *from)
{
    __m256i halves = _mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)from));
    return _mm256_castsi256_ps(_mm256_slli_epi32(halves, 16));
}

static inline void vec_store_bf16(uint16_t *to, vec x)
{
    __m256i bits = _mm256_castps_si256(x);
    __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
    __m256i rounded = _mm256_add_epi32(_mm256_add_epi32(bits, _mm256_set1_epi32(0x7FFF)), odd);
    /* The comparison leaves all ones in a NaN's lane, and that is a NaN in bf16 too. */
    __m256i nan = _mm256_castps_si256(_mm256_cmp_ps(x, x, _CMP_UNORD_Q));
    __m256i halves = _mm256_srli_epi32(_mm256_or_si256(rounded, nan), 16);
    _mm_storeu_si128((void *)to, _mm_packus_epi32(_mm256_castsi256_si128(halves),
                                                  _mm256_extracti128_si256(halves, 1)));
}

static inline vec vec_load_fp16(const uint16_t *from)
{
    return _mm256_cvtph_ps(_mm_loadu_si128((const void *)from));
}

static inline void vec_store_fp16(uint16_t *to, vec x)
{
    _mm_storeu_si128((void *)to, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

static inline vec_sum vec_sum_zero(void)
{
    return (vec_sum){_mm256_setzero_pd(), _mm256_setzero_pd()};
}

static inline vec_sum vec_sum_add_squares(vec_sum sum, vec x)
{
    __m256d low = _mm256_cvtps_pd(_mm256_castps256_ps128(x));
    __m256d high = _mm256_cvtps_pd(_mm256_extractf128_ps(x, 1));
    return (vec_sum){_mm256_fmadd_pd(low, low, sum.low), _mm256_fmadd_pd(high, high, sum.high)};
}

static inline void vec_sum_store(double *to, vec_sum sum)
{
    _mm256_storeu_pd(to, sum.low);
    _mm256_storeu_pd(to + 4, sum.high);
}

#endif
