/* What one rank's state takes, apart from activations: a mirror of what python/muster/zero
 * allocates, worked out from the engine's own storage plan, blocks and layout. */
#ifndef MUSTER_ESTIMATE_USAGE_H
#define MUSTER_ESTIMATE_USAGE_H

#include "plan/storage.h"

/* A job, but for its configuration. */
typedef struct {
    const char *const *names; /* as blocks.h wants them */
    const int64_t *sizes;
    const int64_t *frozen_bytes; /* of one element, or 0 if it is trained; NULL if all are */
    int64_t n_params;
    const char *const *leaves;
    int64_t n_leaves;
    int64_t n_moments;
    muster_type own_type; /* the weights', if the configuration names no precision */
    bool is_builtin;      /* the optimizer is; otherwise n_moments is a guess */
    bool has_device;
} usage_job;

typedef enum {
    ITEM_WEIGHTS,
    ITEM_FROZEN,
    ITEM_GRADIENTS,
    ITEM_MASTERS,
    ITEM_MOMENTS,
    ITEM_BUFFERS,  /* the pool, Gloo's inboxes, staging for copies and casts, the disk's window */
    ITEM_GATHERED, /* the slabs that stage 3 has whole at one time */
    ITEM_WAITING,  /* gradients that autograd has made, until their bucket takes them */
    ITEM_ROUNDING, /* torch gives each pinned block a power of two of bytes */
    N_ITEMS
} usage_item;

/* Without a device, nothing is in PLACE_DEVICE or PLACE_PINNED. */
typedef enum {
    PLACE_DEVICE,
    PLACE_HOST,
    PLACE_PINNED, /* host memory too */
    PLACE_DISK,
    N_PLACES
} usage_place;

/* Each holds those before it. */
typedef enum {
    EXTENT_AT_START, /* what initialize is sure to have written to when it returns */
    EXTENT_TRAINING, /* likewise the first update */
    EXTENT_PEAK,     /* all that is expected */
} usage_extent;

typedef struct {
    int64_t bytes[N_ITEMS][N_PLACES];
    usage_extent first_extent[N_ITEMS];
    muster_type weight_type;
} usage;

int usage_estimate(const muster_config *config, const usage_job *job, usage *out,
                   muster_error *err);

int64_t usage_total(const usage *u, usage_place place, usage_extent extent);

#endif
