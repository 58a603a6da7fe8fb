/* A manifest in memory: which tensors a save has, and which rank's shard holds each part of them.
 * A rank's receipt is a manifest of its own shard alone; the commit merges those. */
#ifndef MUSTER_STORE_MANIFEST_H
#define MUSTER_STORE_MANIFEST_H

#include <stdbool.h>
#include <stdint.h>

#include "base/text.h"
#include "store/names.h"
#include "store/safetensors.h"
#include "store/shown.h"
#include "store/tensor.h"

/* Consecutive pieces of n_elems each, held by consecutive ranks. An evenly split bucket is one
 * run, so a manifest hardly grows with the number of ranks. */
typedef struct {
    int64_t start, n_elems, rank, n_ranks;
} piece_run;

typedef struct {
    tensor_role role;
    char *name, *key;
    const dtype *type, *model_type;
    int64_t n_dims, shape[SAFETENSORS_MAX_DIMS];
    int64_t n_elems;
    bool is_finite; /* as far as its role requires */
    piece_run *runs;
    int64_t n_runs, n_joined; /* the second as it was when runs were last joined */
} stored_tensor;

typedef struct {
    int64_t rank, n_bytes;
    uint64_t header_checksum;
} stored_shard;

typedef struct {
    char *name;
    int64_t tensor;
} stored_alias;

/* What a listing of tags needs. It is the file's first line, which can be parsed alone. */
typedef struct {
    uint64_t id;
    char tag[MAX_TAG_BYTES + 1];
    char time[32];
    int64_t order, step, stage, n_ranks;
    int64_t n_bytes; /* of all shards */
    bool is_finite, omits_frozen;
} manifest_head;

/* Zeroed, it is empty. */
typedef struct {
    manifest_head head;
    stored_shard *shards;
    stored_tensor *tensors;
    stored_alias *aliases;
    int64_t n_shards, n_tensors, n_aliases;
    int64_t *slots, n_slots; /* a hash table of 1 + each tensor's index */
} manifest;

void manifest_clear(manifest *m);

static inline bool role_is_models(tensor_role role)
{
    return role <= ROLE_BUFFER;
}

const char *role_name(tensor_role role);

/* For messages: `weight "fc.bias"`. */
shown tensor_show(const stored_tensor *t);
shown shape_show(const int64_t *shape, int64_t n_dims);

/* The tensor's index, or -1. Any of the model's roles finds a tensor of the others too. */
int64_t manifest_find(const manifest *m, tensor_role role, const char *name, const char *key);

/* Returns the tensor's index, adding it if it is new. One that is known must be described alike. */
int64_t manifest_add_tensor(manifest *m, const tensor_spec *spec, muster_error *err);
int manifest_add_run(manifest *m, int64_t tensor, piece_run run, muster_error *err);
int manifest_add_shard(manifest *m, stored_shard shard, muster_error *err);
int manifest_add_alias(manifest *m, const char *name, const char *target, muster_error *err);

/* Adds another's shards, tensors and runs. */
int manifest_merge(manifest *m, const manifest *part, muster_error *err);

/* Fails if one is given twice. */
int manifest_sort_aliases(manifest *m, muster_error *err);

/* Sorts runs and aliases, and checks that the manifest is whole: a shard for each rank, every
 * element in exactly one piece, no alias twice. */
int manifest_complete(manifest *m, muster_error *err);

/* With aliases sorted: the index of the model's tensor with that name or alias, or -1. */
int64_t manifest_resolve(const manifest *m, const char *name);

/* The first tensor that is not finite, or NULL. */
const stored_tensor *manifest_find_not_finite(const manifest *m);

#endif
