#include "config/loss_scale.h"

#include <math.h>

loss_scale loss_scale_start(const loss_scale_settings *settings)
{
    return (loss_scale){.scale = settings->initial, .hysteresis_left = settings->hysteresis};
}

static bool take_overflow(loss_scale *state, const loss_scale_settings *settings)
{
    state->n_clean_updates = 0;
    if (state->hysteresis_left > 1) {
        state->hysteresis_left--;
        return true;
    }
    if (state->scale <= settings->minimum)
        return false;
    state->scale = fmax(state->scale / 2, settings->minimum);
    return true;
}

bool loss_scale_advance(loss_scale *state, const loss_scale_settings *settings, bool overflowed)
{
    if (!settings->is_dynamic)
        return true;
    if (overflowed)
        return take_overflow(state, settings);
    /* The count leaves this update out, so the first doubling comes one after the window. */
    bool grows = state->n_clean_updates > 0 && state->n_clean_updates % settings->window == 0;
    if (grows)
        state->scale *= 2;
    if (grows || settings->consecutive_hysteresis)
        state->hysteresis_left = settings->hysteresis;
    state->n_clean_updates++;
    return true;
}
