/* Simulated ranks that carry out the sequencer's instructions on arrays of integers.
 *
 * Ranks take turns at random, and each stops wherever a real one would wait for the others. A
 * buffer holds junk at first, while it is in flight and after each update. Any breach of
 * sequencer.h, any deadlock and any shard that is not the plain sum of the gradients fails the
 * running test. */
#ifndef MUSTER_TESTS_PLAN_CLUSTER_H
#define MUSTER_TESTS_PLAN_CLUSTER_H

#include "check.h"

#include "plan/sequencer.h"

enum {
    CLUSTER_MAX_RANKS = 16,
    CLUSTER_MAX_PARAMS = 48,
};

typedef struct {
    uint64_t seed;
    int64_t n_ranks;
    int stage;
    bool has_homes;
    int64_t max_bucket_elems;
    int64_t n_params, sizes[CLUSTER_MAX_PARAMS];
    bool tries_illegal_events; /* all of them, before each legal one */
} cluster_job;

/* The parameters whose gradients reach one rank in one backward, in order. */
typedef struct {
    int64_t count, params[2 * CLUSTER_MAX_PARAMS];
} arrivals;

/* What one backward did on rank 0. */
typedef struct {
    int64_t n_reductions;
    int64_t n_early_reductions; /* started before END */
    int64_t n_overlapping;      /* the most that were not yet awaited, between two events */
    int64_t peak_held_elems;
} backward_figures;

typedef struct cluster cluster;

cluster *cluster_create(const cluster_job *job);
void cluster_free(cluster *c);

const muster_layout *cluster_layout(const cluster *c);

/* A hash of every instruction so far on rank 0. */
uint64_t cluster_digest(const cluster *c);

backward_figures cluster_backward(cluster *c, bool precedes_update, const arrivals *by_rank);

/* A backward that some ranks never end, and that all discard with the update's earlier ones. */
void cluster_abandon(cluster *c, bool precedes_update, const arrivals *by_rank);

/* Settles, checks the shards, and ends with UPDATE, SKIP or RESUME. Returns how many buckets were
 * late, and so were reduced again. */
int64_t cluster_step(cluster *c, sequencer_event ending);

#endif
