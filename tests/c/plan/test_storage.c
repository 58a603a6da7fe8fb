#include "check.h"

#include "base/array.h"
#include "config/load.h"
#include "plan/storage.h"

#define BF16 "bf16: {enabled: true}\n"
#define FP16 "fp16: {enabled: true}\n"
#define STAGE(n) "zero_optimization: {stage: " #n "}\n"
#define OFFLOAD(n) "zero_optimization: {stage: " #n ", offload_optimizer: {device: 'cpu'}}\n"
#define ACCUMULATES(type) "data_types: {grad_accum_dtype: '" #type "'}\n"
#define SENDS(type) "communication_data_type: '" #type "'\n"

static const char *const NAMES[] = {"embed.weight", "head.bias"};

static int decide(const char *members, int64_t n_ranks, bool has_device, const char *first_type,
                  const char *second_type, storage_plan *out, muster_error *err)
{
    text whole = with_batch(members);
    muster_config *config = load_whole(text_view(&whole), n_ranks);
    const char *const types[] = {first_type, second_type};
    int status =
        muster_storage_plan(config, has_device, NAMES, types, first_type ? 2 : 0, out, err);
    muster_config_free(config);
    text_clear(&whole);
    return status;
}

static storage_plan plan_weights(const char *members, const char *first, const char *second)
{
    storage_plan plan;
    muster_error err;
    require(decide(members, 2, true, first, second, &plan, &err) == 0, "%s\n", err.message);
    return plan;
}

static void expect_types_refused(const char *members, const char *first, const char *second,
                                 const char *message)
{
    storage_plan plan;
    muster_error err;
    assert_int_equal(decide(members, 2, true, first, second, &plan, &err), -1);
    assert_contains(err.message, message);
}

TEST(the_model_keeps_its_type_unless_a_precision_is_named)
{
    assert_int_equal(plan_weights("", "float32", "float32").weight_type, MUSTER_FP32);
    assert_int_equal(plan_weights("", NULL, NULL).weight_type, MUSTER_FP32);
    storage_plan kept = plan_weights("", "bfloat16", "bfloat16");
    assert_int_equal(kept.weight_type, MUSTER_BF16);
    assert_int_equal(kept.accumulation_type, MUSTER_BF16);
    assert_false(kept.casts_model);

    assert_int_equal(plan_weights(BF16, "float64", "float16").weight_type, MUSTER_BF16);
    assert_int_equal(plan_weights(FP16, "bfloat16", "float32").weight_type, MUSTER_FP16);
    assert_true(plan_weights(BF16, "bfloat16", "bfloat16").casts_model);
}

TEST(types_that_cannot_be_trained_are_named)
{
    expect_types_refused("", "float32", "bfloat16",
                         "head.bias is bfloat16 but embed.weight is float32");
    expect_types_refused("", "float16", "float16", "embed.weight is float16, which needs loss");
    expect_types_refused("", "float64", "float64", "embed.weight is float64; call model.float()");
    expect_types_refused("", "complex64", "complex64", "embed.weight is complex64; only fp32");
    expect_types_refused(BF16, "float32", "complex64", "head.bias is complex64; only fp32");
    expect_types_refused(FP16, "float32", "float8_e4m3fn", "head.bias is float8_e4m3fn; only fp32");
}

TEST(gradients_get_their_types_and_their_homes)
{
    const struct {
        const char *members;
        int64_t n_ranks;
        muster_type accumulation, communication;
        bool has_homes;
    } cases[] = {
        {STAGE(0), 2, MUSTER_FP32, MUSTER_FP32, true},
        {STAGE(1) FP16, 2, MUSTER_FP16, MUSTER_FP16, true},
        {STAGE(2) BF16, 2, MUSTER_BF16, MUSTER_BF16, false},
        {OFFLOAD(1) BF16, 2, MUSTER_BF16, MUSTER_BF16, true},
        /* A home is reduced as it is; a slot needs no more bits than the gradient has. */
        {STAGE(1) BF16 ACCUMULATES(fp32), 2, MUSTER_FP32, MUSTER_FP32, true},
        {STAGE(2) BF16 ACCUMULATES(fp32), 2, MUSTER_FP32, MUSTER_BF16, false},
        {STAGE(1) BF16 SENDS(fp32), 2, MUSTER_BF16, MUSTER_FP32, false},
        {STAGE(0) SENDS(bf16), 2, MUSTER_FP32, MUSTER_BF16, false},
        {STAGE(1) BF16 ACCUMULATES(fp32) SENDS(fp32), 2, MUSTER_FP32, MUSTER_FP32, true},
        {STAGE(2) BF16 ACCUMULATES(fp32) SENDS(fp32), 2, MUSTER_FP32, MUSTER_FP32, false},
        /* A lone rank sends nothing, and its shard is whole. */
        {STAGE(2) SENDS(bf16), 1, MUSTER_FP32, MUSTER_FP32, true},
        {OFFLOAD(2) BF16, 1, MUSTER_BF16, MUSTER_BF16, false},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        storage_plan plan;
        assert_int_equal(
            decide(cases[i].members, cases[i].n_ranks, true, "float32", "float32", &plan, NULL), 0);
        require(plan.accumulation_type == cases[i].accumulation, "case %zu\n", i);
        require(plan.communication_type == cases[i].communication, "case %zu\n", i);
        require(plan.has_homes == cases[i].has_homes, "case %zu\n", i);
    }
}

TEST(only_a_model_on_a_device_is_offloaded)
{
    assert_true(plan_weights(OFFLOAD(2), "float32", "float32").is_offloaded);
    assert_false(plan_weights(STAGE(2), "float32", "float32").is_offloaded);
    storage_plan on_host;
    assert_int_equal(decide(OFFLOAD(2), 1, false, "float32", "float32", &on_host, NULL), 0);
    assert_false(on_host.is_offloaded);
    assert_true(on_host.has_homes);
}

TEST(a_divided_model_limits_the_stage)
{
    for (int stage = 0; stage <= 3; stage++) {
        muster_config config = {.stage = stage};
        muster_error err;
        storage_plan plan = {0};
        assert_int_equal(muster_storage_fit_division(&config, false, &plan, &err), -(stage > 2));
        assert_false(plan.has_homes);
        if (stage > 2)
            assert_contains(err.message, "stage is 3, but mpu divides the model; use 0, 1 or 2");
        assert_int_equal(muster_storage_fit_division(&config, true, &plan, &err), -(stage > 1));
        if (stage > 1)
            assert_contains(err.message, "but the model is a pipeline; use 0 or 1");
    }
}

TEST(a_pipeline_gives_its_gradients_homes)
{
    muster_config config = {.stage = 1};
    storage_plan plan = plan_weights(BF16 STAGE(1) ACCUMULATES(fp32) SENDS(bf16), NULL, NULL);
    assert_false(plan.has_homes);
    assert_int_equal(muster_storage_fit_division(&config, true, &plan, NULL), 0);
    assert_true(plan.has_homes);
    assert_int_equal(plan.accumulation_type, MUSTER_FP32);
    assert_int_equal(plan.communication_type, MUSTER_FP32);

    plan = plan_weights(BF16 STAGE(1) ACCUMULATES(bf16) SENDS(bf16), NULL, NULL);
    assert_int_equal(muster_storage_fit_division(&config, true, &plan, NULL), 0);
    assert_true(plan.has_homes);
    assert_int_equal(plan.accumulation_type, MUSTER_BF16);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_model_keeps_its_type_unless_a_precision_is_named),
        cmocka_unit_test(types_that_cannot_be_trained_are_named),
        cmocka_unit_test(gradients_get_their_types_and_their_homes),
        cmocka_unit_test(only_a_model_on_a_device_is_offloaded),
        cmocka_unit_test(a_divided_model_limits_the_stage),
        cmocka_unit_test(a_pipeline_gives_its_gradients_homes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
