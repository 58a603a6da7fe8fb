/* The five learning-rate schedules, as pure functions of the update's number. */
#ifndef MUSTER_CONFIG_SCHEDULE_H
#define MUSTER_CONFIG_SCHEDULE_H

#include <stdint.h>

#include "base/export.h"
#include "muster.h"

typedef enum {
    SCHEDULE_NONE,
} schedule_kind;

typedef struct {
    schedule_kind kind;
} schedule_settings;

/* What a schedule asks of one parameter group. A beta is NaN when it is to be left alone. */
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
