#include "check.h"

#include <math.h>

#include "base/array.h"
#include "config/load.h"
#include "engine/report.h"

static const report_opening OPENING = {
    .device = "cuda",
    .backend = "nccl",
    .optimizer = "AdamW",
    .updater = "the kernels",
    .n_trained_elems = 81912576,
    .n_buckets = 16,
};

static char *open_with(const muster_config *config, storage_plan storage, report_opening opening)
{
    char *lines = NULL;
    muster_error err;
    require(muster_report_opening(config, &storage, &opening, &lines, &err) == 0, "%s\n",
            err.message);
    return lines;
}

TEST(the_opening_says_what_will_run)
{
    muster_config *config = load("gradient_accumulation_steps: 4\ngradient_clipping: 0.5\n"
                                 "zero_optimization: {stage: 2}\nfp16: {enabled: true}");
    storage_plan storage = {.weight_type = MUSTER_FP16, .is_offloaded = true};
    char *lines = open_with(config, storage, OPENING);
    assert_string_equal(
        lines,
        "muster " MUSTER_VERSION ": 2 ranks on cuda over nccl, ZeRO stage 2 with the "
        "optimizer in host memory, fp16 with a dynamic loss scale of 65536, clipping at 0.5\n"
        "muster: 81.9M trained parameters in 16 buckets; batch 8 = 1 per micro-batch x 4 "
        "accumulated x 2 ranks\n"
        "muster: AdamW on the kernels; instruction set portable, 3 threads per rank\n");
    muster_string_free(lines);
    muster_config_free(config);
}

TEST(the_opening_leaves_out_what_does_not_apply)
{
    muster_config *config = load_whole("{train_batch_size: 8, gradient_clipping: 0}", 1);
    report_opening opening = {
        .device = "cpu", .n_trained_elems = 99999, .n_untrained_elems = 7000000000, .n_buckets = 1};
    char *lines = open_with(config, (storage_plan){.weight_type = MUSTER_BF16}, opening);
    assert_contains(lines, ": 1 rank on cpu, ZeRO stage 0, bf16, no clipping\n");
    assert_contains(lines, ": 99999 trained parameters in 1 bucket, 7.00B untrained; ");
    assert_contains(lines, "x 1 rank\nmuster: no optimizer; ");
    muster_string_free(lines);
    muster_config_free(config);
}

TEST(names_in_the_opening_stay_text)
{
    muster_config *config = load("");
    report_opening opening = OPENING;
    opening.device = "GPU\a%s";
    opening.optimizer = "Mine\b%n";
    char *lines = open_with(config, (storage_plan){0}, opening);
    assert_contains(lines, "on GPU\\x07%s over");
    assert_contains(lines, "muster: Mine\\x08%n on");
    muster_string_free(lines);
    muster_config_free(config);
}

TEST(reports_are_due_once_in_a_period)
{
    muster_config *every_third = load("steps_per_print: 3");
    muster_config *never = load("steps_per_print: 0");
    muster_ledger ledger = {0};
    for (const char *wanted = "..x..x."; *wanted; wanted++) {
        ledger.n_updates++;
        assert_int_equal(muster_report_is_due(every_third, &ledger), *wanted == 'x');
        assert_false(muster_report_is_due(never, &ledger));
    }
    muster_config_free(every_third);
    muster_config_free(never);
}

typedef struct {
    char *line, *record;
} report;

static void report_clear(report r)
{
    muster_string_free(r.line);
    muster_string_free(r.record);
}

static report progress(const muster_config *config, muster_ledger ledger, report_window *window,
                       double now_s, int64_t device_peak_bytes)
{
    report r = {0};
    muster_error err;
    require(muster_report_progress(config, &ledger, window, now_s, 0.25, device_peak_bytes, &r.line,
                                   &r.record, &err) == 0,
            "%s\n", err.message);
    return r;
}

/* Compares a whole record, but for the peak of host memory, which lies between the two parts. */
static void expect_record(const char *record, const char *before, const char *after)
{
    require(strncmp(record, before, strlen(before)) == 0, "got: %s\n", record);
    char *rest = NULL;
    assert_true(strtoll(record + strlen(before), &rest, 10) > 100000);
    assert_string_equal(rest, after);
}

TEST(progress_covers_the_window_and_starts_the_next)
{
    muster_config *config = load("");
    muster_ledger ledger = {
        .n_updates = 30, .n_samples = 240, .scaling.scale = 1, .grad_norm = 1.5};
    report_window window = {
        .loss_sum = 50,
        .n_losses = 20,
        .phase_s = {0.5, 1.25, 0.0625},
        .started_s = 100,
        .first_update = 20,
        .first_sample = 160,
    };
    report r = progress(config, ledger, &window, 102, -1);
    assert_contains(r.line,
                    "step 30  loss 2.5000  lr 2.50e-01  grad norm 1.5  40.0 samples/s  peak");
    assert_contains(r.line, " MiB  forward 50, backward 125, update 6.2 ms\n");
    expect_record(
        r.record,
        "{\"event\": \"progress\", \"step\": 30, \"skipped_steps\": 0, \"loss_scale\": 1, "
        "\"loss\": 2.5, \"lr\": 0.25, \"grad_norm\": 1.5, \"samples_per_second\": 40, "
        "\"peak_host_bytes\": ",
        ", \"forward_ms\": 50, \"backward_ms\": 125, \"update_ms\": 6.25}\n");
    report_window next = {.started_s = 102, .first_update = 30, .first_sample = 240};
    assert_memory_equal(&window, &next, sizeof next);
    report_clear(r);
    muster_config_free(config);
}

TEST(progress_shows_the_scale_the_skips_and_the_device)
{
    muster_config *config = load("fp16: {enabled: true}");
    muster_ledger ledger = {.n_updates = 5, .n_skipped = 2, .scaling.scale = 4294967296.0};
    report r = progress(config, ledger, &(report_window){.n_losses = 1}, 1, INT64_C(75) << 30);
    assert_contains(r.line, "  scale 4294967296  skipped 2  ");
    assert_contains(r.line, " host, 75.0 GiB device  ");
    assert_contains(r.record, "\"skipped_steps\": 2, \"loss_scale\": 4294967296,");
    assert_contains(r.record, ", \"peak_device_bytes\": 80530636800,");
    report_clear(r);
    muster_config_free(config);
}

TEST(figures_that_are_not_finite_are_null_in_json)
{
    muster_config *config = load("");
    const double figures[] = {NAN, -NAN, INFINITY, -INFINITY};
    for (size_t i = 0; i < ARRAY_LENGTH(figures); i++) {
        /* No time has passed and no update is in the window, so the rates divide by zero. */
        muster_ledger ledger = {.n_samples = 8, .scaling.scale = 1, .grad_norm = figures[i]};
        report_window window = {.loss_sum = figures[i], .n_losses = 1, .phase_s = {1}};
        report r = progress(config, ledger, &window, 0, -1);
        expect_record(
            r.record,
            "{\"event\": \"progress\", \"step\": 0, \"skipped_steps\": 0, \"loss_scale\": 1, "
            "\"loss\": null, \"lr\": 0.25, \"grad_norm\": null, \"samples_per_second\": null, "
            "\"peak_host_bytes\": ",
            ", \"forward_ms\": null, \"backward_ms\": null, \"update_ms\": null}\n");
        report_clear(r);
    }
    muster_config_free(config);
}

static void expect_skip(const char *members, const char *line, const char *record)
{
    muster_config *config = load(members);
    muster_ledger ledger;
    muster_ledger_start(&ledger, config);
    const double sums[] = {NAN, 1, INFINITY};
    for (size_t i = 0; i < ARRAY_LENGTH(sums); i++)
        assert_int_equal(muster_ledger_judge(&ledger, config, sums[i], NULL), 0);
    report r = {0};
    assert_int_equal(muster_report_skip(config, &ledger, &r.line, &r.record, NULL), 0);
    assert_string_equal(r.line, line);
    assert_string_equal(r.record, record);
    report_clear(r);
    muster_config_free(config);
}

TEST(a_skip_says_how_near_the_end_is)
{
    expect_skip("muster: {max_skipped_updates: 7}",
                "muster: skipped update 3: its gradients are not finite (1 in a row; 7 end the "
                "job)\n",
                "{\"event\": \"skip\", \"step\": 3, \"skipped_steps\": 2, \"loss_scale\": 1}\n");
    expect_skip(
        "fp16: {enabled: true, hysteresis: 1}",
        "muster: skipped update 3: its gradients are not finite (1 in a row; 50 end the "
        "job); the loss scale is now 16384\n",
        "{\"event\": \"skip\", \"step\": 3, \"skipped_steps\": 2, \"loss_scale\": 16384}\n");
}

TEST(the_opening_counts_every_share_of_a_divided_model)
{
    const struct {
        int64_t n_stages, n_cuts;
        const char *job, *batch;
    } cases[] = {
        {4, 0, ": 8 ranks on cuda over nccl, 4 pipeline stages (gpipe), ZeRO", "x 2 replicas\n"},
        {2, 3, ": 12 ranks on cuda over nccl, 2 pipeline stages (gpipe), 3-way model parallelism, ",
         "x 2 replicas\n"},
        {0, 2, ": 4 ranks on cuda over nccl, 2-way model parallelism, ZeRO", "parameters; batch"},
        {1, 1, ": 2 ranks on cuda over nccl, 1 pipeline stage (gpipe), ZeRO", "x 2 ranks\n"},
    };
    muster_config *config = load("pipeline: {schedule: 'gpipe'}");
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        report_opening opening = OPENING;
        opening.n_stages = cases[i].n_stages;
        opening.n_cuts = cases[i].n_cuts;
        char *lines = open_with(config, (storage_plan){0}, opening);
        assert_contains(lines, cases[i].job);
        assert_contains(lines, cases[i].batch);
        muster_string_free(lines);
    }
    muster_config_free(config);
}

int main(void)
{
    setenv("MUSTER_ISA", "portable", 1);
    setenv("MUSTER_THREADS", "3", 1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_opening_says_what_will_run),
        cmocka_unit_test(the_opening_leaves_out_what_does_not_apply),
        cmocka_unit_test(names_in_the_opening_stay_text),
        cmocka_unit_test(reports_are_due_once_in_a_period),
        cmocka_unit_test(progress_covers_the_window_and_starts_the_next),
        cmocka_unit_test(progress_shows_the_scale_the_skips_and_the_device),
        cmocka_unit_test(figures_that_are_not_finite_are_null_in_json),
        cmocka_unit_test(a_skip_says_how_near_the_end_is),
        cmocka_unit_test(the_opening_counts_every_share_of_a_divided_model),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
