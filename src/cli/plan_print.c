/* muster plan: the forecast as a table, and as JSON. */
#include "cli/plan.h"

#include <inttypes.h>
#include <string.h>

#include "base/array.h"
#include "base/json.h"
#include "base/quantity.h"
#include "base/type.h"

static const struct {
    const char *key, *label;
} ITEMS[N_ITEMS] = {
    [ITEM_WEIGHTS] = {"weights", "weights"},
    [ITEM_GRADIENTS] = {"gradients", "gradients"},
    [ITEM_MASTERS] = {"masters", "fp32 masters"},
    [ITEM_MOMENTS] = {"moments", "moments"},
    [ITEM_BUFFERS] = {"buffers", "buffers"},
    [ITEM_GATHERED] = {"gathered_weights", "gathered weights"},
    [ITEM_WAITING] = {"waiting_gradients", "waiting gradients"},
    [ITEM_ROUNDING] = {"pinned_rounding", "rounding of pinned"},
    /* ITEM_FROZEN has no row: a plan trains every parameter. */
};

static const struct {
    const char *key, *heading, *word;
    const char *label, *flag; /* of its limit */
} PLACES[N_PLACES] = {
    [PLACE_DEVICE] = {"device_bytes", "Device", "device", "device, per rank", "--device-memory"},
    [PLACE_HOST] = {"host_bytes", "Host", "host", "host, per node", "--host-memory"},
    [PLACE_PINNED] = {"pinned_bytes", "Pinned", NULL, NULL, NULL},
    [PLACE_DISK] = {"disk_bytes", "Disk", "disk", "disk, per node", "--disk-space"},
};

/* What is needed of a place, beside one of its limits. */
typedef struct {
    usage_place place;
    int64_t need_bytes;
    const capacity *limit; /* NULL if it is unknown */
} comparison;

typedef struct {
    comparison rows[BOUNDS_MAX + N_PLACES];
    int n_rows;
    bool has_unknown;
} comparisons;

static int64_t count_node_ranks(const forecast *f)
{
    return min_i64(f->n_node_ranks, f->config->n_ranks);
}

static int64_t total(const forecast *f, usage_place place, int64_t n_ranks)
{
    return bounds_multiply(usage_total(&f->usage, place, EXTENT_PEAK), n_ranks);
}

static comparisons compare(const forecast *f)
{
    comparisons all = {0};
    for (usage_place place = 0; place < N_PLACES; place++) {
        bound any = {.place = place, .n_ranks = place == PLACE_DEVICE ? 1 : f->n_node_ranks};
        comparison row = {place, bounds_need(&f->limits, &any, &f->usage, f->config->n_ranks),
                          NULL};
        if (!PLACES[place].word || (row.need_bytes == 0 && place != PLACE_HOST))
            continue;
        for (int64_t i = 0; i < f->limits.count; i++) {
            if (f->limits.items[i].place != place)
                continue;
            row.limit = &f->limits.items[i].capacity;
            all.rows[all.n_rows++] = row;
        }
        if (!row.limit) {
            all.rows[all.n_rows++] = row;
            all.has_unknown |= row.need_bytes > 0;
        }
    }
    return all;
}

static void add_cell(text *out, int64_t n_bytes)
{
    quantity_text shown = quantity_show_bytes(n_bytes);
    text_format(out, "%12s", n_bytes > 0 ? shown.words : "-");
}

static bool is_shown(const forecast *f, usage_place place)
{
    return f->job.has_device || place == PLACE_HOST || place == PLACE_DISK;
}

static void add_row(const forecast *f, const char *label, const int64_t *bytes, text *out)
{
    text_format(out, "%-20s", label);
    for (usage_place place = 0; place < N_PLACES; place++) {
        if (is_shown(f, place) && bytes)
            add_cell(out, bytes[place]);
        else if (is_shown(f, place))
            text_format(out, "%12s", PLACES[place].heading);
    }
    text_add(out, "\n");
}

static void add_items(const forecast *f, text *out)
{
    static const int64_t NOTHING[N_PLACES];
    add_row(f, "", NULL, out);
    for (int item = 0; item < N_ITEMS; item++) {
        if (memcmp(f->usage.bytes[item], NOTHING, sizeof NOTHING) != 0)
            add_row(f, ITEMS[item].label, f->usage.bytes[item], out);
    }
    int64_t per_rank[N_PLACES];
    int64_t per_node[N_PLACES];
    for (usage_place place = 0; place < N_PLACES; place++) {
        per_rank[place] = total(f, place, 1);
        per_node[place] = total(f, place, count_node_ranks(f));
    }
    add_row(f, "Per rank", per_rank, out);
    add_row(f, "Per node", per_node, out);
}

static void add_comparisons(const comparisons *all, text *out)
{
    text_format(out, "%-20s%12s%12s\n", "", "Needed", "Limit");
    for (const comparison *row = all->rows; row < all->rows + all->n_rows; row++) {
        text_format(out, "%-20s", PLACES[row->place].label);
        add_cell(out, row->need_bytes);
        if (!row->limit) {
            text_format(out, "%12s  give %s\n", "unknown", PLACES[row->place].flag);
            continue;
        }
        quantity_text limit = quantity_show_bytes(row->limit->limit_bytes);
        text_format(out, "%12s  %s (%s)\n", limit.words,
                    row->need_bytes > row->limit->limit_bytes ? "too little" : "enough",
                    row->limit->source);
    }
}

static void add_verdict(const forecast *f, const comparisons *all, text *out)
{
    if (f->exceeds) {
        text_add(out, f->advice.n_changes > 0
                          ? "It does not fit. The cheapest change that would:\n  "
                          : "It does not fit:\n  ");
        for (int i = 0; i < f->advice.n_changes; i++) {
            text_add(out, i > 0 ? "\nOr, in 16 bits:\n  " : "");
            advice_add_words(&f->advice.changes[i], out);
        }
        if (f->advice.n_changes == 0)
            advice_add_sentence(&f->advice, out);
    } else {
        text_add(out, all->has_unknown ? "Whether it fits is unknown." : "It fits.");
    }
    text_add(out, "\n\nActivations come on top, as do Python, torch and any GPU runtime.\n");
    if (f->limits.disk_is_memory)
        text_add(out, "nvme_path is on tmpfs, so its files count as host memory too.\n");
}

/* Until initialize shards it or moves it, each rank has the model as its script built it. */
static void add_building(const forecast *f, const comparisons *all, text *out)
{
    muster_type type = f->model.has_type ? f->model.type : MUSTER_FP32;
    int64_t n_bytes = f->model.n_elems * type_bytes(type);
    if (n_bytes <= bounds_rank_need(&f->limits, PLACE_HOST, &f->usage, EXTENT_PEAK))
        return;
    n_bytes = bounds_multiply(n_bytes, count_node_ranks(f));
    bool exceeds = false;
    for (const comparison *row = all->rows; row < all->rows + all->n_rows; row++)
        exceeds |= row->place == PLACE_HOST && row->limit && n_bytes > row->limit->limit_bytes;
    quantity_text shown = quantity_show_bytes(n_bytes);
    text_format(out, "Building the model first, in %s on every rank, takes %s per node%s.\n",
                type_name(type), shown.words, exceeds ? ": over the limit" : "");
    if (exceeds)
        text_add(out, "At stage 3, muster.zero.Init builds it already sharded.\n");
}

void plan_write_table(const forecast *f, text *out)
{
    const muster_config *config = f->config;
    quantity_text n_params = quantity_show_count(f->model.n_elems);
    text_format(out, "%s parameters in %s, ZeRO stage %d, %s; ", n_params.words,
                type_name(f->usage.weight_type), config->stage,
                config->optimizer_class ? config->optimizer_class : "AdamW");
    text_format(out, "%" PRId64 " rank%s on %s, %" PRId64 " to a node\n\n", config->n_ranks,
                config->n_ranks == 1 ? "" : "s", f->job.has_device ? "GPUs" : "CPUs",
                count_node_ranks(f));
    comparisons all = compare(f);
    add_items(f, out);
    text_add(out, "\n");
    add_comparisons(&all, out);
    text_add(out, "\n");
    add_verdict(f, &all, out);
    add_building(f, &all, out);
    text_add(out, "\nAssumed:\n");
    for (const char *line = text_view(&f->assumptions); *line; line = strchr(line, '\n') + 1)
        text_format(out, "  %.*s\n", (int)strcspn(line, "\n"), line);
}

static void add_json_sizes(const forecast *f, text *out)
{
    json_open_object(out, "items");
    for (int item = 0; item < N_ITEMS; item++) {
        if (!ITEMS[item].key)
            continue;
        json_open_object(out, ITEMS[item].key);
        for (usage_place place = 0; place < N_PLACES; place++)
            json_add_integer(out, PLACES[place].key, f->usage.bytes[item][place]);
        json_close_object(out);
    }
    json_close_object(out);
    for (int is_node = 0; is_node <= 1; is_node++) {
        json_open_object(out, is_node ? "per_node" : "per_rank");
        for (usage_place place = 0; place < N_PLACES; place++)
            json_add_integer(out, PLACES[place].key,
                             total(f, place, is_node ? count_node_ranks(f) : 1));
        json_close_object(out);
    }
}

static void add_json_limits(const comparisons *all, text *out)
{
    json_open_array(out, "limits");
    for (const comparison *row = all->rows; row < all->rows + all->n_rows; row++) {
        json_open_object(out, NULL);
        json_add_string(out, "place", PLACES[row->place].word);
        json_add_integer(out, "needed_bytes", row->need_bytes);
        if (row->limit)
            json_add_integer(out, "limit_bytes", row->limit->limit_bytes);
        else
            json_add_raw(out, "limit_bytes", "null");
        json_add_string(out, "source", row->limit ? row->limit->source : NULL);
        json_close_object(out);
    }
    json_close_array(out);
}

/* Empties `words`. */
static void add_json_words(text *out, const char *key, text *words)
{
    json_add_string(out, key, text_view(words));
    out->failed |= words->failed;
    text_clear(words);
}

static void add_json_changes(const advice *a, text *out)
{
    json_open_array(out, "changes");
    for (const advice_change *change = a->changes; change < a->changes + a->n_changes; change++) {
        text words = {0};
        advice_add_words(change, &words);
        json_open_object(out, NULL);
        add_json_words(out, "summary", &words);
        advice_add_settings(change, out);
        json_add_integer(out, "ranks", change->n_ranks);
        json_close_object(out);
    }
    json_close_array(out);
}

void plan_write_json(const forecast *f, text *out)
{
    comparisons all = compare(f);
    json_open_object(out, NULL);
    json_add_raw(out, "fits", f->exceeds ? "false" : all.has_unknown ? "null" : "true");
    json_add_integer(out, "parameters", f->model.n_elems);
    json_add_string(out, "precision", type_name(f->usage.weight_type));
    json_add_string(out, "device", f->job.has_device ? "gpu" : "cpu");
    json_add_integer(out, "ranks", f->config->n_ranks);
    json_add_integer(out, "ranks_per_node", count_node_ranks(f));
    add_json_sizes(f, out);
    add_json_limits(&all, out);
    add_json_changes(&f->advice, out);
    json_open_array(out, "assumptions");
    for (const char *line = text_view(&f->assumptions); *line; line = strchr(line, '\n') + 1) {
        text words = {0};
        text_append(&words, line, strcspn(line, "\n"));
        add_json_words(out, NULL, &words);
    }
    json_close_array(out);
    json_close_object(out);
    text_add(out, "\n");
}
