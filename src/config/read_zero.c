/* The ZeRO stage, offloading, the ceiling on buckets, and the keys of stage 3. */
#include "config/read.h"

#include <math.h>
#include <string.h>

#include "base/array.h"
#include "base/error.h"
#include "base/json.h"
#include "config/value.h"

static int64_t read_size(const section *zero, const char *name)
{
    return (int64_t)fmin(section_number(zero, name), KEY_MAX_COUNT);
}

/* A size below 1 sets no ceiling. */
static int64_t read_ceiling(const section *zero, const char *name)
{
    int64_t n_elems = read_size(zero, name);
    return n_elems < 1 ? (int64_t)KEY_MAX_COUNT : n_elems;
}

static bool is_name(const hjson_value *value)
{
    return value->kind == HJSON_STRING && *value->string && !value_overran(value);
}

static int read_optimizer_offload(const section *zero, muster_config *config)
{
    section offload = section_enter(zero, "offload_optimizer");
    int64_t device = section_count(&offload, "device");
    config->offloads_optimizer = device != DEVICE_NONE || section_flag(zero, "cpu_offload");
    if (device != DEVICE_NVME)
        return 0;
    if (!section_find(&offload, "nvme_path"))
        return FAIL_KEY(
            &offload, "device",
            ", but there is no nvme_path beside it; add one, naming a folder on a disk");
    /* Accelerate writes "none" for a path that it was not given. */
    const hjson_value *path = section_given(&offload, "nvme_path");
    if (!path || !is_name(path) || key_word_matches(path->string, "none"))
        return FAIL_KEY(&offload, "nvme_path", "; the device \"nvme\" needs a folder, in quotes");
    config->disk_folder = strdup(path->string);
    return config->disk_folder ? 0 : FAIL_MEMORY(zero->source->err);
}

static int read_parameter_offload(const section *zero, muster_config *config)
{
    section offload = section_enter(zero, "offload_param");
    int64_t device = section_count(&offload, "device");
    bool is_legacy = section_flag(zero, "cpu_offload_param");
    if (config->stage == 3 && device == DEVICE_NVME)
        return FAIL_KEY(&offload, "device",
                        ", but only the optimizer's state can go to disk; use \"cpu\" or \"none\"");
    if (config->stage == 3)
        config->offloads_params = device == DEVICE_CPU || is_legacy;
    else if (device != DEVICE_NONE)
        section_warn(&offload, "device", ", which has no effect below stage 3");
    else if (is_legacy)
        section_warn(zero, "cpu_offload_param", ", which has no effect below stage 3");
    return 0;
}

/* One name stands for a list of one. */
static int read_names(const section *leaves, const char *name, char **out)
{
    const hjson_value *value = section_given(leaves, name);
    bool is_list = value && value->kind == HJSON_ARRAY;
    const hjson_value *items = is_list ? value->items : value;
    size_t n_items = is_list ? value->n_items : value != NULL;
    for (size_t i = 0; i < n_items; i++) {
        if (!is_name(&items[i]))
            return FAIL_KEY(leaves, name, "; use a list of names, each in quotes");
    }
    text json = {0};
    json_open_array(&json, NULL);
    for (size_t i = 0; i < n_items; i++)
        json_add_string(&json, NULL, items[i].string);
    json_close_array(&json);
    return text_finish(&json, out, leaves->source->err);
}

/* With and without "stage3_". */
static int check_one_spelling(const section *zero)
{
    for (const key *row = zero->keys; row->name; row++) {
        const hjson_value *twin = row->alias ? hjson_find(zero->object, row->alias) : NULL;
        if (twin && hjson_find(zero->object, row->name))
            return FAIL_AT(zero->source, twin->key_at,
                           "%s%s is another name for %s; keep one of them", zero->prefix,
                           row->alias, row->name);
    }
    return 0;
}

static int read_leaves(const section *zero, muster_config *config)
{
    section leaves = section_enter(zero, "leaf_module");
    if (read_names(&leaves, "classes", &config->leaf_classes) ||
        read_names(&leaves, "names", &config->leaf_names))
        return -1;
    return read_names(&leaves, "name_suffixes", &config->leaf_suffixes);
}

int read_zero(const section *root, muster_config *config)
{
    section zero = section_enter(root, "zero_optimization");
    bool is_legacy_switch = value_is_true(section_given(root, "zero_optimization"));
    config->stage = is_legacy_switch ? 1 : (int)section_count(&zero, "stage");
    config->allows_untested_optimizer = section_flag(root, "zero_allow_untested_optimizer");
    config->max_bucket_elems = min_i64(read_ceiling(&zero, "reduce_bucket_size"),
                                       read_ceiling(&zero, "allgather_bucket_size"));
    /* At every stage, since a plan also tries stage 3. */
    config->persistence_elems = read_size(&zero, "param_persistence_threshold");
    config->max_resident_elems = read_size(&zero, "model_persistence_threshold");
    config->max_prefetch_elems = read_size(&zero, "prefetch_bucket_size");
    config->max_live_elems = read_size(&zero, "max_live_parameters");
    config->gathers_on_save = section_flag(&zero, "gather_16bit_weights_on_model_save") ||
                              section_flag(&zero, "gather_fp16_weights_on_model_save");
    if (read_optimizer_offload(&zero, config) || read_parameter_offload(&zero, config))
        return -1;
    if (config->stage < 3)
        return 0;
    return check_one_spelling(&zero) ? -1 : read_leaves(&zero, config);
}
