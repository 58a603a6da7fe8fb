/* The limits that a job's state must stay within, on one node. */
#ifndef MUSTER_ESTIMATE_BOUNDS_H
#define MUSTER_ESTIMATE_BOUNDS_H

#include "estimate/usage.h"
#include "probe/capacity.h"

enum {
    BOUNDS_MAX = CAPACITY_MAX_MEMORIES + 2
};

typedef struct {
    usage_place place; /* PLACE_HOST bounds pinned memory too */
    capacity capacity;
    int64_t n_ranks;     /* that share it, in a job that has so many */
    int64_t other_bytes; /* taken by anything but the state */
} bound;

typedef struct {
    bound items[BOUNDS_MAX];
    int64_t count;
    bool disk_is_memory; /* the configured folder is on tmpfs */
} bounds;

/* Adds this process's own limits on host memory, or on that folder, each shared by n_ranks. */
void bounds_add_memories(bounds *all, const char *root, int64_t n_ranks);
void bounds_add_disk(bounds *all, const char *root, const char *folder, int64_t n_ranks);

/* n_bytes for each of n_ranks. It stops short of overflowing, far above any limit. */
int64_t bounds_multiply(int64_t n_bytes, int64_t n_ranks);

/* What one rank takes of a bound on that place. */
int64_t bounds_rank_need(const bounds *all, usage_place place, const usage *u, usage_extent extent);

/* What all the ranks that share the bound take at their peak, in a job of n_ranks. */
int64_t bounds_need(const bounds *all, const bound *b, const usage *u, int64_t n_ranks);

/* The first bound that the peak exceeds, or NULL. */
const bound *bounds_find_exceeded(const bounds *all, const usage *u, int64_t n_ranks);

#endif
