#include "load.h"

#include <math.h>
#include <stdio.h>

#include "base/array.h"

#define LIST(...) (const double[]){__VA_ARGS__}, ARRAY_LENGTH(((const double[]){__VA_ARGS__}))

static const double BASE_LR = 8;

static muster_config *load_schedule(const char *type, const char *params)
{
    char members[512];
    snprintf(members, sizeof members, "scheduler: {type: '%s', params: {%s}}", type, params);
    return load(members);
}

/* Of the second of two groups. */
static schedule_point point_of(const muster_config *config, size_t update)
{
    schedule_point point;
    muster_error err;
    require(muster_schedule_evaluate(config, (int64_t)update, 1, 2, BASE_LR, &point, &err) == 0,
            "%s\n", err.message);
    return point;
}

static void expect_rates(const char *type, const char *params, const double *rates, size_t n_rates)
{
    muster_config *config = load_schedule(type, params);
    for (size_t i = 0; i < n_rates; i++) {
        double lr = point_of(config, i + 1).lr;
        require(fabs(lr - rates[i]) < 1e-12, "%s: update %zu has %.17g\n", params, i + 1, lr);
    }
    muster_config_free(config);
}

TEST(warmup_starts_with_two_updates_at_the_minimum)
{
    expect_rates("WarmupLR", "warmup_max_lr: 1, warmup_num_steps: 4",
                 LIST(0, 0, 0.5, log2(3) / 2, 1, 1, 1));
    expect_rates("WarmupLR", "warmup_min_lr: [0, 4], warmup_num_steps: 4, warmup_type: 'Linear'",
                 LIST(4, 4, 5, 6, 7, 8, 8));
    expect_rates("WarmupLR", "warmup_num_steps: 0", LIST(0, 0, 8, 8));
}

TEST(decay_is_linear_down_to_the_minimum)
{
    expect_rates("WarmupDecayLR",
                 "warmup_min_lr: 1, warmup_max_lr: 5, warmup_num_steps: 2, total_num_steps: 6",
                 LIST(1, 1, 5, 5, 4, 3, 2, 1, 1));
    expect_rates("WarmupDecayLR", "warmup_num_steps: 2, total_num_steps: 2", LIST(0, 0, 1e-3, 0));
}

TEST(the_cosine_scales_each_groups_own_rate)
{
    expect_rates("WarmupCosineLR",
                 "warmup_num_steps: 2, warmup_type: 'linear', warmup_min_ratio: 0.25, "
                 "cos_min_ratio: 0.5, total_num_steps: 5",
                 LIST(0, 2, 5, 7, 5, 4, 4));
}

TEST(one_cycle_rises_falls_and_decays)
{
    expect_rates("OneCycle",
                 "cycle_min_lr: 1, cycle_max_lr: [9, 5], cycle_first_step_size: 2, "
                 "cycle_second_step_size: 4, decay_step_size: 2, decay_lr_rate: 2",
                 LIST(1, 3, 5, 4, 3, 2, 1, 1.0 / 2, 1.0 / 3));
    expect_rates(
        "OneCycle",
        "cycle_min_lr: 1, cycle_max_lr: 5, cycle_first_step_size: 4, cycle_first_stair_count: 2",
        LIST(1, 1, 3, 3, 5, 3, 3, 1, 1, 1));
}

TEST(one_cycle_alone_moves_the_betas)
{
    static const double BETAS[] = {0.8, 0.85, 0.8, 0.85, 0.9, 0.909};
    muster_config *cycle =
        load_schedule("OneCycle", "cycle_min_lr: 0, cycle_max_lr: 1, cycle_first_step_size: 2, "
                                  "decay_step_size: 1, decay_mom_rate: 0.01");
    for (size_t i = 0; i < ARRAY_LENGTH(BETAS); i++) {
        schedule_point point = point_of(cycle, i + 1);
        require(fabs(point.beta1 - BETAS[i]) < 1e-12 && point.beta2 == 0.99, "update %zu\n", i + 1);
    }
    muster_config *plain =
        load_schedule("OneCycle", "cycle_min_lr: 0, cycle_max_lr: 1, cycle_momentum: false");
    muster_config *warmup = load_schedule("WarmupLR", "");
    assert_true(isnan(point_of(plain, 3).beta1) && isnan(point_of(plain, 3).beta2));
    assert_true(isnan(point_of(warmup, 3).beta1) && isnan(point_of(warmup, 3).beta2));
    muster_config_free(cycle);
    muster_config_free(plain);
    muster_config_free(warmup);
}

TEST(the_range_test_climbs)
{
    expect_rates("LRRangeTest", "lr_range_test_min_lr: 2, lr_range_test_step_size: 2",
                 LIST(2, 3, 4, 5));
    expect_rates("LRRangeTest",
                 "lr_range_test_min_lr: 2, lr_range_test_step_size: 2, lr_range_test_step_rate: 3, "
                 "lr_range_test_staircase: true",
                 LIST(2, 2, 8, 8, 14));
    expect_rates("LRRangeTest",
                 "lr_range_test_min_lr: 2, lr_range_test_step_size: 2, last_batch_iteration: 9",
                 LIST(BASE_LR, 13, 14));
}

TEST(a_list_must_match_the_groups)
{
    muster_config *config = load_schedule("WarmupLR", "warmup_max_lr: [1, 2]");
    schedule_point point;
    muster_error err;
    assert_int_equal(muster_schedule_evaluate(config, 1, 0, 3, 1, &point, &err), -1);
    assert_contains(err.message, ":2:19: scheduler.params.warmup_max_lr is a list of 2");
    assert_int_equal(muster_schedule_evaluate(config, 1, 2, 2, 1, &point, &err), -1);
    assert_int_equal(muster_schedule_evaluate(config, 0, 0, 2, 1, &point, &err), -1);
    muster_config_free(config);
}

TEST(wrong_params_are_named)
{
    expect_refused("scheduler: {type: 'WarmupLr2'}", "did you mean WarmupLR?");
    expect_refused("scheduler: {type: 'WarmupDecayLR'}",
                   ":2:12: scheduler.params.total_num_steps is missing");
    expect_refused("scheduler: {type: 'WarmupLR', params: {warmup_num_steps: 0.1}}",
                   "whole number");
    expect_refused("scheduler: {type: 'WarmupLR', params: {warmup_type: 'cos'}}",
                   "use \"log\" or \"linear\"");
    expect_refused("scheduler: {type: 'WarmupLR', params: {warmup_min_lr: [0, -1]}}", "[1] is -1");
    expect_refused("scheduler: {type: 'WarmupLR', params: {warmup_min_lr: []}}", "a list of 0");
    expect_refused("scheduler: {type: 'LRRangeTest', params: {lr_range_test_step_size: 0}}",
                   "is 0");
    expect_warning("scheduler: {type: 'WarmupDecayLR', params: {total_num_steps: 5}}",
                   "ends within the warm-up of 1000 steps");
}

/* `updates` has '.' for a clean one and 'x' for an overflow. A scale of 0 stands for the end. */
static void expect_scales(const char *keys, const char *updates, const double *scales,
                          size_t n_scales)
{
    char members[256];
    snprintf(members, sizeof members, "fp16: {enabled: true, %s}", keys);
    muster_config *config = load(members);
    loss_scale scaling = loss_scale_start(&config->loss_scale);
    assert_int_equal(strlen(updates), n_scales);
    for (size_t i = 0; i < n_scales; i++) {
        bool goes_on = loss_scale_advance(&scaling, &config->loss_scale, updates[i] == 'x');
        require((goes_on ? scaling.scale : 0) == scales[i], "%s: update %zu\n", keys, i + 1);
    }
    muster_config_free(config);
}

TEST(the_loss_scale_follows_overflows)
{
    expect_scales("", "xx.x", LIST(65536, 32768, 32768, 16384));
    expect_scales("initial_scale_power: 3, loss_scale_window: 2", "x.....xx",
                  LIST(8, 8, 8, 16, 16, 32, 32, 16));
    expect_scales("initial_scale_power: 3, consecutive_hysteresis: true", "x.x.xx",
                  LIST(8, 8, 8, 8, 8, 4));
    expect_scales("initial_scale_power: 3, hysteresis: 1, min_loss_scale: 3", "xxx", LIST(4, 3, 0));
    expect_scales("loss_scale: 4, loss_scale_window: 1", "xxx...", LIST(4, 4, 4, 4, 4, 4));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(warmup_starts_with_two_updates_at_the_minimum),
        cmocka_unit_test(decay_is_linear_down_to_the_minimum),
        cmocka_unit_test(the_cosine_scales_each_groups_own_rate),
        cmocka_unit_test(one_cycle_rises_falls_and_decays),
        cmocka_unit_test(one_cycle_alone_moves_the_betas),
        cmocka_unit_test(the_range_test_climbs),
        cmocka_unit_test(a_list_must_match_the_groups),
        cmocka_unit_test(wrong_params_are_named),
        cmocka_unit_test(the_loss_scale_follows_overflows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
