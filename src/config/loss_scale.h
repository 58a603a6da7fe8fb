/* The factor that keeps fp16 gradients in range, and how it answers overflows. */
#ifndef MUSTER_CONFIG_LOSS_SCALE_H
#define MUSTER_CONFIG_LOSS_SCALE_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    bool is_dynamic;
    double initial, minimum;
    int64_t window;
    int64_t hysteresis;
    bool consecutive_hysteresis;
} loss_scale_settings;

typedef struct {
    double scale;
    int64_t hysteresis_left;
    int64_t n_clean_updates; /* since the last overflow */
} loss_scale;

loss_scale loss_scale_start(const loss_scale_settings *settings);

/* Takes in one update. Returns false if the scale had to fall but is at its minimum. */
bool loss_scale_advance(loss_scale *state, const loss_scale_settings *settings, bool overflowed);

#endif
