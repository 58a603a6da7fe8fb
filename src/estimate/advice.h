/* The cheapest change with which a job's state would fit.
 *
 * In the order of their cost in speed: a higher stage, the optimizer in host memory, the parameters
 * there, the optimizer on disk, more nodes. 16 bits cost no speed but change results, so they are
 * offered beside the cheapest change that keeps fp32, where they allow a cheaper one. */
#ifndef MUSTER_ESTIMATE_ADVICE_H
#define MUSTER_ESTIMATE_ADVICE_H

#include "base/text.h"
#include "estimate/bounds.h"

enum {
    ADVICE_MAX_RANKS = 1 << 20,
    ADVICE_MAX_CHANGES = 2,
};

typedef struct {
    int stage;                    /* or -1 to keep it */
    const char *optimizer_device; /* in quotes; or NULL to keep it */
    bool offloads_params, enables_bf16;
    int64_t folder_bytes; /* above 0 if a new nvme_path is needed: what one node puts there */
    int64_t n_ranks, n_node_ranks;
    bool adds_ranks;
} advice_change;

typedef struct {
    advice_change changes[ADVICE_MAX_CHANGES];
    int n_changes; /* 0 if nothing would fit */
} advice;

/* For a job that exceeds its bounds, with up to n_node_ranks on a node. */
int advice_find(const muster_config *config, const usage_job *job, const bounds *limits,
                int64_t n_node_ranks, advice *out, muster_error *err);

/* Appends a clause such as "set zero_optimization.stage to 3". */
void advice_add_words(const advice_change *change, text *out);

/* The same for all its changes, or says that there is none. */
void advice_add_sentence(const advice *a, text *out);

/* Adds the object "settings": each key of the configuration that changes, and its value. */
void advice_add_settings(const advice_change *change, text *json);

#endif
