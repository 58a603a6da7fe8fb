/* The public C interface of muster: its version, its instruction set and its optimizer steps.
 *
 * A function that can fail returns 0 on success. Otherwise it returns -1 and describes the cause
 * in *err, which may be NULL. The library never prints or exits. */
#ifndef MUSTER_H
#define MUSTER_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MUSTER_API __attribute__((visibility("default")))

#define MUSTER_VERSION "0.1.0"

typedef struct {
    char message[1024]; /* UTF-8, always terminated */
} muster_error;

typedef enum {
    MUSTER_FP32 = 0,
    MUSTER_BF16 = 1,
    MUSTER_FP16 = 2,
} muster_type;

typedef enum {
    MUSTER_ADAM = 0,    /* state: first moment, second moment. AdamW is MUSTER_DECOUPLED_DECAY */
    MUSTER_ADAGRAD = 1, /* state: sum of squares */
    MUSTER_LION = 2,    /* state: moment */
    MUSTER_LAMB = 3,    /* state: first moment, second moment */
    MUSTER_SGD = 4,     /* state: momentum buffer, or none when the momentum is 0 */
} muster_rule;

enum {
    MUSTER_DECOUPLED_DECAY = 1,    /* Adam: decay the weight, rather than add to the gradient */
    MUSTER_NO_BIAS_CORRECTION = 2, /* Adam, LAMB */
    MUSTER_NESTEROV = 4,           /* SGD */
    MUSTER_MAXIMIZE = 8,           /* any rule: negate the gradient */
};

/* How one group of spans is updated. A rule ignores the fields that it does not name. */
typedef struct {
    muster_rule rule;
    uint32_t flags;
    int64_t step; /* this update's number, from 1. SGD's first copies the gradient to its buffer */
    double lr;
    double weight_decay;
    double beta1, beta2;         /* Adam, Lion, LAMB */
    double eps;                  /* Adam, Adagrad, LAMB */
    double momentum, dampening;  /* SGD */
    double lr_decay;             /* Adagrad */
    double min_trust, max_trust; /* LAMB: the bounds of norm(weights) / norm(update) */
} muster_group;

/* A run of consecutive elements in host memory, each array aligned to its element's size. */
typedef struct {
    int64_t n_elems;
    float *weights;
    float *state[2];   /* as muster_rule lists them; zero before the first update */
    const void *grads; /* of grad_type; never written, unless it is also `copy` */
    void *copy;        /* NULL, or where the new weights also go, as copy_type. It may be `grads`
                          itself when the types are of one size; no other arrays overlap */
    muster_type grad_type;
    muster_type copy_type; /* MUSTER_BF16 or MUSTER_FP16 */
    int64_t group;         /* an index into the groups */
} muster_span;

/* The version of the library that is loaded, such as "0.1.0". */
MUSTER_API const char *muster_version_get(void);

/* The instruction set of the kernels in use: "avx512", "avx2", "sse2", "neon" or "portable".
 * It is the best that both the CPU and the OS support, capped by MUSTER_ISA.
 * Returns NULL, and fills *err, when MUSTER_ISA names none of them. The first success fixes it. */
MUSTER_API const char *muster_isa_get(muster_error *err);

/* Updates every span in one fused pass, from its gradients times grad_scale. For LAMB each span
 * is one whole tensor. The result does not depend on the number of threads or on the instruction
 * set. Gradients that are not finite are not caught here: see muster_gradient_measure().
 * On failure nothing has been written. Safe from any thread, and after fork(). */
MUSTER_API int muster_optimizer_step(const muster_span *spans, int64_t n_spans,
                                     const muster_group *groups, int64_t n_groups,
                                     double grad_scale, muster_error *err);

/* Sets *out to the sum of the squares of all spans' gradients; reads only n_elems, grads and
 * grad_type. The sum is finite exactly when every gradient is, and right to 1 part in a million. */
MUSTER_API int muster_gradient_measure(const muster_span *spans, int64_t n_spans, double *out,
                                       muster_error *err);

#ifdef __cplusplus
}
#endif

#endif
