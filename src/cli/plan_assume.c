/* muster plan: what a configuration and a model's outline leave open. */
#include "cli/plan.h"

#include <inttypes.h>
#include <string.h>

#include "base/array.h"
#include "base/error.h"
#include "base/type.h"
#include "config/value.h"

int plan_parse(const char *json, hjson_value *out, muster_error *err)
{
    text source = {0};
    hjson_position failed_at;
    text_add(&source, json);
    int status = source.failed ? FAIL_MEMORY(err) : hjson_parse(&source, out, &failed_at, err);
    text_clear(&source);
    return status;
}

static bool is_auto(const hjson_value *parent, const char *section, const char *name)
{
    return value_is_auto(hjson_find(hjson_find(parent, section), name));
}

/* With neither precision enabled the engine keeps the model's type, unless that is fp16. */
static void assume_precision(forecast *f, const hjson_value *document)
{
    if (f->config->precision != MUSTER_FP32)
        return;
    bool may_use_fp16 = is_auto(document, "fp16", "enabled");
    bool is_open = may_use_fp16 || is_auto(document, "bf16", "enabled") ||
                   is_auto(document, "bfloat16", "enabled");
    muster_type type = f->model.has_type ? f->model.type : MUSTER_FP32;
    const char *reason = f->model.has_type ? "the model's own" : "as torch builds a model";
    if (type == MUSTER_FP16 && !may_use_fp16) {
        type = MUSTER_FP32;
        reason = "since the model's own fp16 needs fp16.enabled";
    }
    f->config->precision = type;
    text_format(&f->assumptions, "%s: %s, %s\n",
                is_open ? "the precision is \"auto\"" : "no precision is enabled", type_name(type),
                reason);
}

static int64_t count_moments(const char *optimizer, const hjson_value *arguments)
{
    const hjson_value *momentum = hjson_find(arguments, "momentum");
    if (strcmp(optimizer, "SGD") == 0)
        return momentum && momentum->number > 0;
    if (strcmp(optimizer, "Adagrad") == 0 || strcmp(optimizer, "Lion") == 0)
        return 1;
    return 2 + value_is_true(hjson_find(arguments, "amsgrad"));
}

static int assume_optimizer(forecast *f, muster_error *err)
{
    const muster_config *config = f->config;
    f->job.is_builtin = config->optimizer_is_builtin || !config->optimizer_class;
    f->job.n_moments = 2;
    if (!config->optimizer_class) {
        text_add(&f->assumptions, "no optimizer is configured: AdamW\n");
        return 0;
    }
    if (!f->job.is_builtin && config->disk_folder)
        return FAIL(err, "%s: torch's %s cannot keep its state on disk; use a built-in optimizer",
                    config->optimizer_place, config->optimizer_class);
    hjson_value arguments = {0};
    if (plan_parse(config->optimizer_arguments, &arguments, err) < 0)
        return -1;
    f->job.n_moments = count_moments(config->optimizer_class, &arguments);
    hjson_clear(&arguments);
    if (!f->job.is_builtin)
        text_format(&f->assumptions, "torch's %s keeps %" PRId64 " numbers for each parameter\n",
                    config->optimizer_class, f->job.n_moments);
    return 0;
}

static void assume_defaults(forecast *f, const hjson_value *zero)
{
    static const char *const OFFLOADS[] = {"offload_optimizer", "offload_param"};
    static const char *const SIZES[] = {
        "reduce_bucket_size",          "allgather_bucket_size",       "prefetch_bucket_size",
        "param_persistence_threshold", "model_persistence_threshold", "max_live_parameters",
    };
    if (value_is_auto(hjson_find(zero, "stage")))
        text_add(&f->assumptions, "zero_optimization.stage is \"auto\": 0\n");
    for (size_t i = 0; i < ARRAY_LENGTH(OFFLOADS); i++) {
        if (is_auto(zero, OFFLOADS[i], "device"))
            text_format(&f->assumptions, "zero_optimization.%s.device is \"auto\": \"none\"\n",
                        OFFLOADS[i]);
    }
    for (size_t i = 0; i < ARRAY_LENGTH(SIZES); i++) {
        const key *row = key_find(ZERO_KEYS, SIZES[i]);
        const char *name = row->alias && hjson_find(zero, row->alias) ? row->alias : row->name;
        if (value_is_auto(hjson_find(zero, name)) && (!row->alias || f->config->stage == 3))
            text_format(&f->assumptions, "zero_optimization.%s is \"auto\": %.0f\n", name,
                        row->fallback);
    }
}

static bool is_listed(const hjson_value *names, const char *module, size_t n_bytes, bool by_end)
{
    for (size_t i = 0; i < names->n_items; i++) {
        size_t n_wanted = strlen(names->items[i].string);
        if ((by_end ? n_wanted <= n_bytes : n_wanted == n_bytes) &&
            memcmp(module + n_bytes - n_wanted, names->items[i].string, n_wanted) == 0)
            return true;
    }
    return false;
}

/* The outermost leaf of each parameter, which is all that the choice of blocks asks about. */
static int find_leaves(forecast *f, const hjson_value *names, const hjson_value *suffixes,
                       muster_error *err)
{
    f->leaves = array_create(f->model.n_params, sizeof *f->leaves);
    if (!f->leaves)
        return FAIL_MEMORY(err);
    f->job.leaves = (const char *const *)f->leaves;
    for (int64_t i = 0; i < f->model.n_params; i++) {
        const char *name = f->model.names[i];
        const char *dot = strchr(name, '.');
        while (dot && !is_listed(names, name, (size_t)(dot - name), false) &&
               !is_listed(suffixes, name, (size_t)(dot - name), true))
            dot = strchr(dot + 1, '.');
        size_t n_bytes = dot ? (size_t)(dot - name) : 0;
        if (!dot || (i > 0 && strncmp(f->model.names[i - 1], name, n_bytes + 1) == 0))
            continue;
        f->leaves[f->job.n_leaves] = strndup(name, n_bytes);
        if (!f->leaves[f->job.n_leaves++])
            return FAIL_MEMORY(err);
    }
    return 0;
}

static int assume_leaves(forecast *f, muster_error *err)
{
    if (f->config->stage < 3)
        return 0;
    if (strcmp(f->config->leaf_classes, "[]") != 0)
        text_add(&f->assumptions, "leaf_module.classes matches nothing, since no class is known\n");
    hjson_value names = {0};
    hjson_value suffixes = {0};
    bool has_failed = plan_parse(f->config->leaf_names, &names, err) < 0 ||
                      plan_parse(f->config->leaf_suffixes, &suffixes, err) < 0 ||
                      find_leaves(f, &names, &suffixes, err) < 0;
    hjson_clear(&names);
    hjson_clear(&suffixes);
    return has_failed ? -1 : 0;
}

int plan_assume(forecast *f, muster_error *err)
{
    f->job.names = (const char *const *)f->model.names;
    f->job.sizes = f->model.sizes;
    f->job.n_params = f->model.n_params;
    text_format(&f->assumptions, "the model is %s\n", text_view(&f->model.origin));
    hjson_value document = {0};
    if (plan_parse(f->config->document, &document, err) < 0)
        return -1;
    assume_precision(f, &document);
    assume_defaults(f, hjson_find(&document, "zero_optimization"));
    hjson_clear(&document);
    return assume_optimizer(f, err) < 0 ? -1 : assume_leaves(f, err);
}
