/* The vocabulary of portable.h for AVX2 with FMA and F16C.
 *
 * A vec is two registers, a whole cache line. Their two chains of square roots and divisions then
 * lie interleaved, and one hides the other's latency. */
#ifndef MUSTER_KERNEL_VEC_AVX2_H
#define MUSTER_KERNEL_VEC_AVX2_H

#include <immintrin.h>
#include <stdint.h>

#define VEC_ISA "avx2"
#define VEC_VARIANT variant_avx2
#define VEC_LANES 16

typedef struct {
    __m256 low, high;
} vec;
typedef vec vec_mask;
typedef struct {
    __m256d quarters[4];
} vec_sum;

static inline vec vec_splat(float x)
{
    return (vec){_mm256_set1_ps(x), _mm256_set1_ps(x)};
}

static inline vec vec_load(const float *from)
{
    return (vec){_mm256_loadu_ps(from), _mm256_loadu_ps(from + 8)};
}

static inline void vec_store(float *to, vec x)
{
    _mm256_storeu_ps(to, x.low);
    _mm256_storeu_ps(to + 8, x.high);
}

static inline vec vec_add(vec a, vec b)
{
    return (vec){_mm256_add_ps(a.low, b.low), _mm256_add_ps(a.high, b.high)};
}

static inline vec vec_sub(vec a, vec b)
{
    return (vec){_mm256_sub_ps(a.low, b.low), _mm256_sub_ps(a.high, b.high)};
}

static inline vec vec_mul(vec a, vec b)
{
    return (vec){_mm256_mul_ps(a.low, b.low), _mm256_mul_ps(a.high, b.high)};
}

static inline vec vec_div(vec a, vec b)
{
    return (vec){_mm256_div_ps(a.low, b.low), _mm256_div_ps(a.high, b.high)};
}

static inline vec vec_sqrt(vec x)
{
    return (vec){_mm256_sqrt_ps(x.low), _mm256_sqrt_ps(x.high)};
}

static inline vec vec_abs(vec x)
{
    __m256 sign = _mm256_set1_ps(-0.0F);
    return (vec){_mm256_andnot_ps(sign, x.low), _mm256_andnot_ps(sign, x.high)};
}

static inline vec_mask vec_less(vec a, vec b)
{
    return (vec){_mm256_cmp_ps(a.low, b.low, _CMP_LT_OQ),
                 _mm256_cmp_ps(a.high, b.high, _CMP_LT_OQ)};
}

/* Not a blend: against a constant zero, this folds to one instruction. */
static inline __m256 select_eight(__m256 mask, __m256 yes, __m256 no)
{
    return _mm256_or_ps(_mm256_and_ps(mask, yes), _mm256_andnot_ps(mask, no));
}

static inline vec vec_select(vec_mask mask, vec yes, vec no)
{
    return (vec){select_eight(mask.low, yes.low, no.low),
                 select_eight(mask.high, yes.high, no.high)};
}

/* The load fills both halves of the register for free; an index of -1 gives a zero byte. */
static inline __m256 load_eight_bf16(const uint16_t *from)
{
    __m256i twice = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)from));
    __m256i places = _mm256_setr_epi16(-1, 0x0100, -1, 0x0302, -1, 0x0504, -1, 0x0706, -1, 0x0908,
                                       -1, 0x0B0A, -1, 0x0D0C, -1, 0x0F0E);
    return _mm256_castsi256_ps(_mm256_shuffle_epi8(twice, places));
}

static inline vec vec_load_bf16(const uint16_t *from)
{
    return (vec){load_eight_bf16(from), load_eight_bf16(from + 8)};
}

/* Splits the values into upper and lower halves, to round all sixteen in one register. */
static inline void vec_store_bf16(uint16_t *to, vec x)
{
    __m256i apart = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15));
    __m256i a = _mm256_shuffle_epi8(_mm256_castps_si256(x.low), apart);
    __m256i b = _mm256_shuffle_epi8(_mm256_castps_si256(x.high), apart);
    __m256i lower = _mm256_unpacklo_epi64(a, b);
    __m256i upper = _mm256_unpackhi_epi64(a, b);
    /* Up from half a unit, but on a tie only if that makes the result even. */
    __m256i even = _mm256_andnot_si256(upper, _mm256_set1_epi16(1));
    __m256i carry = _mm256_srli_epi16(_mm256_subs_epu16(lower, even), 15);
    /* The comparison leaves all ones in a NaN's lane, and that is a NaN in bf16 too. */
    __m256i nan =
        _mm256_packs_epi32(_mm256_castps_si256(_mm256_cmp_ps(x.low, x.low, _CMP_UNORD_Q)),
                           _mm256_castps_si256(_mm256_cmp_ps(x.high, x.high, _CMP_UNORD_Q)));
    __m256i halves = _mm256_or_si256(_mm256_add_epi16(upper, carry), nan);
    /* Unpacking works within each 128 bits, which left the middle quarters swapped. */
    _mm256_storeu_si256((void *)to, _mm256_permute4x64_epi64(halves, 0xD8));
}

static inline vec vec_load_fp16(const uint16_t *from)
{
    return (vec){_mm256_cvtph_ps(_mm_loadu_si128((const void *)from)),
                 _mm256_cvtph_ps(_mm_loadu_si128((const void *)(from + 8)))};
}

static inline void vec_store_fp16(uint16_t *to, vec x)
{
    _mm_storeu_si128((void *)to, _mm256_cvtps_ph(x.low, _MM_FROUND_TO_NEAREST_INT));
    _mm_storeu_si128((void *)(to + 8), _mm256_cvtps_ph(x.high, _MM_FROUND_TO_NEAREST_INT));
}

static inline vec_sum vec_sum_zero(void)
{
    __m256d zero = _mm256_setzero_pd();
    return (vec_sum){{zero, zero, zero, zero}};
}

static inline __m256d widen_low(__m256 x)
{
    return _mm256_cvtps_pd(_mm256_castps256_ps128(x));
}

static inline __m256d widen_high(__m256 x)
{
    return _mm256_cvtps_pd(_mm256_extractf128_ps(x, 1));
}

static inline vec_sum vec_sum_add_products(vec_sum sum, vec a, vec b)
{
    return (vec_sum){{
        _mm256_fmadd_pd(widen_low(a.low), widen_low(b.low), sum.quarters[0]),
        _mm256_fmadd_pd(widen_high(a.low), widen_high(b.low), sum.quarters[1]),
        _mm256_fmadd_pd(widen_low(a.high), widen_low(b.high), sum.quarters[2]),
        _mm256_fmadd_pd(widen_high(a.high), widen_high(b.high), sum.quarters[3]),
    }};
}

static inline void vec_sum_store(double *to, vec_sum sum)
{
    _mm256_storeu_pd(to, sum.quarters[0]);
    _mm256_storeu_pd(to + 4, sum.quarters[1]);
    _mm256_storeu_pd(to + 8, sum.quarters[2]);
    _mm256_storeu_pd(to + 12, sum.quarters[3]);
}

#endif
