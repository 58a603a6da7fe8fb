/* One simulated rank: its memory, and what each instruction does to it. */
#ifndef MUSTER_TESTS_PLAN_RANK_H
#define MUSTER_TESTS_PLAN_RANK_H

#include "cluster.h"

/* Unsigned, so that sums with junk may wrap. */
typedef uint32_t element;

typedef struct {
    sequencer_op op;
    int64_t bucket;
    int64_t n_callers;
    element *sum;
} collective;

/* What ranks share. Collectives match by their order alone, as NCCL's do. */
typedef struct {
    const cluster_job *job;
    collective *collectives;           /* since all ranks last met; at most one for each bucket */
    element *sums[CLUSTER_MAX_PARAMS]; /* the oracle: all gradients since the last update */
} network;

typedef struct {
    element *home, *shard; /* with homes, the shard lies in the home */
    bool is_in_flight;
    int n_update_ops; /* of UPDATE, GATHER and JOIN, in this update */
    const collective *gather;
} rank_bucket;

typedef struct {
    element *buffer;
    const collective *sum; /* NULL if the slot is free */
    instruction reduction;
    bool is_awaited;
} rank_slot;

typedef struct {
    network *net;
    uint64_t seed;
    muster_layout *layout;
    rank_bucket *buckets;
    rank_slot slots[SEQUENCER_SLOTS];
    element **held; /* by piece; NULL if it is not */
    int64_t held_elems;
    int64_t n_calls; /* of collectives, since all ranks last met */
} rank;

#define EXPECT(net, condition)                                                                     \
    require(condition, "seed %llu\n", (unsigned long long)(net)->job->seed)

/* Zeroed room for n items. */
void *allocate(int64_t n, size_t item_bytes);

void rank_open(rank *r, network *net, int64_t index);
void rank_close(rank *r);

/* Makes up a gradient, holds it, and adds it to the oracle. */
void rank_hold(rank *r, int64_t param);

void rank_drop_held(rank *r);

/* Returns false, with nothing done, if the instruction has to wait for other ranks. */
bool rank_carry_out(rank *r, const instruction *order);

void rank_check_at_rest(const rank *r);
void rank_check_shards(const rank *r);

/* Checks how far UPDATE or SKIP took each bucket, and leaves junk in the shards. */
void rank_end_update(rank *r, sequencer_event ending);

#endif
