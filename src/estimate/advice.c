#include "estimate/advice.h"

#include <inttypes.h>

#include "base/array.h"
#include "base/json.h"
#include "base/quantity.h"

typedef enum {
    WITH_MODEL,
    IN_HOST,
    ON_DISK,
} optimizer_place;

typedef struct {
    optimizer_place optimizer;
    bool offloads_params;
} offload;

static const offload OFFLOADS[] = {
    {WITH_MODEL, false}, {IN_HOST, false}, {WITH_MODEL, true},
    {IN_HOST, true},     {ON_DISK, false}, {ON_DISK, true},
};

typedef struct {
    const muster_config *given;
    const usage_job *job;
    const bounds *limits;
    int64_t n_node_ranks;
    bool uses_bf16;
    bool has_failed;
    muster_error *err;
    advice_change found; /* by the latest trial that fitted */
} search;

static optimizer_place place_of(const muster_config *config)
{
    if (config->disk_folder)
        return ON_DISK;
    return config->offloads_optimizer ? IN_HOST : WITH_MODEL;
}

/* The bounds, with the folder moved from tmpfs to a disk of which nothing is known. */
static bounds leave_tmpfs(const bounds *limits)
{
    bounds moved = {0};
    for (int64_t i = 0; i < limits->count; i++) {
        if (limits->items[i].place != PLACE_DISK)
            moved.items[moved.count++] = limits->items[i];
    }
    return moved;
}

static bool try_change(search *s, int stage, offload choice, int64_t n_ranks)
{
    static char any_folder[] = "";
    const muster_config *given = s->given;
    muster_config trial = *given;
    trial.n_ranks = n_ranks;
    trial.stage = stage;
    trial.precision = s->uses_bf16 ? MUSTER_BF16 : given->precision;
    trial.offloads_optimizer = choice.optimizer != WITH_MODEL;
    trial.offloads_params = choice.offloads_params;
    trial.disk_folder = choice.optimizer == ON_DISK ? any_folder : NULL;
    bounds limits = s->limits->disk_is_memory ? leave_tmpfs(s->limits) : *s->limits;
    usage u;
    s->has_failed = s->has_failed || usage_estimate(&trial, s->job, &u, s->err) < 0;
    if (s->has_failed || bounds_find_exceeded(&limits, &u, n_ranks))
        return false;

    bool needs_folder = !given->disk_folder || s->limits->disk_is_memory;
    int64_t n_node_ranks = min_i64(s->n_node_ranks, n_ranks);
    int64_t disk_bytes = bounds_multiply(usage_total(&u, PLACE_DISK, EXTENT_PEAK), n_node_ranks);
    const char *device = choice.optimizer == ON_DISK ? "\"nvme\"" : "\"cpu\"";
    s->found = (advice_change){
        .stage = stage == given->stage ? -1 : stage,
        .optimizer_device = choice.optimizer == place_of(given) ? NULL : device,
        .offloads_params = choice.offloads_params && !given->offloads_params,
        .enables_bf16 = s->uses_bf16,
        .folder_bytes = needs_folder ? disk_bytes : 0,
        .n_ranks = n_ranks,
        .n_node_ranks = n_node_ranks,
        .adds_ranks = n_ranks > given->n_ranks,
    };
    return true;
}

/* Nothing is moved back to the device, of which there may be no figure. */
static bool is_open(const search *s, offload choice)
{
    if (choice.optimizer == WITH_MODEL && s->given->offloads_optimizer)
        return false;
    if (choice.optimizer == ON_DISK && !s->job->is_builtin)
        return false;
    return choice.offloads_params || !s->given->offloads_params;
}

static bool try_stages(search *s, offload choice, int64_t n_ranks)
{
    for (int stage = choice.offloads_params ? 3 : s->given->stage; stage <= 3; stage++) {
        if (try_change(s, stage, choice, n_ranks))
            return true;
    }
    return false;
}

/* At stage 3, where all the state shrinks with the count of nodes. */
static bool try_more_nodes(search *s, offload choice)
{
    int64_t too_few = s->given->n_ranks / s->n_node_ranks;
    int64_t enough = too_few;
    do {
        too_few = enough;
        enough = max_i64(2 * enough, 1);
        if (enough * s->n_node_ranks > ADVICE_MAX_RANKS)
            return false;
    } while (!try_change(s, 3, choice, enough * s->n_node_ranks));
    while (enough - too_few > 1) {
        int64_t middle = (too_few + enough) / 2;
        *(try_change(s, 3, choice, middle * s->n_node_ranks) ? &enough : &too_few) = middle;
    }
    return try_stages(s, choice, enough * s->n_node_ranks);
}

/* Leaves the cheapest change in s->found and returns its cost, or INT64_MAX if there is none. */
static int64_t find_cheapest(search *s)
{
    const int64_t n_offloads = ARRAY_LENGTH(OFFLOADS);
    for (int64_t i = 0; i < n_offloads; i++) {
        if (is_open(s, OFFLOADS[i]) && try_stages(s, OFFLOADS[i], s->given->n_ranks))
            return 4 * i + max_i64(s->found.stage, 0);
    }
    if (try_more_nodes(s, (offload){place_of(s->given), s->given->offloads_params}))
        return 4 * n_offloads + s->found.n_ranks;
    return INT64_MAX;
}

int advice_find(const muster_config *config, const usage_job *job, const bounds *limits,
                int64_t n_node_ranks, advice *out, muster_error *err)
{
    search s = {config, job, limits, n_node_ranks, .err = err};
    *out = (advice){0};
    int64_t cost = find_cheapest(&s);
    if (cost < INT64_MAX)
        out->changes[out->n_changes++] = s.found;
    s.uses_bf16 = config->precision == MUSTER_FP32 && job->own_type == MUSTER_FP32;
    if (s.uses_bf16 && find_cheapest(&s) < cost)
        out->changes[out->n_changes++] = s.found;
    return s.has_failed ? -1 : 0;
}

typedef struct {
    const char *key;
    const char *value; /* as JSON */
} setting;

enum {
    MAX_SETTINGS = 4
};

static int list_settings(const advice_change *change, setting out[MAX_SETTINGS])
{
    static const char *const STAGES[] = {"0", "1", "2", "3"};
    int n = 0;
    if (change->enables_bf16)
        out[n++] = (setting){"bf16.enabled", "true"};
    if (change->stage >= 0)
        out[n++] = (setting){"zero_optimization.stage", STAGES[change->stage]};
    if (change->offloads_params)
        out[n++] = (setting){"zero_optimization.offload_param.device", "\"cpu\""};
    if (change->optimizer_device)
        out[n++] =
            (setting){"zero_optimization.offload_optimizer.device", change->optimizer_device};
    return n;
}

void advice_add_words(const advice_change *change, text *out)
{
    setting settings[MAX_SETTINGS];
    int n = list_settings(change, settings);
    for (int i = 0; i < n; i++) {
        const char *joint = i + 1 < n ? ", " : " and ";
        text_format(out, "%s%s to %s", i == 0 ? "set " : joint, settings[i].key, settings[i].value);
    }
    if (change->folder_bytes > 0) {
        quantity_text size = quantity_show_bytes(change->folder_bytes);
        text_format(out, "%s a disk with %s free for each node",
                    change->optimizer_device ? ", with its nvme_path on"
                    : n > 0                  ? ", and move nvme_path from tmpfs to"
                                             : "move nvme_path from tmpfs to",
                    size.words);
    }
    if (change->adds_ranks)
        text_format(out, "%srun %" PRId64 " ranks, %" PRId64 " to a node",
                    n > 0 || change->folder_bytes > 0 ? ", and " : "", change->n_ranks,
                    change->n_node_ranks);
}

void advice_add_sentence(const advice *a, text *out)
{
    if (a->n_changes == 0)
        text_add(out, "no stage, offload or count of nodes would fit; it takes more memory, or "
                      "fewer ranks on a node");
    for (int i = 0; i < a->n_changes; i++) {
        text_add(out, i > 0 ? "; or " : "");
        advice_add_words(&a->changes[i], out);
    }
}

void advice_add_settings(const advice_change *change, text *json)
{
    setting settings[MAX_SETTINGS];
    int n = list_settings(change, settings);
    json_open_object(json, "settings");
    for (int i = 0; i < n; i++)
        json_add_raw(json, settings[i].key, settings[i].value);
    json_close_object(json);
}
