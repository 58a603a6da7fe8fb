#include "plan/blocks.h"

#include <string.h>

#include "base/array.h"
#include "base/error.h"

/* Holds a layer of a 7B model. Larger gathers are no faster, and two are alive at a time. */
#define LARGEST_USEFUL_BLOCK (INT64_C(1) << 28)

typedef struct {
    const char *const *names;
    const int64_t *sizes;
    int64_t n_params;
    const char *const *leaves;
    int64_t n_leaves;
    int64_t limit;
    block_choice *choices;
} chooser;

static void choose_residents(const chooser *c, const muster_config *config, bool can_save)
{
    int64_t room = config->max_resident_elems;
    for (int64_t i = 0; i < c->n_params; i++) {
        int64_t size = c->sizes[i];
        bool is_small = size <= config->persistence_elems && size <= room;
        room -= is_small ? size : 0;
        c->choices[i] = (block_choice){.block = is_small || !can_save ? LAYOUT_RESIDENT : 0};
    }
}

static bool is_sharded(const chooser *c, int64_t param)
{
    return c->choices[param].block != LAYOUT_RESIDENT;
}

static bool is_leaf(const chooser *c, const char *name, size_t n_bytes)
{
    for (int64_t i = 0; i < c->n_leaves; i++) {
        if (strlen(c->leaves[i]) == n_bytes && memcmp(c->leaves[i], name, n_bytes) == 0)
            return true;
    }
    return false;
}

/* `rest` starts at a dot. Its last word is the parameter's own name, which is no module. */
static bool has_numbered_module(const char *rest)
{
    for (; rest; rest = strchr(rest + 1, '.')) {
        size_t n_digits = strspn(rest + 1, "0123456789");
        if (n_digits > 0 && rest[1 + n_digits] == '.')
            return true;
    }
    return false;
}

static bool lies_below(const char *name, const char *module, size_t n_bytes)
{
    return n_bytes == 0 || (strncmp(name, module, n_bytes) == 0 && name[n_bytes] == '.');
}

/* Of the module that the first n_bytes of this parameter's name give. */
static bool can_be_whole(const chooser *c, int64_t param, size_t n_bytes)
{
    const char *module = c->names[param];
    int64_t room = c->limit;
    /* Backwards first: a module that has been turned down once is turned down again at once. */
    for (int64_t step = -1; step <= 1; step += 2) {
        for (int64_t i = param + (step > 0); i >= 0 && i < c->n_params; i += step) {
            if (!lies_below(c->names[i], module, n_bytes))
                break;
            if (!is_sharded(c, i))
                continue;
            room -= c->sizes[i];
            if (room < 0 || has_numbered_module(c->names[i] + n_bytes))
                return false;
        }
    }
    return true;
}

/* The outermost module that is whole, or else the parameter's own. */
static block_choice find_block(const chooser *c, int64_t param)
{
    const char *name = c->names[param];
    block_choice found = {.is_whole = is_leaf(c, name, 0)};
    for (const char *dot = strchr(name, '.'); dot && !found.is_whole; dot = strchr(dot + 1, '.')) {
        size_t n_bytes = (size_t)(dot - name);
        found.name_bytes = (int64_t)n_bytes;
        found.is_whole = is_leaf(c, name, n_bytes) || can_be_whole(c, param, n_bytes);
    }
    return found;
}

static bool joins_block(const chooser *c, int64_t member, int64_t param)
{
    size_t n_bytes = (size_t)c->choices[member].name_bytes;
    const char *name = c->names[param];
    return lies_below(name, c->names[member], n_bytes) &&
           (c->choices[member].is_whole || !strchr(name + n_bytes + (n_bytes > 0), '.'));
}

int muster_blocks_choose(const muster_config *config, const storage_plan *storage,
                         const char *const *names, const int64_t *sizes, int64_t n_params,
                         const char *const *leaves, int64_t n_leaves, block_choice *out,
                         muster_error *err)
{
    int64_t total = 0;
    if (layout_sum_sizes(sizes, n_params, &total, err) < 0)
        return -1;
    int64_t limit = min_i64(LARGEST_USEFUL_BLOCK, config->max_live_elems / 2);
    chooser c = {names, sizes, n_params, leaves, n_leaves, limit, out};
    bool can_save = config->stage == 3 && (config->n_ranks > 1 || storage->offloads_weights);
    choose_residents(&c, config, can_save);
    int64_t n_blocks = 0;
    int64_t previous = -1;
    for (int64_t i = 0; i < n_params; i++) {
        if (!is_sharded(&c, i))
            continue;
        if (previous >= 0 && joins_block(&c, previous, i)) {
            out[i] = out[previous];
        } else {
            out[i] = find_block(&c, i);
            out[i].block = n_blocks++;
        }
        previous = i;
    }
    return 0;
}
