#include "check.h"

#include <math.h>

#include "base/array.h"
#include "config/load.h"
#include "engine/ledger.h"

#define assert_near(found, wanted)                                                                 \
    require(fabs((found) - (wanted)) <= 1e-12 * fabs(wanted), "got %.17g\n", (found))

static muster_ledger start(const muster_config *config)
{
    muster_ledger ledger;
    memset(&ledger, 0x55, sizeof ledger);
    muster_ledger_start(&ledger, config);
    return ledger;
}

static void judge(muster_ledger *ledger, const muster_config *config, double sum_of_squares)
{
    muster_error err;
    require(muster_ledger_judge(ledger, config, sum_of_squares, &err) == 0, "%s\n", err.message);
}

/* Overflows until the job ends. */
static muster_error overflow_for_good(muster_ledger *ledger, const muster_config *config)
{
    muster_error err;
    while (muster_ledger_judge(ledger, config, INFINITY, &err) == 0)
        assert_true(ledger->n_updates < 1000);
    assert_true(ledger->overflowed);
    return err;
}

TEST(the_last_of_each_accumulation_is_a_boundary)
{
    muster_config *config =
        load_whole("{train_micro_batch_size_per_gpu: 5, gradient_accumulation_steps: 3}", 4);
    muster_ledger ledger = start(config);
    for (const char *wanted = "..x..x..x"; *wanted; wanted++) {
        assert_int_equal(muster_ledger_is_boundary(&ledger, config), *wanted == 'x');
        muster_ledger_end_micro_step(&ledger, config);
    }
    assert_int_equal(ledger.n_micro_steps, 9);
    assert_int_equal(ledger.n_samples, 3 * config->total_batch);
    muster_config_free(config);
}

TEST(a_resumed_job_starts_an_update_and_keeps_only_a_scale_that_it_can_use)
{
    muster_config *fp16 = load("gradient_accumulation_steps: 2\nfp16: {enabled: true}");
    muster_config *fp32 = load("gradient_accumulation_steps: 4");
    muster_ledger saved = {.n_micro_steps = 7, .n_updates = 2, .scaling = {.scale = 128}};
    muster_ledger ledger = start(fp16);
    muster_ledger_resume(&ledger, fp16, &saved, true);
    assert_true(ledger.n_micro_steps == 6 && ledger.n_updates == 2 && ledger.scaling.scale == 128);
    muster_ledger_resume(&ledger, fp16, &saved, false);
    assert_true(ledger.scaling.scale == 65536);
    muster_ledger_resume(&ledger, fp32, &saved, true);
    assert_true(ledger.n_micro_steps == 4 && ledger.scaling.scale == 1);

    saved.boundary = BOUNDARY_ALWAYS;
    muster_ledger_resume(&ledger, fp32, &saved, true);
    assert_true(ledger.n_micro_steps == 7 && ledger.boundary == BOUNDARY_COUNTED);
    muster_config_free(fp16);
    muster_config_free(fp32);
}

TEST(the_callers_word_on_boundaries_holds_until_its_next)
{
    muster_config *config = load("gradient_accumulation_steps: 2");
    muster_ledger ledger = start(config);
    for (int i = 0; i < 8; i++) {
        if (i % 4 == 0)
            ledger.boundary = i == 0 ? BOUNDARY_NEVER : BOUNDARY_ALWAYS;
        assert_int_equal(muster_ledger_is_boundary(&ledger, config), i >= 4);
        muster_ledger_end_micro_step(&ledger, config);
    }
    muster_config_free(config);
}

TEST(the_loss_is_scaled_and_averaged)
{
    muster_config *config =
        load("gradient_accumulation_steps: 4\nfp16: {enabled: true, loss_scale: 128}");
    muster_ledger ledger = start(config);
    assert_near(muster_ledger_weigh_loss(&ledger, config, true), 32.0);
    assert_near(muster_ledger_weigh_loss(&ledger, config, false), 128.0);
    muster_config_free(config);
}

TEST(gradients_are_unscaled_and_then_clipped_as_by_torch)
{
    const struct {
        double max_norm, norm, factor;
    } cases[] = {
        {0, 1e18, 1}, {2, 0, 1}, {2, 1.5, 1}, {2, 2, 2 / 2.000001}, {2, 8, 2 / 8.000001},
    };
    muster_config *config = load("fp16: {enabled: true, loss_scale: 128}");
    muster_ledger ledger = start(config);
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        config->max_grad_norm = cases[i].max_norm;
        judge(&ledger, config, pow(128 * cases[i].norm, 2));
        assert_false(ledger.overflowed);
        assert_near(ledger.grad_norm, cases[i].norm);
        assert_near(ledger.grad_scale, cases[i].factor / 128);
    }
    muster_config_free(config);
}

TEST(an_update_is_unscaled_by_the_scale_that_made_it)
{
    muster_config *config = load("gradient_clipping: 0\n"
                                 "fp16: {enabled: true, initial_scale_power: 4, "
                                 "loss_scale_window: 1}");
    muster_ledger ledger = start(config);
    for (int i = 0; i < 4; i++) {
        double scale = muster_ledger_weigh_loss(&ledger, config, false);
        judge(&ledger, config, pow(3 * scale, 2));
        assert_near(ledger.grad_norm, 3.0);
        assert_near(ledger.grad_scale, 1 / scale);
    }
    assert_true(ledger.scaling.scale > 16);
    muster_config_free(config);
}

TEST(non_finite_gradients_are_skipped_in_every_precision)
{
    const char *precisions[] = {"", "bf16: {enabled: true}", "fp16: {enabled: true}"};
    for (size_t i = 0; i < ARRAY_LENGTH(precisions); i++) {
        muster_config *config = load(precisions[i]);
        muster_ledger ledger = start(config);
        const double sums[] = {1, NAN, INFINITY, 1e300, -NAN};
        const int64_t in_a_row[] = {0, 1, 2, 0, 1};
        for (size_t j = 0; j < ARRAY_LENGTH(sums); j++) {
            judge(&ledger, config, sums[j]);
            assert_int_equal(ledger.overflowed, in_a_row[j] > 0);
            assert_int_equal(ledger.n_skipped_in_a_row, in_a_row[j]);
        }
        assert_int_equal(ledger.n_updates, 5);
        assert_int_equal(ledger.n_skipped, 3);
        assert_int_equal(ledger.scaling.scale == 1, config->precision != MUSTER_FP16);
        muster_config_free(config);
    }
}

TEST(too_many_skips_in_a_row_end_the_job)
{
    muster_config *config = load("muster: {max_skipped_updates: 3}");
    muster_ledger ledger = start(config);
    judge(&ledger, config, NAN);
    judge(&ledger, config, NAN);
    judge(&ledger, config, 1);
    muster_error err = overflow_for_good(&ledger, config);
    assert_int_equal(ledger.n_updates, 6);
    assert_int_equal(ledger.n_skipped, 5);
    assert_contains(err.message, "3 updates in a row, from update 4 (muster.max_skipped_updates)");
    assert_contains(err.message, "lower the learning rate");
    muster_config_free(config);
}

TEST(a_fixed_scale_is_named_as_the_likely_cause)
{
    muster_config *config = load("fp16: {enabled: true, loss_scale: 65536}");
    muster_ledger ledger = start(config);
    muster_error err = overflow_for_good(&ledger, config);
    assert_int_equal(ledger.n_skipped, 50);
    assert_contains(err.message, "set fp16.loss_scale to 0");
    muster_config_free(config);
}

TEST(an_overflow_at_the_smallest_scale_ends_the_job)
{
    muster_config *config =
        load("fp16: {enabled: true, initial_scale_power: 4, hysteresis: 1, min_loss_scale: 4}");
    muster_ledger ledger = start(config);
    muster_error err = overflow_for_good(&ledger, config);
    assert_int_equal(ledger.n_skipped, 3);
    assert_contains(err.message, "update 3 are not finite");
    assert_contains(err.message, "minimum of 4 (fp16.min_loss_scale)");
    assert_contains(err.message, "train in bf16");
    muster_config_free(config);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_last_of_each_accumulation_is_a_boundary),
        cmocka_unit_test(a_resumed_job_starts_an_update_and_keeps_only_a_scale_that_it_can_use),
        cmocka_unit_test(the_callers_word_on_boundaries_holds_until_its_next),
        cmocka_unit_test(the_loss_is_scaled_and_averaged),
        cmocka_unit_test(gradients_are_unscaled_and_then_clipped_as_by_torch),
        cmocka_unit_test(an_update_is_unscaled_by_the_scale_that_made_it),
        cmocka_unit_test(non_finite_gradients_are_skipped_in_every_precision),
        cmocka_unit_test(too_many_skips_in_a_row_end_the_job),
        cmocka_unit_test(a_fixed_scale_is_named_as_the_likely_cause),
        cmocka_unit_test(an_overflow_at_the_smallest_scale_ends_the_job),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
