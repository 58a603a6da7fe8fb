/* Large jobs: many threads, many spans, and shards. */
#include <math.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/pool.h"
#include "check.h"
#include "kernel/kernel.h"

enum {
    N = 1000003,
    N_SPANS = 300,
    N_RULES = 5
};

typedef struct {
    float weights[N], first[N], second[N];
    uint16_t halves[N];
    double norm;
} model;

/* Always the same, and shared with any child. */
static model *model_create(void)
{
    model *m = mmap(NULL, sizeof *m, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(m != MAP_FAILED, "no memory\n");
    uint64_t seed = 1;
    for (int i = 0; i < N; i++) {
        m->weights[i] = (float)(random_below(&seed, 2001) - 1000) / 999;
        m->halves[i] = (uint16_t)(0x3800 + random_below(&seed, 0x800) + (i % 3 ? 0 : 0x8000));
    }
    return m;
}

static muster_span span_of(model *m, int64_t start, int64_t stop, int64_t group)
{
    return (muster_span){
        .n_elems = stop - start,
        .weights = m->weights + start,
        .state = {m->first + start, m->second + start},
        .grads = m->halves + start,
        .copy = m->halves + start,
        .grad_type = MUSTER_BF16,
        .copy_type = MUSTER_BF16,
        .group = group,
    };
}

static muster_group group_of(muster_rule rule)
{
    return (muster_group){.rule = rule,
                          .step = 1,
                          .lr = 0.1,
                          .weight_decay = 0.1,
                          .beta1 = 0.9,
                          .beta2 = 0.99,
                          .eps = 1e-8,
                          .momentum = 0.9,
                          .max_trust = 10};
}

/* One LAMB tensor of several blocks, and many small ones of every rule. */
static int train(model *m)
{
    muster_group groups[N_RULES];
    for (int rule = 0; rule < N_RULES; rule++)
        groups[rule] = group_of((muster_rule)rule);
    muster_span spans[N_SPANS];
    const int64_t n_small = 1501;
    for (int64_t i = 0; i < N_SPANS - 1; i++)
        spans[i] = span_of(m, i * n_small, (i + 1) * n_small, i % N_RULES);
    spans[N_SPANS - 1] = span_of(m, (N_SPANS - 1) * n_small, N, MUSTER_LAMB);
    return muster_optimizer_step(spans, N_SPANS, groups, N_RULES, 0.3, NULL) ||
           muster_gradient_measure(spans, N_SPANS, &m->norm, NULL);
}

/* In a child, whose pool chooses its size afresh. */
static model *train_on_threads(const char *n_threads)
{
    model *m = model_create();
    pid_t child = fork();
    if (child == 0) {
        setenv("MUSTER_THREADS", n_threads, 1);
        _exit(muster_threads_count(NULL) != strtol(n_threads, NULL, 10) || train(m));
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    return m;
}

TEST(the_number_of_threads_changes_no_bit)
{
    model *alone = train_on_threads("1");
    assert_true(alone->norm > 1 && isfinite(alone->norm));
    const char *counts[] = {"2", "3", "16"};
    for (int i = 0; i < 3; i++) {
        model *m = train_on_threads(counts[i]);
        assert_memory_equal(m, alone, sizeof *m);
        munmap(m, sizeof *m);
    }
    munmap(alone, sizeof *alone);
}

TEST(lamb_on_shards_is_lamb_on_the_whole)
{
    muster_group group = group_of(MUSTER_LAMB);
    model *whole = model_create();
    muster_span span = span_of(whole, 0, N, 0);
    assert_int_equal(muster_optimizer_step(&span, 1, &group, 1, 0.5, NULL), 0);

    model *m = model_create();
    double weights = 0;
    for (int i = 0; i < N; i++)
        weights += (double)m->weights[i] * m->weights[i];
    muster_span shards[] = {span_of(m, 0, 77, 0), span_of(m, 77, 77, 0), span_of(m, 77, N, 0)};
    double sums[6] = {1, 1, 1, 1, 1, 1};
    assert_int_equal(muster_lamb_measure(shards, 3, &group, 1, 0.5, sums, NULL), 0);
    assert_true(sums[2] == 0 && sums[3] == 0);
    sums[0] = sums[2] = sums[4] = sums[0] + sums[4];
    sums[1] = sums[3] = sums[5] = sums[1] + sums[5];
    assert_true(fabs(sums[0] / weights - 1) < 1e-10);
    shards[0].grads = shards[2].grads = NULL;
    assert_int_equal(muster_lamb_apply(shards, 3, &group, 1, sums, NULL), 0);
    assert_memory_equal(m, whole, sizeof *m);
    munmap(m, sizeof *m);
    munmap(whole, sizeof *whole);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_number_of_threads_changes_no_bit),
        cmocka_unit_test(lamb_on_shards_is_lamb_on_the_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
