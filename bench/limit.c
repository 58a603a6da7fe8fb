/* The bandwidth limit of a fused Adam pass: the same reads and writes, with no arithmetic.
 *
 *     cc -O2 -shared -fPIC -pthread bench/limit.c -o limit.so
 *
 * It prefetches and shares out its work as the kernels do, so that what separates the two is the
 * cost of computing. Every array is rewritten with what it held, so runs can alternate with real
 * updates on the same memory. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>

enum {
    LINE_ELEMS = 16,
    AHEAD_ELEMS = 256,
    BLOCK_ELEMS = 1 << 16,
    MAX_THREADS = 1024,
};

typedef uint32_t chunk __attribute__((vector_size(32), aligned(2), may_alias));

typedef struct {
    float *weights, *first, *second;
    const char *grads;
    char *copy;
    int64_t grad_bytes, n_elems;
    uint32_t zero; /* which the compiler cannot know, so every load and store stays */
    _Atomic int64_t next;
} job;

#ifdef __x86_64__
#define WIDEST __attribute__((target_clones("avx2", "default")))
#else
#define WIDEST
#endif

WIDEST static void stream(const job *shared, int64_t start, int64_t stop)
{
    chunk *arrays[3] = {(chunk *)(shared->weights + start), (chunk *)(shared->first + start),
                        (chunk *)(shared->second + start)};
    const char *grads = shared->grads;
    char *copy = shared->copy;
    int64_t grad_bytes = shared->grad_bytes;
    uint32_t zero = shared->zero;
    for (int64_t i = start, k = 0; stop - i >= LINE_ELEMS; i += LINE_ELEMS, k += 2) {
        __builtin_prefetch(grads + (i + AHEAD_ELEMS) * grad_bytes);
        const chunk *g = (const chunk *)(grads + i * grad_bytes);
        chunk nothing = (g[0] | g[grad_bytes / 4]) & zero;
        chunk lines[3][2];
#pragma GCC unroll 3
        for (int a = 0; a < 3; a++) {
            __builtin_prefetch((float *)&arrays[a][k] + AHEAD_ELEMS);
            lines[a][0] = arrays[a][k];
            lines[a][1] = arrays[a][k + 1];
        }
#pragma GCC unroll 3
        for (int a = 0; a < 3; a++) {
            arrays[a][k] = lines[a][0] ^ nothing;
            arrays[a][k + 1] = lines[a][1] ^ nothing;
        }
        if (copy) {
            __builtin_prefetch(copy + (i + AHEAD_ELEMS) * 2);
            *(chunk *)(copy + i * 2) ^= nothing;
        }
    }
}

static void *work(void *context)
{
    job *j = context;
    for (int64_t start; (start = atomic_fetch_add(&j->next, BLOCK_ELEMS)) < j->n_elems;)
        stream(j, start, j->n_elems - start < BLOCK_ELEMS ? j->n_elems : start + BLOCK_ELEMS);
    return NULL;
}

/* grad_type is a muster_type: 0 for fp32, else 16 bits wide. copy is NULL, or 16 bits wide, and
 * may be grads. The last n_elems % 16 elements are left out.
 * Returns 0, or -1 if it did not run on n_threads threads. */
int limit_run(float *weights, float *first, float *second, const void *grads, void *copy,
              int grad_type, int64_t n_elems, int n_threads);

int limit_run(float *weights, float *first, float *second, const void *grads, void *copy,
              int grad_type, int64_t n_elems, int n_threads)
{
    if (n_threads < 1 || n_threads > MAX_THREADS)
        return -1;
    volatile uint32_t zero = 0;
    job j = {weights, first, second, grads, copy, grad_type == 0 ? 4 : 2, n_elems, zero, 0};
    pthread_t threads[MAX_THREADS];
    int n_started = 0;
    while (n_started < n_threads - 1 && pthread_create(&threads[n_started], NULL, work, &j) == 0)
        n_started++;
    work(&j);
    for (int i = 0; i < n_started; i++)
        pthread_join(threads[i], NULL);
    return n_started == n_threads - 1 ? 0 : -1;
}
