#include "engine/ledger.h"

#include <inttypes.h>
#include <math.h>

#include "base/error.h"

/* As in torch's clip_grad_norm_, so that a norm of zero divides safely. */
#define CLIP_EPSILON 1e-6

void muster_ledger_start(muster_ledger *ledger, const muster_config *config)
{
    *ledger = (muster_ledger){.scaling = loss_scale_start(&config->loss_scale)};
}

void muster_ledger_resume(muster_ledger *ledger, const muster_config *config,
                          const muster_ledger *saved, bool was_fp16)
{
    const loss_scale_settings *settings = &config->loss_scale;
    boundary_mode boundary = ledger->boundary;
    *ledger = *saved;
    ledger->boundary = boundary;
    /* Where the caller names the boundaries, the count says nothing about them. */
    if (saved->boundary == BOUNDARY_COUNTED)
        ledger->n_micro_steps -= ledger->n_micro_steps % config->n_accumulation_steps;
    if (!was_fp16 || !settings->is_dynamic)
        ledger->scaling = loss_scale_start(settings);
}

bool muster_ledger_is_boundary(const muster_ledger *ledger, const muster_config *config)
{
    if (ledger->boundary != BOUNDARY_COUNTED)
        return ledger->boundary == BOUNDARY_ALWAYS;
    return (ledger->n_micro_steps + 1) % config->n_accumulation_steps == 0;
}

double muster_ledger_weigh_loss(const muster_ledger *ledger, const muster_config *config,
                                bool averages)
{
    return ledger->scaling.scale / (averages ? (double)config->n_accumulation_steps : 1.0);
}

void muster_ledger_end_micro_step(muster_ledger *ledger, const muster_config *config)
{
    ledger->n_micro_steps++;
    ledger->n_samples += config->micro_batch * config->n_ranks;
}

static double clip_factor(double norm, double max_norm)
{
    return max_norm > 0 ? fmin(1.0, max_norm / (norm + CLIP_EPSILON)) : 1.0;
}

static const char *advice(const muster_config *config)
{
    if (config->precision != MUSTER_FP16)
        return "look for a NaN in the data or the loss, or lower the learning rate";
    if (!config->loss_scale.is_dynamic)
        return "set fp16.loss_scale to 0 for a dynamic scale, or train in bf16";
    return "look for a NaN in the data or the loss, or train in bf16";
}

int muster_ledger_judge(muster_ledger *ledger, const muster_config *config, double sum_of_squares,
                        muster_error *err)
{
    double scale = ledger->scaling.scale;
    ledger->n_updates++;
    ledger->overflowed = !isfinite(sum_of_squares);
    ledger->grad_norm = sqrt(sum_of_squares) / scale;
    ledger->grad_scale = clip_factor(ledger->grad_norm, config->max_grad_norm) / scale;
    ledger->n_skipped += ledger->overflowed;
    ledger->n_skipped_in_a_row = ledger->overflowed ? ledger->n_skipped_in_a_row + 1 : 0;

    if (!loss_scale_advance(&ledger->scaling, &config->loss_scale, ledger->overflowed))
        return FAIL(err,
                    "the gradients of update %" PRId64
                    " are not finite, with the loss scale at its "
                    "minimum of %g (fp16.min_loss_scale); the weights are unharmed: %s",
                    ledger->n_updates, scale, advice(config));
    if (ledger->overflowed && ledger->n_skipped_in_a_row >= config->max_skipped_updates)
        return FAIL(err,
                    "the gradients were not finite in %" PRId64 " updates in a row, from update "
                    "%" PRId64 " (muster.max_skipped_updates); the weights are unharmed: %s",
                    ledger->n_skipped_in_a_row, ledger->n_updates - ledger->n_skipped_in_a_row + 1,
                    advice(config));
    return 0;
}
