/* Dividing a model's layers among a pipeline's parts. */
#ifndef MUSTER_PIPELINE_DIVIDE_H
#define MUSTER_PIPELINE_DIVIDE_H

#include <stdint.h>

#include "base/export.h"
#include "muster.h"

/* Gives part i the layers from bounds[i] up to bounds[i + 1]. Each of the n_stages * n_chunks parts
 * gets one at least, and the heaviest is as light as it can be. Within that, the rest are even. */
MUSTER_BINDING int muster_pipeline_divide(const int64_t *weights, int64_t n_layers,
                                          int64_t n_stages, int64_t n_chunks, int64_t *bounds,
                                          muster_error *err);

#endif
