#include "load.h"

#include <inttypes.h>
#include <stdio.h>

TEST(the_defaults_are_deepspeeds)
{
    muster_config *config = load("");
    assert_true(config->precision == MUSTER_FP32 && config->max_grad_norm == 1);
    assert_true(config->stage == 0 && !config->offloads_optimizer);
    assert_true(config->max_bucket_elems == 500000000 && config->steps_per_print == 0);
    assert_true(config->max_skipped_updates == 50 && !config->report_file);
    assert_true(!config->optimizer_class && config->schedule.kind == SCHEDULE_NONE);
    assert_true(!config->loss_scale.is_dynamic && config->loss_scale.initial == 1);
    muster_config_free(config);
}

TEST(values_reach_their_fields)
{
    muster_config *config = load(
        "fp16: {enabled: True, auto_cast: 'yes', loss_scale: '128'}\n"
        "data_types: {grad_accum_dtype: 'torch.float32', param_dtype: 'half'}\n"
        "communication_data_type: BF16\ngradient_clipping: 0.25\nsteps_per_print: 1e2\n"
        "zero_optimization: {stage: '2', reduce_bucket_size: 7e6, allgather_bucket_size: 5000.5,\n"
        "  offload_optimizer: {device: ' CPU '}}\n"
        "zero_allow_untested_optimizer: 1\ndataloader_drop_last: true\n"
        "muster: {max_skipped_updates: 3, report_file: 'a b.jsonl'}");
    assert_true(config->precision == MUSTER_FP16 && config->casts_inputs);
    assert_true(!config->loss_scale.is_dynamic && config->loss_scale.initial == 128);
    assert_true(config->has_accumulation_type && config->accumulation_type == MUSTER_FP32);
    assert_true(config->has_communication_type && config->communication_type == MUSTER_BF16);
    assert_true(config->max_grad_norm == 0.25 && config->steps_per_print == 100);
    assert_true(config->stage == 2 && config->max_bucket_elems == 5000 &&
                config->offloads_optimizer);
    assert_true(config->allows_untested_optimizer && config->loader_drops_last);
    assert_int_equal(config->max_skipped_updates, 3);
    assert_string_equal(config->report_file, "a b.jsonl");
    assert_string_equal(config->warnings, "");
    muster_config_free(config);
}

static char *describe(const char *members)
{
    muster_config *config = load(members);
    char *description = NULL;
    require(muster_config_describe(config, &description, NULL) == 0, "no memory\n");
    muster_config_free(config);
    return description;
}

static void expect_alike(const char *first, const char *second, bool are_alike)
{
    char *a = describe(first);
    char *b = describe(second);
    require((strcmp(a, b) == 0) == are_alike, "%s\n%s\n", a, b);
    muster_string_free(a);
    muster_string_free(b);
}

TEST(other_spellings_mean_the_same)
{
    expect_alike("zero_optimization: true", "zero_optimization: {stage: 1}", true);
    expect_alike("zero_optimization: false", "", true);
    expect_alike("bfloat16: {enabled: true}", "bf16: {enabled: 'true'}", true);
    expect_alike("bfloat16: {enabled: true}\nbf16: {enabled: false}", "", true);
    expect_alike("zero_optimization: {cpu_offload: true}",
                 "zero_optimization: {offload_optimizer: {device: 'cpu'}}", true);
    expect_alike("steps_per_print: Infinity\ngradient_clipping: inf", "gradient_clipping: 0", true);
    expect_alike("fp16: {enabled: false, loss_scale: 4}\nwall_clock_breakdown: true", "", true);
    expect_alike("optimizer: {type: 'adam'}", "optimizer: {type: 'AdamW', params: {lr: 1e-3}}",
                 true);
    expect_alike("scheduler: {type: 'steplr', params: {gamma: 1.0, step_size: '2'}}",
                 "scheduler: {type: 'StepLR', params: {step_size: 2, gamma: 1}}", true);
}

TEST(other_meanings_are_described_apart)
{
    expect_alike("gradient_accumulation_steps: 2", "", false);
    expect_alike("zero_optimization: {allgather_bucket_size: 9}", "", false);
    expect_alike("fp16: {enabled: true, hysteresis: 3}", "fp16: {enabled: true}", false);
    expect_alike("optimizer: {type: 'Lion', params: {betas: [0.9, 0.99]}}",
                 "optimizer: {type: 'Lion'}", false);
    expect_alike("scheduler: {type: 'WarmupLR', params: {warmup_type: 'linear'}}",
                 "scheduler: {type: 'WarmupLR'}", false);
}

TEST(a_leftover_auto_means_the_default)
{
    static const char QUIET[] =
        "fp16: {enabled: 'auto'}\nsteps_per_print: auto\ngradient_accumulation_steps: auto\n"
        "zero_optimization: {stage: 'auto', reduce_bucket_size: 'auto'}";
    expect_silence(QUIET);
    expect_alike(QUIET, "", true);
    expect_warning("gradient_clipping: auto",
                   "is \"auto\", and nothing has filled it in; using 1\n");
    expect_warning("optimizer: {type: 'Adam', params: {eps: null}}", "is null; using 1e-08\n");
    expect_refused("gradient_clipping: null", "is null; use a number above 0, or 0 for no");
    expect_refused("gradient_clipping: 'none'", "or 0 for no clipping");
    expect_warning("optimizer: {type: 'Adam', params: {betas: 'auto'}}", "using [0.9, 0.999]\n");
    expect_warning("scheduler: {type: 'WarmupLR', params: {warmup_max_lr: 'auto'}}",
                   "using the optimizer's rate\n");
    expect_refused("scheduler: {type: 'WarmupDecayLR', params: {total_num_steps: 'auto'}}",
                   "total_num_steps is \"auto\", and nothing has filled it in");
    expect_refused("optimizer: {type: 'auto'}", "nothing has filled it in");
    expect_whole_refused("{train_batch_size: 'auto'}", 1, "nothing has filled it in");
}

TEST(keys_that_disagree_are_named)
{
    expect_warning("fp16: {enabled: true, type: 'bfloat16'}", "but the model is trained in fp16");
    expect_silence("fp16: {enabled: true, type: 'fp16'}");
    expect_warning("scheduler: {type: 'WarmupLR', params: {warmup_min_lr: 2, warmup_max_lr: 1}}",
                   "warmup_min_lr is 2, which is above warmup_max_lr (1)");
    expect_warning("scheduler: {type: 'OneCycle', params: {cycle_min_lr: 2, cycle_max_lr: 1}}",
                   "cycle_min_lr is 2, which is above cycle_max_lr (1)");
    expect_refused("fp16: {enabled: true}\nbfloat16: {enabled: true}",
                   ":3:21: bfloat16.enabled is true, and so is fp16.enabled");
    expect_refused("data_types: {param_dtype: 'bf16'}", "make it fp32");
    expect_refused("fp16: {enabled: true, loss_scale_window: 0}", "needs 1 or more");
    expect_refused("fp16: {enabled: true, initial_scale_power: 2, min_loss_scale: 8}",
                   "initial scale, 4");
    expect_warning("bfloat16: {enabled: true}\nbf16: {enabled: false}", "overrides it");
    expect_warning("muster: {report_file: 'r'}", "set steps_per_print");
}

/* A size of 0 is left out. The oracle searches for the sizes, and divides nothing. */
static void check_batch(int64_t total, int64_t micro, int64_t n_steps, int64_t n_ranks)
{
    static const char *const NAMES[] = {"train_batch_size", "train_micro_batch_size_per_gpu",
                                        "gradient_accumulation_steps"};
    int64_t sizes[] = {total, micro, n_steps};
    text json = {0};
    text_add(&json, "_: 0\n");
    for (size_t i = 0; i < 3; i++) {
        if (sizes[i] > 0)
            text_format(&json, "%s: %" PRId64 "\n", NAMES[i], sizes[i]);
    }
    muster_config *config = NULL;
    muster_config_load(CONFIG_FROM_DICT, text_view(&json), n_ranks, &config, NULL);
    int64_t fixed_steps = n_steps == 0 && !(total && micro) ? 1 : n_steps;
    int n_solutions = 0;
    for (int64_t m = 1; m <= 12 && (total || micro); m++) {
        for (int64_t g = 1; g <= 12; g++) {
            if ((micro && m != micro) || (fixed_steps && g != fixed_steps) ||
                (total && m * g * n_ranks != total))
                continue;
            n_solutions++;
            require(config && config->micro_batch == m && config->n_accumulation_steps == g &&
                        config->total_batch == m * g * n_ranks,
                    "%s\n", text_view(&json));
        }
    }
    require(n_solutions == (config != NULL), "%s\n", text_view(&json));
    muster_config_free(config);
    text_clear(&json);
}

TEST(the_batch_rule_holds_for_all_small_sizes)
{
    for (int64_t i = 0; i < INT64_C(13) * 5 * 5 * 3; i++)
        check_batch(i % 13, i / 13 % 5, i / 65 % 5, 1 + i / 325);
}

TEST(batch_faults_show_the_arithmetic)
{
    expect_whole_refused("{train_batch_size: 8}", 3,
                         "is 8, which is not a multiple of ranks (3); use one, such as 9");
    expect_refused("train_micro_batch_size_per_gpu: 2\ngradient_accumulation_steps: 3",
                   "is 8, but train_micro_batch_size_per_gpu (2) x gradient_accumulation_steps (3) "
                   "x ranks (2) is 12");
    expect_whole_refused("{gradient_accumulation_steps: 2}", 1, "there is no batch size");
    expect_refused("gradient_accumulation_steps: 0", "is 0; use a whole number from 1");
    expect_refused("gradient_accumulation_steps: -2", "is -2; use a whole number from 1");
    expect_refused("gradient_accumulation_steps: 2.5", "is 2.5; use a whole number from 1");
    expect_refused("gradient_accumulation_steps: 18446744073709551617", "to 1e15");
    expect_refused(
        "train_micro_batch_size_per_gpu: 4294967296\ngradient_accumulation_steps: 4294967296",
        "over the limit");
}

TEST(the_export_is_one_object)
{
    muster_config *config = load("scheduler: {type: 'StepLR', params: {step_size: 2}}");
    char *json = NULL;
    require(muster_config_export(config, &json, NULL) == 0, "no memory\n");
    assert_contains(json, "{\"total_batch\": 8, \"micro_batch\": 4, \"n_accumulation_steps\": 1,");
    assert_contains(json, "\"optimizer_class\": null,");
    assert_contains(
        json, "\"has_schedule\": false, \"scheduler_class\": \"StepLR\", \"scheduler_arguments\": "
              "{\"step_size\": 2}, \"scheduler_place\": \"config (text):2:19\"");
    assert_contains(json, "\"document\": {\"train_batch_size\": 8, \"scheduler\": {");
    muster_string_free(json);
    muster_config_free(config);
}

TEST(a_pipeline_has_a_schedule_and_may_recompute)
{
    muster_config *config = load("");
    assert_int_equal(config->pipeline_schedule, PIPELINE_1F1B);
    assert_int_equal(config->recompute_interval, 0);
    muster_config_free(config);
    for (pipeline_schedule schedule = 0; schedule < PIPELINE_FORWARD; schedule++) {
        text members = {0};
        text_format(&members, "pipeline: {schedule: '%s', activation_checkpoint_interval: 3}",
                    PIPELINE_SCHEDULES[schedule]);
        config = load(text_view(&members));
        assert_int_equal(config->pipeline_schedule, schedule);
        assert_int_equal(config->recompute_interval, 3);
        assert_string_equal(config->warnings, "");
        char *shared = NULL;
        assert_int_equal(muster_config_describe(config, &shared, NULL), 0);
        assert_contains(shared, PIPELINE_SCHEDULES[schedule]);
        muster_string_free(shared);
        muster_config_free(config);
        text_clear(&members);
    }
    expect_refused("pipeline: {schedule: 'forward'}", "pipeline.schedule is \"forward\"");
    expect_refused("pipeline: {schedule: 'zero_buble'}", "zero-bubble");
    expect_refused("pipeline: {activation_checkpoint_interval: -1}", "interval is -1");
    expect_refused("pipeline: {shedule: 'gpipe'}", "did you mean schedule?");
    expect_silence("pipeline: {stages: 'auto', partition: 'best', seed_layers: false}");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_defaults_are_deepspeeds),
        cmocka_unit_test(values_reach_their_fields),
        cmocka_unit_test(other_spellings_mean_the_same),
        cmocka_unit_test(other_meanings_are_described_apart),
        cmocka_unit_test(a_leftover_auto_means_the_default),
        cmocka_unit_test(keys_that_disagree_are_named),
        cmocka_unit_test(the_batch_rule_holds_for_all_small_sizes),
        cmocka_unit_test(batch_faults_show_the_arithmetic),
        cmocka_unit_test(the_export_is_one_object),
        cmocka_unit_test(a_pipeline_has_a_schedule_and_may_recompute),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
