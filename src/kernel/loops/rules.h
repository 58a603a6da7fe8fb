/* The arithmetic of the update rules, one vector at a time. VEC_HEADER names the header of vec/
 * that supplies the vocabulary, which vec/portable.h defines.
 *
 * The rules use no fused multiply-add and no approximate reciprocal, so every instruction set
 * gives the same bits, and replicas on unlike nodes stay equal. */
#ifndef MUSTER_KERNEL_LOOPS_RULES_H
#define MUSTER_KERNEL_LOOPS_RULES_H

#include <float.h>

#include "kernel/pass.h"
#include "muster.h"

#include VEC_HEADER

#define INLINE static inline __attribute__((always_inline))

INLINE vec load(const void *array, muster_type type, int64_t i)
{
    if (type == MUSTER_FP32)
        return vec_load((const float *)array + i);
    const uint16_t *halves = (const uint16_t *)array + i;
    return type == MUSTER_BF16 ? vec_load_bf16(halves) : vec_load_fp16(halves);
}

INLINE void store_half(void *array, muster_type type, int64_t i, vec x)
{
    if (type == MUSTER_BF16)
        vec_store_bf16((uint16_t *)array + i, x);
    else
        vec_store_fp16((uint16_t *)array + i, x);
}

INLINE vec scale(float factor, vec x)
{
    return vec_mul(vec_splat(factor), x);
}

INLINE vec blend(average a, vec old, vec sample)
{
    return vec_add(scale(a.keep, old), scale(a.gain, sample));
}

/* Scaling before the second factor puts off overflow. */
INLINE vec blend_square(average a, vec old, vec sample)
{
    return vec_add(scale(a.keep, old), vec_mul(scale(a.gain, sample), sample));
}

INLINE vec_sum add_squares(vec_sum sum, vec x)
{
    return vec_sum_add_products(sum, x, x);
}

/* -1, 0 or 1; NaN stays NaN. */
INLINE vec sign(vec x)
{
    vec zero = vec_splat(0);
    return vec_select(vec_less(x, zero), vec_splat(-1),
                      vec_select(vec_less(zero, x), vec_splat(1), x));
}

/* Subnormal moments
 *
 * Where gradients stay zero, as in the rare rows of an embedding, a moment decays into the
 * subnormals and sticks there, since 0.9 times a few units rounds back up. Many CPUs take a
 * hundred cycles over each such operand. So a subnormal moment is stored as zero. Setting the
 * CPU's flush mode would do it too, but would also zero subnormal weights and gradients. */
INLINE vec flush(vec moment)
{
    return vec_select(vec_less(vec_abs(moment), vec_splat(FLT_MIN)), vec_splat(0), moment);
}

INLINE vec flush_square(vec moment)
{
    return vec_select(vec_less(moment, vec_splat(FLT_MIN)), vec_splat(0), moment);
}

/* Lion moves by the sign of a moment however small, so its moment is held above the subnormals,
 * far enough for the next product to be normal too. */
INLINE vec hold(vec moment)
{
    const float least = 0x1p-120F;
    vec_mask tiny = vec_less(vec_abs(moment), vec_splat(least));
    return vec_select(tiny, scale(least, sign(moment)), moment);
}

INLINE vec gradient(const muster_span *s, const pass *p, int64_t i)
{
    return scale(p->grad_scale, load(s->grads, s->grad_type, i));
}

/* Skipped when there is no decay, or an infinite weight would make a NaN. */
INLINE vec add_decay(const pass *p, vec x, vec w)
{
    return p->adds_decay ? vec_add(x, scale(p->decay, w)) : x;
}

INLINE void descend(const muster_span *s, const pass *p, int64_t i, vec w, vec direction)
{
    vec_store(s->weights + i, vec_sub(w, scale(p->rate, direction)));
}

/* The rules. Each updates the vector at element i. */

INLINE void adam_moments(const muster_span *s, const pass *p, int64_t i)
{
    vec g = add_decay(p, gradient(s, p, i), vec_load(s->weights + i));
    vec m = blend(p->first, vec_load(s->state[0] + i), g);
    vec v = blend_square(p->second, vec_load(s->state[1] + i), g);
    vec_store(s->state[0] + i, flush(m));
    vec_store(s->state[1] + i, flush_square(v));
}

INLINE void adam_weights(const muster_span *s, const pass *p, int64_t i)
{
    vec w = scale(p->weight_keep, vec_load(s->weights + i));
    vec root = scale(p->root_scale, vec_sqrt(vec_load(s->state[1] + i)));
    descend(s, p, i, w, vec_div(vec_load(s->state[0] + i), vec_add(root, vec_splat(p->eps))));
}

INLINE void adagrad(const muster_span *s, const pass *p, int64_t i)
{
    vec w = vec_load(s->weights + i);
    vec g = add_decay(p, gradient(s, p, i), w);
    vec sum = vec_add(vec_load(s->state[0] + i), vec_mul(g, g));
    vec_store(s->state[0] + i, sum);
    descend(s, p, i, w, vec_div(g, vec_add(vec_sqrt(sum), vec_splat(p->eps))));
}

INLINE void lion(const muster_span *s, const pass *p, int64_t i)
{
    vec w = vec_load(s->weights + i);
    vec g = gradient(s, p, i);
    vec m = vec_load(s->state[0] + i);
    vec_store(s->state[0] + i, hold(blend(p->second, m, g)));
    descend(s, p, i, scale(p->weight_keep, w), sign(blend(p->first, m, g)));
}

INLINE void sgd(const muster_span *s, const pass *p, int64_t i)
{
    vec w = vec_load(s->weights + i);
    descend(s, p, i, w, add_decay(p, gradient(s, p, i), w));
}

INLINE void sgd_momentum(const muster_span *s, const pass *p, int64_t i)
{
    vec w = vec_load(s->weights + i);
    vec g = add_decay(p, gradient(s, p, i), w);
    vec m = p->first_step ? g : blend(p->first, vec_load(s->state[0] + i), g);
    vec_store(s->state[0] + i, flush(m));
    descend(s, p, i, w, p->nesterov ? vec_add(g, scale(p->first.keep, m)) : m);
}

/* With eps = 0, an element that has seen no gradient gives 0 rather than 0 / 0, which would reach
 * the whole tensor through the norm. A tail's padding is such an element. */
INLINE vec lamb_update(const pass *p, vec w, vec m, vec v)
{
    vec root = vec_add(vec_sqrt(v), vec_splat(p->eps));
    vec ratio = vec_select(vec_less(root, vec_splat(FLT_MIN)), vec_splat(0), vec_div(m, root));
    return add_decay(p, ratio, w);
}

INLINE void lamb_measure(const muster_span *s, const pass *p, int64_t i, vec_sum *weights,
                         vec_sum *updates)
{
    vec w = vec_load(s->weights + i);
    vec g = gradient(s, p, i);
    vec m = flush(blend(p->first, vec_load(s->state[0] + i), g));
    vec v = flush_square(blend_square(p->second, vec_load(s->state[1] + i), g));
    vec_store(s->state[0] + i, m);
    vec_store(s->state[1] + i, v);
    *weights = add_squares(*weights, w);
    *updates = add_squares(*updates, lamb_update(p, w, m, v));
}

/* The update is worked out again, which costs less than memory to keep it in. */
INLINE void lamb_apply(const muster_span *s, const pass *p, int64_t i)
{
    vec w = vec_load(s->weights + i);
    descend(s, p, i, w, lamb_update(p, w, vec_load(s->state[0] + i), vec_load(s->state[1] + i)));
}

#endif
