/* The five learning-rate schedules, as pure functions of the update's number. */
#ifndef MUSTER_CONFIG_SCHEDULE_H
#define MUSTER_CONFIG_SCHEDULE_H

#include <stdbool.h>
#include <stdint.h>

#include "base/export.h"
#include "muster.h"

typedef enum {
    SCHEDULE_NONE,
    SCHEDULE_WARMUP,
    SCHEDULE_WARMUP_DECAY,
    SCHEDULE_WARMUP_COSINE,
    SCHEDULE_ONE_CYCLE,
    SCHEDULE_RANGE_TEST,
} schedule_kind;

/* A setting that may differ among the parameter groups. */
typedef struct {
    const char *key; /* as users write it */
    double common;   /* for all groups, unless they are listed. NaN: each group's own rate */
    double *listed;
    int64_t n_listed;
} schedule_values;

/* Numbers of steps are doubles, as the formulas use them. */
typedef struct {
    schedule_kind kind;
    const char *name;       /* as users write it */
    int64_t n_steps_before; /* taken before the first update: last_batch_iteration + 1 */
    schedule_values min_lr, max_lr;

    /* The three with a warm-up */
    double n_warmup_steps, n_total_steps;
    bool is_linear;
    double first_ratio, last_ratio; /* the cosine's, of each group's own rate */

    /* OneCycle */
    double n_rising_steps, n_falling_steps, n_rising_stairs, n_falling_stairs;
    bool cycles_beta;
    schedule_values min_beta, max_beta;

    /* OneCycle's decay and LRRangeTest: a factor of 1 + slope x steps / interval */
    double interval, lr_slope, beta_slope;
    bool is_staircase;
} schedule_settings;

void schedule_clear(schedule_settings *settings);

/* What a schedule asks of one parameter group. A beta is NaN when it is to be left alone;
 * an optimizer without betas ignores them. */
typedef struct {
    double lr, beta1, beta2;
} schedule_point;

struct muster_config;

/* The point of update number `update`, from 1, for group `group` of n_groups, whose own rate at
 * the start was base_lr. Fails if the schedule lists values for another number of groups. */
MUSTER_BINDING int muster_schedule_evaluate(const struct muster_config *config, int64_t update,
                                            int64_t group, int64_t n_groups, double base_lr,
                                            schedule_point *out, muster_error *err);

#endif
