/* `t` is the number of steps that the schedule has taken: 0 at the first update. The operations are
 * in DeepSpeed's order, so that the rates are the same to the last bit. */
#include "config/schedule.h"

#include <inttypes.h>
#include <math.h>

#include "base/array.h"
#include "base/error.h"
#include "config/config.h"

/* OneCycle replaces the second beta too, with this. */
static const double CYCLE_BETA2 = 0.99;

static double value_for(const schedule_values *values, int64_t group)
{
    return values->listed ? values->listed[group] : values->common;
}

/* From 0 to 1. It lags by a step, so the first two updates both get 0. */
static double ramp(const schedule_settings *s, double t)
{
    if (t == 0)
        return 0;
    return s->is_linear ? (t - 1) / s->n_warmup_steps : 1 / log(s->n_warmup_steps) * log(t);
}

static double n_decay_steps(const schedule_settings *s)
{
    return fmax(1, s->n_total_steps - s->n_warmup_steps);
}

static double warmup_lr(const schedule_settings *s, double t, int64_t group, double base_lr)
{
    double low = value_for(&s->min_lr, group);
    double high = value_for(&s->max_lr, group);
    double share = 1;
    if (t <= s->n_warmup_steps)
        share = ramp(s, t);
    else if (s->kind == SCHEDULE_WARMUP_DECAY)
        share = fmax(0, (s->n_total_steps - (t - 1)) / n_decay_steps(s));
    return low + ((isnan(high) ? base_lr : high) - low) * share;
}

static double cosine_ratio(const schedule_settings *s, double t)
{
    if (t == 0)
        return 0;
    if (t <= s->n_warmup_steps)
        return s->first_ratio + ramp(s, t) * (1 - s->first_ratio);
    double progress = fmin(1, (t - s->n_warmup_steps) / n_decay_steps(s));
    return s->last_ratio + (1 - s->last_ratio) * ((1 + cos(M_PI * progress)) / 2);
}

/* From 0 up to 1 and back. */
static double cycle_height(const schedule_settings *s, double t)
{
    double length = s->n_rising_steps + s->n_falling_steps;
    double peak = s->n_rising_steps / length;
    double x = 1 + t / length - floor(1 + t / length);
    double n_stairs = x <= peak ? s->n_rising_stairs : s->n_falling_stairs;
    if (n_stairs == 0)
        return x <= peak ? x / peak : (x - 1) / (peak - 1);
    double step = fmod(t, length);
    double stair = step <= s->n_rising_steps ? step * n_stairs / s->n_rising_steps
                                             : (length - step) * n_stairs / s->n_falling_steps;
    return floor(stair) / n_stairs;
}

static schedule_point cycle_point(const schedule_settings *s, double t, int64_t group)
{
    double low_lr = value_for(&s->min_lr, group);
    double low_beta = value_for(&s->min_beta, group);
    double high_beta = value_for(&s->max_beta, group);
    double length = s->n_rising_steps + s->n_falling_steps;
    schedule_point point = {low_lr, high_beta, CYCLE_BETA2};
    if (t == 0) {
        point.beta1 = low_beta;
    } else if (t - 1 < length) {
        double height = cycle_height(s, t);
        point.lr += (value_for(&s->max_lr, group) - low_lr) * height;
        point.beta1 -= (high_beta - low_beta) * height;
    } else if (s->interval > 0) {
        double n_intervals = (t - 1 - length + 1) / s->interval;
        point.lr /= 1 + s->lr_slope * n_intervals;
        point.beta1 *= 1 + s->beta_slope * n_intervals;
    }
    return s->cycles_beta ? point : (schedule_point){point.lr, NAN, NAN};
}

static double range_test_lr(const schedule_settings *s, double t, int64_t group)
{
    double n_intervals = s->is_staircase ? floor(t / s->interval) : t / s->interval;
    return value_for(&s->min_lr, group) * (1 + s->lr_slope * n_intervals);
}

static schedule_point find_point(const schedule_settings *s, int64_t update, int64_t group,
                                 double base_lr)
{
    double t = (double)(update - 1) + (double)s->n_steps_before;
    /* A schedule that starts part-way leaves the groups as they are until its first step. */
    if (s->kind == SCHEDULE_NONE || (update == 1 && s->n_steps_before > 0))
        return (schedule_point){base_lr, NAN, NAN};
    if (s->kind == SCHEDULE_ONE_CYCLE)
        return cycle_point(s, t, group);
    if (s->kind == SCHEDULE_RANGE_TEST)
        return (schedule_point){range_test_lr(s, t, group), NAN, NAN};
    if (s->kind == SCHEDULE_WARMUP_COSINE)
        return (schedule_point){base_lr * cosine_ratio(s, t), NAN, NAN};
    return (schedule_point){warmup_lr(s, t, group, base_lr), NAN, NAN};
}

int muster_schedule_evaluate(const muster_config *config, int64_t update, int64_t group,
                             int64_t n_groups, double base_lr, schedule_point *out,
                             muster_error *err)
{
    const schedule_settings *s = &config->schedule;
    if (update < 1 || group < 0 || group >= n_groups)
        return FAIL(err, "a schedule has no update %" PRId64 " for group %" PRId64 " of %" PRId64,
                    update, group, n_groups);
    const schedule_values *all[] = {&s->min_lr, &s->max_lr, &s->min_beta, &s->max_beta};
    for (size_t i = 0; i < ARRAY_LENGTH(all); i++) {
        if (all[i]->listed && all[i]->n_listed != n_groups)
            return FAIL(err,
                        "%s: scheduler.params.%s is a list of %" PRId64 "; use one number, or as "
                        "many as the optimizer has parameter groups (%" PRId64 ")",
                        config->scheduler_place, all[i]->key, all[i]->n_listed, n_groups);
    }
    schedule_point point = find_point(s, update, group, base_lr);
    if (s->kind != SCHEDULE_NONE && !isfinite(point.lr))
        return FAIL(err, "%s: %s gives update %" PRId64 " a rate of %g; check its params",
                    config->scheduler_place, s->name, update, point.lr);
    *out = point;
    return 0;
}

void schedule_clear(schedule_settings *settings)
{
    free(settings->min_lr.listed);
    free(settings->max_lr.listed);
    free(settings->min_beta.listed);
    free(settings->max_beta.listed);
    *settings = (schedule_settings){0};
}
