#include "check.h"

#include "base/array.h"
#include "pipeline/divide.h"

enum {
    MOST_LAYERS = 12
};

/* The heaviest part, or INT64_MAX if the set bits of `cuts` do not make n_parts. */
static int64_t weigh_cuts(const int64_t *weights, int64_t n_layers, int64_t n_parts, unsigned cuts)
{
    int64_t heaviest = 0, load = 0;
    for (int64_t i = 0; i < n_layers; i++) {
        heaviest = max_i64(heaviest, load += weights[i]);
        if (cuts >> i & 1)
            load = 0, n_parts--;
    }
    return n_parts == 1 ? heaviest : INT64_MAX;
}

TEST(the_heaviest_part_is_as_light_as_any_division_makes_it)
{
    for (int number = 0; number < 5000; number++) {
        uint64_t seed = (uint64_t)number;
        int64_t n = 1 + random_below(&seed, MOST_LAYERS), n_stages = 1 + random_below(&seed, n);
        int64_t n_chunks = 1 + random_below(&seed, n / n_stages), n_parts = n_stages * n_chunks;
        int64_t weights[MOST_LAYERS], bounds[MOST_LAYERS + 1];
        int64_t range = INT64_C(1) << random_below(&seed, number % 2 ? 5 : 58);
        for (int64_t i = 0; i < n; i++)
            weights[i] = random_below(&seed, 3) ? random_below(&seed, range) : 0;
        assert_int_equal(muster_pipeline_divide(weights, n, n_stages, n_chunks, bounds, NULL), 0);
        require(bounds[0] == 0 && bounds[n_parts] == n, "seed %d\n", number);
        unsigned chosen = 0;
        for (int64_t i = 1; i < n_parts; i++) {
            require(bounds[i - 1] < bounds[i] && bounds[i] < n, "seed %d\n", number);
            chosen |= 1U << (bounds[i] - 1);
        }
        int64_t best = INT64_MAX;
        for (unsigned cuts = 0; cuts < 1U << (n - 1); cuts++)
            best = min_i64(best, weigh_cuts(weights, n, n_parts, cuts));
        require(weigh_cuts(weights, n, n_parts, chosen) == best, "seed %d\n", number);
    }
}

TEST(equal_layers_are_spread_evenly_even_if_they_weigh_nothing)
{
    for (int64_t weight = 0; weight <= 2; weight++) {
        int64_t weights[MOST_LAYERS], bounds[MOST_LAYERS + 1];
        for (int i = 0; i < MOST_LAYERS; i++)
            weights[i] = weight;
        for (int64_t n = 1; n <= MOST_LAYERS; n++) {
            assert_int_equal(muster_pipeline_divide(weights, MOST_LAYERS, n, 1, bounds, NULL), 0);
            for (int64_t i = 0; i < n; i++)
                assert_in_range(bounds[i + 1] - bounds[i], MOST_LAYERS / n,
                                divide_up(MOST_LAYERS, n));
        }
    }
}

static void expect_refused(int64_t weight, int64_t n_stages, int64_t n_chunks, const char *message)
{
    int64_t weights[] = {1, weight, 1}, bounds[4];
    muster_error err;
    assert_int_equal(muster_pipeline_divide(weights, 3, n_stages, n_chunks, bounds, &err), -1);
    assert_contains(err.message, message);
}

TEST(what_cannot_be_divided_is_refused)
{
    expect_refused(1, 0, 1, "1 or more stages");
    expect_refused(1, 4, 1, "there are 4 stages, but the model has only 3 layers");
    expect_refused(1, 2, INT64_MAX, "need a layer for each chunk");
    expect_refused(-1, 2, 1, "layer 1 weighs -1");
    expect_refused(INT64_MAX, 2, 1, "out of range");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_heaviest_part_is_as_light_as_any_division_makes_it),
        cmocka_unit_test(equal_layers_are_spread_evenly_even_if_they_weigh_nothing),
        cmocka_unit_test(what_cannot_be_divided_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
