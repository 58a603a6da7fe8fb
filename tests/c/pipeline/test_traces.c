/* The verifier against a search of every order in which a random trace's operations can meet. A
 * state of the search is the set of those that have met, with a byte of bits for each rank. */
#include "make.h"

enum {
    MOST_OPERATIONS = 7,
    ENDS = 1,
    FAILS = 2,
};

static trace t;

static uint64_t bit(int64_t rank, int64_t index)
{
    return UINT64_C(1) << (8 * rank + index);
}

/* The rank's first such operation that is under way, or -1. */
static int64_t find_open(uint64_t met, int64_t rank, pipeline_act act, int64_t peer, int64_t group)
{
    bool is_held = false;
    for (int64_t i = 0; i < t.scripts[rank].n_steps; i++) {
        const pipeline_step *step = &t.steps[rank][i];
        if (is_held && !step->is_grouped)
            break;
        if (met & bit(rank, i))
            continue;
        if (step->act == act && step->peer == peer && step->group == group)
            return i;
        is_held = true;
    }
    return -1;
}

static int search(uint64_t met);

/* Each of these returns the outcomes that can follow, or 0 if the operations cannot meet yet. */
static int try_transfer(uint64_t met, int64_t from, int64_t to, int64_t group)
{
    int64_t a = find_open(met, from, ACT_SEND, to, group);
    int64_t b = find_open(met, to, ACT_RECEIVE, from, group);
    if (a < 0 || b < 0)
        return 0;
    bool agree = t.steps[from][a].n_bytes == t.steps[to][b].n_bytes;
    return agree ? search(met | bit(from, a) | bit(to, b)) : FAILS;
}

static int try_collective(uint64_t met, int64_t group)
{
    uint64_t more = 0, sizes = 0;
    for (int64_t rank = 0; rank < t.groups[group].n_ranks; rank++) {
        int64_t i = find_open(met, rank, ACT_COLLECTIVE, 0, group);
        if (i < 0)
            return 0;
        more |= bit(rank, i);
        sizes |= UINT64_C(1) << t.steps[rank][i].n_bytes;
    }
    return sizes & (sizes - 1) ? FAILS : search(met | more);
}

static int search(uint64_t met)
{
    int outcomes = 0;
    uint64_t all = 0;
    for (int64_t group = 0; group < N_GROUPS; group++) {
        outcomes |= try_collective(met, group);
        for (int64_t from = 0; from < t.program.n_ranks; from++) {
            all |= bit(from, t.scripts[from].n_steps) - bit(from, 0);
            for (int64_t to = 0; to < t.program.n_ranks; to++)
                outcomes |= try_transfer(met, from, to, group);
        }
    }
    return outcomes ? outcomes : met == all ? ENDS : FAILS;
}

/* In one order for all ranks, which is sound. */
static void add_operation(uint64_t *seed)
{
    int64_t group = random_below(seed, N_GROUPS), n = t.groups[group].n_ranks;
    int64_t n_bytes = 1 + (random_below(seed, 4) == 0);
    if (random_below(seed, 4) == 0) {
        for (int64_t rank = 0; rank < n; rank++)
            trace_add(&t, rank, ACT_COLLECTIVE, 0, group)->n_bytes = n_bytes;
        return;
    }
    int64_t from = random_below(seed, n), to = (from + 1 + random_below(seed, n - 1)) % n;
    trace_add(&t, from, ACT_SEND, to, group)->n_bytes = n_bytes;
    trace_add(&t, to, ACT_RECEIVE, from, group)->n_bytes = n_bytes;
}

static void disturb(uint64_t *seed, pipeline_script *s)
{
    s->n_steps -= s->n_steps > 0 && random_below(seed, 30) == 0;
    for (int64_t i = 1; i < s->n_steps; i++) {
        if (random_below(seed, 6) > 0)
            continue;
        pipeline_step kept = s->steps[i];
        s->steps[i] = s->steps[i - 1];
        s->steps[i - 1] = kept;
    }
    for (int64_t i = 1; i < s->n_steps; i++)
        s->steps[i].is_grouped = s->steps[i].act != ACT_COLLECTIVE &&
                                 s->steps[i - 1].act != ACT_COLLECTIVE && random_below(seed, 2);
}

TEST(one_run_of_the_verifier_stands_for_every_order)
{
    int counts[FAILS + 1] = {0};
    for (int number = 0; number < 5000; number++) {
        uint64_t seed = (uint64_t)number;
        trace_start(&t, 2 + random_below(&seed, 4));
        t.groups[1].n_ranks = 2 + random_below(&seed, t.program.n_ranks - 1);
        for (int64_t n = 1 + random_below(&seed, MOST_OPERATIONS); n > 0; n--)
            add_operation(&seed);
        for (int64_t rank = 0; rank < t.program.n_ranks; rank++)
            disturb(&seed, &t.scripts[rank]);
        int outcome = muster_program_verify(&t.program, NULL) == 0 ? ENDS : FAILS;
        require(search(0) == outcome, "seed %d\n", number);
        counts[outcome]++;
    }
    assert_true(counts[ENDS] > 1000 && counts[FAILS] > 1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_run_of_the_verifier_stands_for_every_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
