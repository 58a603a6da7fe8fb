#include "store/manifest.h"

#include <inttypes.h>
#include <string.h>

#include "base/array.h"
#include "base/error.h"
#include "base/utf8.h"
#include "store/checksum.h"

void manifest_clear(manifest *m)
{
    for (int64_t i = 0; i < m->n_tensors; i++) {
        free(m->tensors[i].name);
        free(m->tensors[i].key);
        free(m->tensors[i].runs);
    }
    for (int64_t i = 0; i < m->n_aliases; i++)
        free(m->aliases[i].name);
    free(m->shards);
    free(m->tensors);
    free(m->aliases);
    free(m->slots);
    *m = (manifest){0};
}

const char *role_name(tensor_role role)
{
    static const char *const NAMES[N_ROLES] = {"weight", "frozen", "buffer", "optimizer",
                                               "rank",   "state",  "file"};
    return NAMES[role];
}

static shown show_text(text *t)
{
    shown out = show(text_view(t));
    text_clear(t);
    return out;
}

shown tensor_show(const stored_tensor *t)
{
    static const char *const KINDS[N_ROLES] = {
        "weight", "frozen weight", "buffer", "optimizer state", "rank data", "state", "file"};
    text words = {0};
    text_format(&words, "%s \"%s\"", KINDS[t->role], t->name);
    if (*t->key)
        text_format(&words, " (%s)", t->key);
    return show_text(&words);
}

shown shape_show(const int64_t *shape, int64_t n_dims)
{
    text words = {0};
    text_add(&words, "[");
    for (int64_t i = 0; i < n_dims; i++)
        text_format(&words, "%s%" PRId64, i > 0 ? ", " : "", shape[i]);
    text_add(&words, "]");
    return show_text(&words);
}

static tensor_role name_space(tensor_role role)
{
    return role_is_models(role) ? ROLE_WEIGHT : role;
}

/* The tensor's slot, or the empty one where it would go. */
static int64_t *find_slot(const manifest *m, tensor_role role, const char *name, const char *key)
{
    uint64_t hash = checksum(key, (int64_t)strlen(key), name_space(role));
    for (hash = checksum(name, (int64_t)strlen(name), hash);; hash++) {
        int64_t *slot = &m->slots[hash % (uint64_t)m->n_slots];
        if (*slot == 0)
            return slot;
        const stored_tensor *t = &m->tensors[*slot - 1];
        if (name_space(t->role) == name_space(role) && strcmp(t->name, name) == 0 &&
            strcmp(t->key, key) == 0)
            return slot;
    }
}

int64_t manifest_find(const manifest *m, tensor_role role, const char *name, const char *key)
{
    return m->n_slots > 0 ? *find_slot(m, role, name, key) - 1 : -1;
}

static int make_room(manifest *m)
{
    stored_tensor *tensors = array_extend(m->tensors, m->n_tensors, sizeof *tensors);
    if (!tensors)
        return -1;
    m->tensors = tensors;
    if (m->n_slots > 2 * m->n_tensors)
        return 0;
    int64_t n_slots = 4 * m->n_tensors + 64;
    int64_t *slots = array_create(n_slots, sizeof *slots);
    if (!slots)
        return -1;
    free(m->slots);
    m->slots = slots;
    m->n_slots = n_slots;
    for (int64_t i = 0; i < m->n_tensors; i++)
        *find_slot(m, tensors[i].role, tensors[i].name, tensors[i].key) = i + 1;
    return 0;
}

static bool is_utf8(const char *string)
{
    return utf8_is_valid(string, strlen(string));
}

/* Fills in *t, which borrows the name and the key. */
static int check_spec(const tensor_spec *spec, stored_tensor *t, muster_error *err)
{
    if ((unsigned)spec->role >= N_ROLES || !spec->name || !spec->key)
        return FAIL(err, "a tensor lacks a name or a known role");
    *t = (stored_tensor){.role = spec->role,
                         .name = (char *)spec->name,
                         .key = (char *)spec->key,
                         .type = dtype_find(spec->dtype),
                         .model_type = dtype_find(spec->model_dtype),
                         .n_dims = spec->n_dims,
                         .is_finite = true};
    if (!is_utf8(t->name) || !is_utf8(t->key))
        return FAIL(err, "the name of %s is not UTF-8", tensor_show(t).string);
    if (role_is_models(t->role) && (*t->key || strcmp(t->name, "__metadata__") == 0))
        return FAIL(err, "%s has a name that a model's tensor cannot have", tensor_show(t).string);
    if (!t->type || !t->model_type || t->type->n_bits % 8 != 0)
        return FAIL(err, "%s has a type that a checkpoint cannot hold", tensor_show(t).string);
    if (!safetensors_count(spec->shape, spec->n_dims, &t->n_elems))
        return FAIL(err, "%s is beyond the limits of %d dimensions and 2^56 elements",
                    tensor_show(t).string, SAFETENSORS_MAX_DIMS);
    for (int64_t i = 0; i < t->n_dims; i++)
        t->shape[i] = spec->shape[i];
    return 0;
}

static int check_alike(const stored_tensor *a, const stored_tensor *b, muster_error *err)
{
    if (a->role == b->role && a->type == b->type && a->n_dims == b->n_dims &&
        memcmp(a->shape, b->shape, sizeof a->shape) == 0)
        return 0;
    return FAIL(err, "%s is given both as %s %s %s and as %s %s %s; all ranks must agree on it",
                tensor_show(a).string, role_name(a->role), a->type->name,
                shape_show(a->shape, a->n_dims).string, role_name(b->role), b->type->name,
                shape_show(b->shape, b->n_dims).string);
}

int64_t manifest_add_tensor(manifest *m, const tensor_spec *spec, muster_error *err)
{
    stored_tensor t;
    if (check_spec(spec, &t, err))
        return -1;
    int64_t known = manifest_find(m, t.role, t.name, t.key);
    if (known >= 0)
        return check_alike(&m->tensors[known], &t, err) ? -1 : known;
    t.name = strdup(t.name);
    t.key = strdup(t.key);
    if (!t.name || !t.key || make_room(m)) {
        free(t.name);
        free(t.key);
        return FAIL_MEMORY(err);
    }
    m->tensors[m->n_tensors] = t;
    *find_slot(m, t.role, t.name, t.key) = m->n_tensors + 1;
    return m->n_tensors++;
}

static int64_t run_end(const piece_run *run)
{
    return run->start + run->n_elems * run->n_ranks;
}

static int compare_runs(const void *left, const void *right)
{
    const piece_run *a = left;
    const piece_run *b = right;
    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    return (a->rank > b->rank) - (a->rank < b->rank);
}

static void join_runs(stored_tensor *t)
{
    if (t->n_runs == 0)
        return;
    qsort(t->runs, (size_t)t->n_runs, sizeof *t->runs, compare_runs);
    piece_run *last = t->runs;
    for (const piece_run *next = t->runs + 1; next < t->runs + t->n_runs; next++) {
        if (next->start == run_end(last) && next->n_elems == last->n_elems &&
            next->rank == last->rank + last->n_ranks)
            last->n_ranks += next->n_ranks;
        else
            *++last = *next;
    }
    t->n_joined = t->n_runs = last + 1 - t->runs;
}

int manifest_add_run(manifest *m, int64_t tensor, piece_run run, muster_error *err)
{
    stored_tensor *t = &m->tensors[tensor];
    if (run.rank < 0 || run.n_ranks < 1 || run.n_ranks > m->head.n_ranks - run.rank)
        return FAIL(err, "a piece of %s is on a rank that the save does not have",
                    tensor_show(t).string);
    if (run.start < 0 || run.n_elems < 1 || run.n_elems > (t->n_elems - run.start) / run.n_ranks)
        return FAIL(err,
                    "%s has %" PRId64 " elements, so no piece of %" PRId64 " starts at %" PRId64,
                    tensor_show(t).string, t->n_elems, run.n_elems, run.start);
    /* Joined as they come, so that rank 0 never holds all the ranks' pieces. */
    if (t->n_runs > 2 * t->n_joined + 16)
        join_runs(t);
    piece_run *runs = array_extend(t->runs, t->n_runs, sizeof *runs);
    if (!runs)
        return FAIL_MEMORY(err);
    t->runs = runs;
    runs[t->n_runs++] = run;
    return 0;
}

int manifest_add_shard(manifest *m, stored_shard shard, muster_error *err)
{
    stored_shard *shards = array_extend(m->shards, m->n_shards, sizeof *shards);
    if (!shards)
        return FAIL_MEMORY(err);
    m->shards = shards;
    shards[m->n_shards++] = shard;
    return 0;
}

int manifest_add_alias(manifest *m, const char *name, const char *target, muster_error *err)
{
    int64_t tensor = manifest_find(m, ROLE_WEIGHT, target, "");
    if (tensor < 0)
        return FAIL(err, "\"%s\" is tied to \"%s\", which is not saved", show(name).string,
                    show(target).string);
    if (!is_utf8(name) || manifest_find(m, ROLE_WEIGHT, name, "") >= 0)
        return FAIL(err, "\"%s\" cannot be another name of \"%s\"", show(name).string,
                    show(target).string);
    stored_alias *aliases = array_extend(m->aliases, m->n_aliases, sizeof *aliases);
    if (!aliases)
        return FAIL_MEMORY(err);
    m->aliases = aliases;
    aliases[m->n_aliases] = (stored_alias){strdup(name), tensor};
    if (!aliases[m->n_aliases].name)
        return FAIL_MEMORY(err);
    m->n_aliases++;
    return 0;
}

int manifest_merge(manifest *m, const manifest *part, muster_error *err)
{
    for (int64_t i = 0; i < part->n_shards; i++) {
        if (manifest_add_shard(m, part->shards[i], err))
            return -1;
    }
    for (int64_t i = 0; i < part->n_tensors; i++) {
        const stored_tensor *t = &part->tensors[i];
        tensor_spec spec = {t->role,   t->name, t->key, t->type->name, t->model_type->name,
                            t->n_dims, t->shape};
        int64_t index = manifest_add_tensor(m, &spec, err);
        if (index < 0)
            return -1;
        m->tensors[index].is_finite &= t->is_finite;
        for (int64_t j = 0; j < t->n_runs; j++) {
            if (manifest_add_run(m, index, t->runs[j], err))
                return -1;
        }
    }
    return 0;
}

static int check_cover(const stored_tensor *t, muster_error *err)
{
    int64_t end = 0;
    for (int64_t i = 0; i < t->n_runs && t->runs[i].start <= end; i++) {
        if (t->runs[i].start < end)
            return FAIL(err, "element %" PRId64 " of %s is in two pieces, one on rank %" PRId64,
                        t->runs[i].start, tensor_show(t).string, t->runs[i].rank);
        end = run_end(&t->runs[i]);
    }
    if (end < t->n_elems)
        return FAIL(err, "element %" PRId64 " of %s is in no rank's piece", end,
                    tensor_show(t).string);
    return 0;
}

static int compare_aliases(const void *a, const void *b)
{
    return strcmp(((const stored_alias *)a)->name, ((const stored_alias *)b)->name);
}

int manifest_sort_aliases(manifest *m, muster_error *err)
{
    if (m->n_aliases > 0)
        qsort(m->aliases, (size_t)m->n_aliases, sizeof *m->aliases, compare_aliases);
    for (int64_t i = 1; i < m->n_aliases; i++) {
        if (compare_aliases(&m->aliases[i - 1], &m->aliases[i]) == 0)
            return FAIL(err, "the alias \"%s\" is given twice", show(m->aliases[i].name).string);
    }
    return 0;
}

int manifest_complete(manifest *m, muster_error *err)
{
    for (int64_t i = 0; i < max_i64(m->n_shards, m->head.n_ranks); i++) {
        if (i >= m->n_shards || m->shards[i].rank != i)
            return FAIL(err, "the shards are not one for each rank, in order");
    }
    int64_t n_bytes = 0;
    for (int64_t i = 0; i < m->n_tensors; i++) {
        stored_tensor *t = &m->tensors[i];
        join_runs(t);
        if (check_cover(t, err))
            return -1;
        n_bytes += t->n_elems * dtype_bytes(t->type);
        if (n_bytes > SAFETENSORS_MAX_SIZE)
            return FAIL(err, "the tensors are beyond the limit of 2^56 bytes");
    }
    return manifest_sort_aliases(m, err);
}

int64_t manifest_resolve(const manifest *m, const char *name)
{
    int64_t index = manifest_find(m, ROLE_WEIGHT, name, "");
    if (index >= 0 || m->n_aliases == 0)
        return index;
    const stored_alias *alias = bsearch(&(stored_alias){.name = (char *)name}, m->aliases,
                                        (size_t)m->n_aliases, sizeof *alias, compare_aliases);
    return alias ? alias->tensor : -1;
}

const stored_tensor *manifest_find_not_finite(const manifest *m)
{
    for (int64_t i = 0; i < m->n_tensors; i++) {
        if (!m->tensors[i].is_finite)
            return &m->tensors[i];
    }
    return NULL;
}
