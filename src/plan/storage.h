/* What each copy of the model is made of, and where it lives. */
#ifndef MUSTER_PLAN_STORAGE_H
#define MUSTER_PLAN_STORAGE_H

#include <stdbool.h>

#include "base/export.h"
#include "config/config.h"

typedef struct {
    muster_type weight_type;        /* the model's own; fp32 masters stand behind a 16-bit one */
    muster_type accumulation_type;  /* gradient shards, and homes */
    muster_type communication_type; /* the pool's buffers */
    bool casts_model;               /* the configuration names a precision */
    bool is_offloaded;              /* shards are in host memory, and the model is not */
    bool offloads_weights;          /* likewise the shards of the weights that stage 3 gathers */
    bool is_on_disk;                /* moments are, and masters unless the weights are their own */
    bool has_homes;                 /* each bucket keeps a whole gradient buffer: see sequencer.h */
} storage_plan;

/* Decides for n_params trained parameters, given their names and torch's names for their types
 * ("float32"). has_device is false when the model itself runs in host memory. */
MUSTER_BINDING int muster_storage_plan(const muster_config *config, bool has_device,
                                       const char *const *names, const char *const *types,
                                       int64_t n_params, storage_plan *out, muster_error *err);

/* Fits a plan to a model that is divided among ranks, or refuses its stage. A pipeline's gradients
 * get homes, since its backwards must not wait for other replicas. */
MUSTER_BINDING int muster_storage_fit_division(const muster_config *config, bool is_pipeline,
                                               storage_plan *plan, muster_error *err);

#endif
