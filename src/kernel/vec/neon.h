/* The vocabulary of portable.h for any AArch64 CPU. */
#ifndef MUSTER_KERNEL_VEC_NEON_H
#define MUSTER_KERNEL_VEC_NEON_H

#include <arm_neon.h>
#include <stdint.h>

#define VEC_ISA "neon"
#define VEC_VARIANT variant_neon
#define VEC_LANES 4

typedef float32x4_t vec;
typedef uint32x4_t vec_mask;
typedef struct {
    float64x2_t low, high;
} vec_sum;

static inline vec vec_splat(float x)
{
    return vdupq_n_f32(x);
}

static inline vec vec_load(const float *from)
{
    return vld1q_f32(from);
}

static inline void vec_store(float *to, vec x)
{
    vst1q_f32(to, x);
}

static inline vec vec_add(vec a, vec b)
{
    return vaddq_f32(a, b);
}

static inline vec vec_sub(vec a, vec b)
{
    return vsubq_f32(a, b);
}

static inline vec vec_mul(vec a, vec b)
{
    return vmulq_f32(a, b);
}

static inline vec vec_div(vec a, vec b)
{
    return vdivq_f32(a, b);
}

static inline vec vec_sqrt(vec x)
{
    return vsqrtq_f32(x);
}

static inline vec vec_abs(vec x)
{
    return vabsq_f32(x);
}

static inline vec_mask vec_less(vec a, vec b)
{
    return vcltq_f32(a, b);
}

static inline vec vec_select(vec_mask mask, vec yes, vec no)
{
    return vbslq_f32(mask, yes, no);
}

static inline vec vec_load_bf16(const uint16_t *from)
{
    return vreinterpretq_f32_u32(vshll_n_u16(vld1_u16(from), 16));
}

static inline void vec_store_bf16(uint16_t *to, vec x)
{
    uint32x4_t bits = vreinterpretq_u32_f32(x);
    uint32x4_t odd = vandq_u32(vshrq_n_u32(bits, 16), vdupq_n_u32(1));
    uint32x4_t rounded = vaddq_u32(vaddq_u32(bits, vdupq_n_u32(0x7FFF)), odd);
    uint32x4_t quiet = vorrq_u32(bits, vdupq_n_u32(0x400000));
    vst1_u16(to, vshrn_n_u32(vbslq_u32(vceqq_f32(x, x), rounded, quiet), 16));
}

static inline vec vec_load_fp16(const uint16_t *from)
{
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from)));
}

static inline void vec_store_fp16(uint16_t *to, vec x)
{
    vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32(x)));
}

static inline vec_sum vec_sum_zero(void)
{
    return (vec_sum){vdupq_n_f64(0), vdupq_n_f64(0)};
}

static inline vec_sum vec_sum_add_products(vec_sum sum, vec a, vec b)
{
    return (vec_sum){
        vfmaq_f64(sum.low, vcvt_f64_f32(vget_low_f32(a)), vcvt_f64_f32(vget_low_f32(b))),
        vfmaq_f64(sum.high, vcvt_high_f64_f32(a), vcvt_high_f64_f32(b)),
    };
}

static inline void vec_sum_store(double *to, vec_sum sum)
{
    vst1q_f64(to, sum.low);
    vst1q_f64(to + 2, sum.high);
}

#endif
