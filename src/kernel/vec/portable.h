/* The vector vocabulary in plain C, one lane wide: the variant for any other processor, and the
 * definition that the other headers here match bit for bit, but for the payload of a NaN.
 *
 * Arithmetic is IEEE 754's, each operation rounded to nearest even. Memory needs only the
 * alignment of one element. */
#ifndef MUSTER_KERNEL_VEC_PORTABLE_H
#define MUSTER_KERNEL_VEC_PORTABLE_H

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define VEC_ISA "portable"
#define VEC_VARIANT variant_portable
#define VEC_LANES 1

typedef float vec;
typedef bool vec_mask;
typedef double vec_sum; /* a double for each lane */

static inline vec vec_splat(float x)
{
    return x;
}

static inline vec vec_load(const float *from)
{
    return *from;
}

static inline void vec_store(float *to, vec x)
{
    *to = x;
}

static inline vec vec_add(vec a, vec b)
{
    return a + b;
}

static inline vec vec_sub(vec a, vec b)
{
    return a - b;
}

static inline vec vec_mul(vec a, vec b)
{
    return a * b;
}

static inline vec vec_div(vec a, vec b)
{
    return a / b;
}

static inline vec vec_sqrt(vec x)
{
    return sqrtf(x);
}

static inline vec vec_abs(vec x)
{
    return fabsf(x);
}

/* False if either is NaN. */
static inline vec_mask vec_less(vec a, vec b)
{
    return a < b;
}

static inline vec vec_select(vec_mask mask, vec yes, vec no)
{
    return mask ? yes : no;
}

static inline uint32_t to_bits(float x)
{
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

static inline float from_bits(uint32_t bits)
{
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

static inline vec vec_load_bf16(const uint16_t *from)
{
    return from_bits((uint32_t)*from << 16);
}

/* Adding just under half a unit, and the lowest bit kept, rounds to nearest even. A NaN gets its
 * quiet bit instead: the carry or the cut could turn it into a number. */
static inline void vec_store_bf16(uint16_t *to, vec x)
{
    uint32_t bits = to_bits(x);
    uint32_t rounded = bits + 0x7FFF + (bits >> 16 & 1);
    *to = (uint16_t)((isnan(x) ? bits | 0x400000 : rounded) >> 16);
}

/* The exponent's bias is 15 in fp16 and 127 in fp32: 112 apart. */
static inline vec vec_load_fp16(const uint16_t *from)
{
    uint32_t size = *from & 0x7FFFU;
    uint32_t bits = (size << 13) + (112U << 23);
    if (size >= 0x7C00)
        bits |= 0x7F800000;
    else if (size < 0x400)
        bits = to_bits((float)size * 0x1p-24F);
    return from_bits((*from & 0x8000U) << 16 | bits);
}

static inline void vec_store_fp16(uint16_t *to, vec x)
{
    uint32_t size = to_bits(fabsf(x));
    uint32_t half = (size - (112U << 23) + 0xFFF + (size >> 13 & 1)) >> 13;
    if (isnan(x))
        half = 0x7E00;
    else if (fabsf(x) >= 0x1p16F)
        half = 0x7C00;
    else if (fabsf(x) < 0x1p-14F) /* Floats near 0.5 are spaced as fp16's subnormals are. */
        half = to_bits(fabsf(x) + 0.5F) - to_bits(0.5F);
    *to = (uint16_t)((to_bits(x) >> 16 & 0x8000) | half);
}

static inline vec_sum vec_sum_zero(void)
{
    return 0;
}

/* The product of two floats is exact in a double, so it cannot overflow, and fusing the multiply
 * with the add changes nothing. */
static inline vec_sum vec_sum_add_products(vec_sum sum, vec a, vec b)
{
    return sum + (double)a * (double)b;
}

static inline void vec_sum_store(double *to, vec_sum sum)
{
    *to = sum;
}

#endif
