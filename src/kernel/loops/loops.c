/* The loops of one variant: they carry the rules, the norm and the casts over memory. The build
 * compiles this file once for each header of vec/. */
#include <float.h>

#include "base/array.h"
#include "base/type.h"
#include "kernel/loops/rules.h"
#include "kernel/variant.h"

enum {
    LINE_VECS = LINE_ELEMS / VEC_LANES,
    /* Hardware prefetchers stop at the end of each 4 KiB page; these distances bridge it. */
    UPDATE_AHEAD_ELEMS = 256,
    STREAM_AHEAD_BYTES = 2048,    /* for loops that spend far less time on an element */
    STAGE_ELEMS = 2 * LINE_ELEMS, /* see advance() */
    SHORT_RUN_ELEMS = 8 * LINE_ELEMS,
};

INLINE void prefetch(const void *array, muster_type type, int64_t i)
{
    /* In integers, since the place may lie past the array's end. */
    uintptr_t place = (uintptr_t)array + (uintptr_t)(i * type_bytes(type));
    __builtin_prefetch((const void *)place); /* NOLINT(performance-no-int-to-ptr) */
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
        if (loop != LOOP_SGD)
            prefetch(s->state[0], MUSTER_FP32, i);
        if (loop == LOOP_ADAM || loop == LOOP_LAMB_MEASURE || loop == LOOP_LAMB_APPLY)
            prefetch(s->state[1], MUSTER_FP32, i);
    }
    if (loop != LOOP_LAMB_APPLY)
        prefetch(s->grads, s->grad_type, i);
    if (loop != LOOP_NORM && s->copy)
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

typedef struct {
    vec_sum first[LINE_VECS], second[LINE_VECS];
} partial_sums;

INLINE bool has_line(const muster_span *s, int64_t i)
{
    return (uint64_t)i < (uint64_t)s->n_elems;
}

INLINE int64_t copy_lag(loop_id loop)
{
    return loop == LOOP_NORM || loop == LOOP_CAST ? 0 : 2 * STAGE_ELEMS;
}

/* From a gradient to its 16-bit weight is one chain of dependent operations, too long for a CPU to
 * overlap with many others. So it is cut into stages, each a few lines behind the last, whose
 * results it rereads from the cache. The copy thus also lands on gradients already used.
 *
 * Away from the span's ends every stage has a line, and `is_inside` spares it the asking. */
INLINE void advance(loop_id loop, const muster_span *s, const pass *p, int64_t i, bool is_inside,
                    partial_sums *sums)
{
    if (is_inside || has_line(s, i)) {
        prefetch_line(loop, s, i);
#pragma GCC unroll 4
        for (int64_t k = 0; k < LINE_VECS; k++)
            step(loop, s, p, i + k * VEC_LANES, &sums->first[k], &sums->second[k]);
    }
    if (loop == LOOP_ADAM && (is_inside || has_line(s, i - STAGE_ELEMS)))
        adam_weights_line(s, p, i - STAGE_ELEMS);
    if (copy_lag(loop) > 0 && s->copy && (is_inside || has_line(s, i - copy_lag(loop))))
        copy_line(s, i - copy_lag(loop));
}

/* Goes from line i to the span's end, with the types as constants. */
INLINE void stride(loop_id loop, muster_span s, pass p, int64_t i, muster_type type,
                   partial_sums *sums)
{
    s.grad_type = s.copy_type = type;
    s.copy = type == MUSTER_FP32 ? NULL : s.copy;
    p.adds_decay = false;
    for (; i < s.n_elems; i += LINE_ELEMS)
        advance(loop, &s, &p, i, true, sums);
}

/* AdamW is nearly as heavy on the CPU as on its memory, so the usual cases get loops that test
 * nothing: fp32 throughout, or one 16-bit type in and out. Returns whether this was one. */
INLINE bool try_stride(loop_id loop, muster_span s, pass p, int64_t i, partial_sums *sums)
{
    if (loop != LOOP_ADAM || p.adds_decay || i != copy_lag(loop) || i >= s.n_elems)
        return false;
    if (s.grad_type == MUSTER_FP32 && !s.copy)
        stride(loop, s, p, i, MUSTER_FP32, sums);
    else if (!s.copy || s.copy_type != s.grad_type)
        return false;
    else if (s.grad_type == MUSTER_BF16)
        stride(loop, s, p, i, MUSTER_BF16, sums);
    else
        stride(loop, s, p, i, MUSTER_FP16, sums);
    return true;
}

/* s and p come by value: no store can change a local, so their fields stay in registers. */
INLINE void walk(loop_id loop, muster_span s, pass p, double sums[2])
{
    partial_sums partial;
    for (int k = 0; k < LINE_VECS; k++)
        partial.first[k] = partial.second[k] = vec_sum_zero();
    for (int64_t i = 0; i < s.n_elems + copy_lag(loop); i += LINE_ELEMS) {
        if (try_stride(loop, s, p, i, &partial))
            i = s.n_elems;
        advance(loop, &s, &p, i, false, &partial);
    }
    sums[0] += total(partial.first);
    sums[1] += total(partial.second);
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
