/* The update rules, the norm and the casts. The build compiles this file once for each header of
 * vec/, which it names in VEC_HEADER; vec/portable.h defines the vocabulary.
 *
 * The rules use no fused multiply-add and no approximate reciprocal, so every instruction set
 * gives the same bits, and replicas on unlike nodes stay equal. They wait on memory either way. */
#include <float.h>

#include "base/array.h"
#include "base/type.h"
#include "kernel/variant.h"

#include VEC_HEADER

#define INLINE static inline __attribute__((always_inline))

enum {
    LINE_VECS = LINE_ELEMS / VEC_LANES,
    /* Hardware prefetchers stop at the end of each 4 KiB page; these distances bridge it. */
    UPDATE_AHEAD_ELEMS = 256,
    STREAM_AHEAD_BYTES = 2048,    /* for loops that spend far less time on an element */
    STAGE_ELEMS = 2 * LINE_ELEMS, /* see walk() */
    SHORT_RUN_ELEMS = 8 * LINE_ELEMS,
};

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

INLINE void prefetch(const void *array, muster_type type, int64_t i)
{
    if (array)
        __builtin_prefetch((const char *)array + i * type_bytes(type));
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

INLINE void cast(const muster_span *s, int64_t i)
{
    vec x = load(s->grads, s->grad_type, i);
    if (s->copy_type == MUSTER_FP32)
        vec_store((float *)s->copy + i, x);
    else
        store_half(s->copy, s->copy_type, i, x);
}

/* `loop` is a constant in every caller, so only one case is compiled into each. */
INLINE void step(loop_id loop, const muster_span *s, const pass *p, int64_t i, vec_sum *first,
                 vec_sum *second)
{
    if (loop == LOOP_ADAM)
        adam_moments(s, p, i);
    else if (loop == LOOP_ADAGRAD)
        adagrad(s, p, i);
    else if (loop == LOOP_LION)
        lion(s, p, i);
    else if (loop == LOOP_SGD)
        sgd(s, p, i);
    else if (loop == LOOP_SGD_MOMENTUM)
        sgd_momentum(s, p, i);
    else if (loop == LOOP_LAMB_MEASURE)
        lamb_measure(s, p, i, first, second);
    else if (loop == LOOP_LAMB_APPLY)
        lamb_apply(s, p, i);
    else if (loop == LOOP_NORM)
        *first = add_squares(*first, load(s->grads, s->grad_type, i));
    else
        cast(s, i);
}

INLINE void prefetch_line(loop_id loop, const muster_span *s, int64_t i)
{
    if (loop == LOOP_NORM || loop == LOOP_CAST) {
        i += STREAM_AHEAD_BYTES / type_bytes(s->grad_type);
    } else {
        i += UPDATE_AHEAD_ELEMS;
        prefetch(s->weights, MUSTER_FP32, i);
        prefetch(s->state[0], MUSTER_FP32, i);
        prefetch(s->state[1], MUSTER_FP32, i);
    }
    prefetch(s->grads, s->grad_type, i);
    if (loop != LOOP_NORM)
        prefetch(s->copy, s->copy_type, i);
}

/* There is one partial sum for each place in a line, whatever the width of a vector. */
INLINE double total(const vec_sum partial[LINE_VECS])
{
    double places[LINE_ELEMS];
    for (int64_t k = 0; k < LINE_VECS; k++)
        vec_sum_store(places + k * VEC_LANES, partial[k]);
    double sum = 0;
    for (int k = 0; k < LINE_ELEMS; k++)
        sum += places[k];
    return sum;
}

INLINE void adam_weights_line(const muster_span *s, const pass *p, int64_t i)
{
#pragma GCC unroll 4
    for (int64_t k = 0; k < LINE_ELEMS; k += VEC_LANES)
        adam_weights(s, p, i + k);
}

INLINE void copy_line(const muster_span *s, int64_t i)
{
#pragma GCC unroll 4
    for (int64_t k = 0; k < LINE_ELEMS; k += VEC_LANES)
        store_half(s->copy, s->copy_type, i + k, vec_load(s->weights + i + k));
}

INLINE bool has_line(const muster_span *s, int64_t i)
{
    return (uint64_t)i < (uint64_t)s->n_elems;
}

/* From a gradient to its 16-bit weight is one chain of dependent operations, too long for a CPU to
 * overlap with many others. So it is cut into stages, each a few lines behind the last, whose
 * results it rereads from the cache. The copy thus also lands on gradients already used.
 *
 * s and p come by value: no store can change a local, so their fields stay in registers. */
INLINE void walk(loop_id loop, muster_span s, pass p, double sums[2])
{
    vec_sum first[LINE_VECS];
    vec_sum second[LINE_VECS];
    for (int k = 0; k < LINE_VECS; k++)
        first[k] = second[k] = vec_sum_zero();
    bool updates = loop != LOOP_NORM && loop != LOOP_CAST;
    int64_t copy_lag = updates ? 2 * STAGE_ELEMS : 0;
    for (int64_t i = 0; i < s.n_elems + copy_lag; i += LINE_ELEMS) {
        if (has_line(&s, i)) {
            prefetch_line(loop, &s, i);
#pragma GCC unroll 4
            for (int64_t k = 0; k < LINE_VECS; k++)
                step(loop, &s, &p, i + k * VEC_LANES, &first[k], &second[k]);
        }
        if (loop == LOOP_ADAM && has_line(&s, i - STAGE_ELEMS))
            adam_weights_line(&s, &p, i - STAGE_ELEMS);
        if (updates && s.copy && has_line(&s, i - copy_lag))
            copy_line(&s, i - copy_lag);
    }
    sums[0] += total(first);
    sums[1] += total(second);
}

#define DEFINE_LOOP(name, loop)                                                                    \
    static void name(const muster_span *span, const pass *p, double sums[2])                       \
    {                                                                                              \
        walk(loop, *span, *p, sums);                                                               \
    }

DEFINE_LOOP(run_adam, LOOP_ADAM)
DEFINE_LOOP(run_adagrad, LOOP_ADAGRAD)
DEFINE_LOOP(run_lion, LOOP_LION)
DEFINE_LOOP(run_sgd, LOOP_SGD)
DEFINE_LOOP(run_sgd_momentum, LOOP_SGD_MOMENTUM)
DEFINE_LOOP(run_lamb_measure, LOOP_LAMB_MEASURE)
DEFINE_LOOP(run_lamb_apply, LOOP_LAMB_APPLY)
DEFINE_LOOP(run_exact_norm, LOOP_NORM)
DEFINE_LOOP(run_cast, LOOP_CAST)

/* Widening every element to a double takes longer than reading 16 bits from memory. But the square
 * of a 16-bit value is exact in fp32, so short runs are added there, and only their sums widened.
 */
INLINE double quick_norm(const uint16_t *grads, muster_type type, int64_t n_elems)
{
    vec_sum partial[LINE_VECS];
    for (int k = 0; k < LINE_VECS; k++)
        partial[k] = vec_sum_zero();
    for (int64_t start = 0; start < n_elems; start += SHORT_RUN_ELEMS) {
        int64_t stop = min_i64(start + SHORT_RUN_ELEMS, n_elems);
#pragma GCC unroll 4
        for (int64_t k = 0; k < LINE_VECS; k++) {
            vec run = vec_splat(0);
            for (int64_t i = start + k * VEC_LANES; i < stop; i += LINE_ELEMS) {
                prefetch(grads, type, i + STREAM_AHEAD_BYTES / 2);
                vec g = load(grads, type, i);
                run = vec_add(run, vec_mul(g, g));
            }
            partial[k] = vec_sum_add_products(partial[k], run, vec_splat(1));
        }
    }
    return total(partial);
}

static void run_norm(const muster_span *span, const pass *p, double sums[2])
{
    double quick = 0;
    if (span->grad_type == MUSTER_BF16)
        quick = quick_norm(span->grads, MUSTER_BF16, span->n_elems);
    else if (span->grad_type == MUSTER_FP16)
        quick = quick_norm(span->grads, MUSTER_FP16, span->n_elems);
    /* Outside this range, squares may have overflowed fp32, or been lost below it. */
    if (quick > 0x1p-100 && quick <= DBL_MAX)
        sums[0] += quick;
    else
        run_exact_norm(span, p, sums);
}

const variant VEC_VARIANT = {
    .isa = VEC_ISA,
    .loops =
        {
            [LOOP_ADAM] = run_adam,
            [LOOP_ADAGRAD] = run_adagrad,
            [LOOP_LION] = run_lion,
            [LOOP_SGD] = run_sgd,
            [LOOP_SGD_MOMENTUM] = run_sgd_momentum,
            [LOOP_LAMB_MEASURE] = run_lamb_measure,
            [LOOP_LAMB_APPLY] = run_lamb_apply,
            [LOOP_NORM] = run_norm,
            [LOOP_CAST] = run_cast,
        },
};
