/* The configuration's tensorboard and csv_monitor: series of numbers, appended to files as they
 * come, so that a job that is killed has lost none. */
#ifndef MUSTER_ENGINE_MONITOR_H
#define MUSTER_ENGINE_MONITOR_H

#include <stdint.h>

#include "config/config.h"

typedef struct muster_monitor muster_monitor;

/* Makes the folders of those that are enabled. The caller frees *out with muster_monitor_free(). */
MUSTER_BINDING int muster_monitor_open(const muster_config *config, muster_monitor **out,
                                       muster_error *err);

MUSTER_BINDING void muster_monitor_free(muster_monitor *monitor);

/* A failure leaves no part of the point in its file. One thread at a time. */
MUSTER_BINDING int muster_monitor_write(muster_monitor *monitor, const char *tag, double value,
                                        int64_t step, muster_error *err);

#endif
