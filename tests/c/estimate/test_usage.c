/* What test_estimate.py cannot hold against the engine: frozen weights, and extreme sizes. */
#include "check.h"

#include "estimate/model.h"
#include "estimate/usage.h"

#define MEBI (INT64_C(1) << 20)

static usage estimate(const char *json, int64_t n_ranks, const usage_job *job)
{
    muster_config *config = NULL;
    muster_error err;
    usage u;
    require(muster_config_load_draft(CONFIG_FROM_ARGUMENT, json, n_ranks, &config, &err) == 0 &&
                usage_estimate(config, job, &u, &err) == 0,
            "%s\n", err.message);
    muster_config_free(config);
    return u;
}

TEST(frozen_weights_have_no_state_and_are_never_certain)
{
    const char *names[] = {"0.base", "0.adapter", "1.base"};
    int64_t sizes[] = {8 * MEBI, 1024, 8 * MEBI};
    int64_t frozen_bytes[] = {4, 0, 4};
    usage_job job = {names, sizes, frozen_bytes, 3, .n_moments = 2, .is_builtin = true};
    usage u = estimate("{zero_optimization: {stage: 2}}", 4, &job);
    assert_int_equal(u.bytes[ITEM_FROZEN][PLACE_HOST], 64 * MEBI);
    assert_int_equal(usage_total(&u, PLACE_HOST, EXTENT_TRAINING), 4 * 1024 + 12 * 256);

    u = estimate("{bf16: {enabled: true}, zero_optimization: {stage: 3}}", 4, &job);
    assert_int_equal(u.bytes[ITEM_FROZEN][PLACE_HOST], 8 * MEBI);
    assert_int_equal(u.bytes[ITEM_GATHERED][PLACE_HOST], 32 * MEBI);

    frozen_bytes[1] = 4;
    u = estimate("{zero_optimization: {stage: 3}}", 4, &job);
    assert_int_equal(usage_total(&u, PLACE_HOST, EXTENT_TRAINING), 0);
    job.n_params = 0;
    u = estimate("{zero_optimization: {stage: 3}}", 4, &job);
    assert_int_equal(usage_total(&u, PLACE_HOST, EXTENT_PEAK), 0);
}

TEST(an_imagined_model_has_its_count_at_any_size)
{
    for (int64_t n_elems = 1; n_elems <= INT64_C(1000000000000000); n_elems = 7 * n_elems + 3) {
        model_outline model;
        assert_int_equal(model_imagine(n_elems, &model, NULL), 0);
        assert_int_equal(model.n_elems, n_elems);
        usage_job job = {(const char *const *)model.names, model.sizes, .n_params = model.n_params,
                         .n_moments = 2, .is_builtin = true};
        usage u = estimate("{zero_optimization: {stage: 3}}", MEBI, &job);
        assert_true(usage_total(&u, PLACE_HOST, EXTENT_TRAINING) >= 16 * n_elems / MEBI);
        model_clear(&model);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(frozen_weights_have_no_state_and_are_never_certain),
        cmocka_unit_test(an_imagined_model_has_its_count_at_any_size),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
