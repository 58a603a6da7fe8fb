#include "estimate/budget.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "base/array.h"
#include "base/error.h"
#include "base/quantity.h"
#include "estimate/advice.h"

/* The ranks that draw on one limit. */
typedef struct {
    int64_t first_rank;
    int64_t kept_bytes; /* their own, beside the state */
} sharers;

typedef struct {
    const muster_config *config;
    const usage_job *job;
    usage usage;
    bounds limits;
    sharers sharers[BOUNDS_MAX];
} budget;

static bounds find_limits(const muster_config *config, const char *root)
{
    bounds limits = {0};
    bounds_add_memories(&limits, root, 0);
    if (config->disk_folder)
        bounds_add_disk(&limits, root, config->disk_folder, 0);
    return limits;
}

void muster_budget_record(const muster_config *config, const char *root, int64_t returned_bytes,
                          budget_record *out)
{
#ifdef __GLIBC__
    /* Memory that has been freed would be used again, so it must not count as held. */
    malloc_trim(0);
#endif
    bounds limits = find_limits(config, root);
    *out = (budget_record){.own_bytes = capacity_own_bytes(root), .n_limits = limits.count};
    out->returned_bytes = min_i64(returned_bytes, out->own_bytes);
    for (int64_t i = 0; i < limits.count; i++)
        out->ids[i] = limits.items[i].capacity.id;
}

static bool draws_on(const budget_record *record, int64_t id)
{
    for (int64_t i = 0; i < record->n_limits; i++) {
        if (record->ids[i] == id)
            return true;
    }
    return false;
}

static sharers count_sharers(bound *b, const budget_record *records, int64_t n_ranks, int64_t rank)
{
    sharers found = {.first_rank = rank};
    int64_t own_bytes = 0;
    int64_t returned_bytes = 0;
    for (int64_t i = 0; i < n_ranks; i++) {
        if (i != rank && !draws_on(&records[i], b->capacity.id))
            continue;
        b->n_ranks++;
        found.first_rank = min_i64(found.first_rank, i);
        own_bytes += records[i].own_bytes;
        returned_bytes += records[i].returned_bytes;
    }
    if (b->place == PLACE_HOST) {
        b->other_bytes = max_i64(b->capacity.used_bytes - returned_bytes, 0);
        /* Ranks that were forked share pages, which each counts and the limit counts once. */
        found.kept_bytes = min_i64(own_bytes - returned_bytes, b->other_bytes);
    }
    return found;
}

static bool cannot_fit(const budget *bu, int64_t index)
{
    const bound *b = &bu->limits.items[index];
    int64_t room = b->capacity.limit_bytes + b->capacity.slack_bytes;
    int64_t at_start = bounds_rank_need(&bu->limits, b->place, &bu->usage, EXTENT_AT_START);
    int64_t training = bounds_rank_need(&bu->limits, b->place, &bu->usage, EXTENT_TRAINING);
    int64_t kept_bytes = at_start > 0 ? bu->sharers[index].kept_bytes : 0;
    return bounds_multiply(training, b->n_ranks) > room ||
           bounds_multiply(at_start, b->n_ranks) + kept_bytes > room;
}

static void add_need(const budget *bu, const bound *b, text *out)
{
    char host[HOST_NAME_MAX + 1] = "";
    (void)gethostname(host, sizeof host - 1);
    quantity_text need = quantity_show_bytes(bounds_need(&bu->limits, b, &bu->usage, b->n_ranks));
    quantity_text other = quantity_show_bytes(b->other_bytes);
    quantity_text limit = quantity_show_bytes(b->capacity.limit_bytes);
    text_format(out, " fit in %s on ", b->place == PLACE_DISK ? "the disk" : "memory");
    text_add_printable(out, host, strlen(host));
    text_format(out, ": %" PRId64 " %s %s", b->n_ranks,
                b->n_ranks == 1 ? "rank needs" : "ranks need", need.words);
    if (b->place == PLACE_HOST)
        text_format(out, "%s before activations, %s more is in use",
                    bu->limits.disk_is_memory ? " (nvme_path is on tmpfs, which is memory)" : "",
                    other.words);
    text_format(out, ", and %s is %s", b->capacity.source, limit.words);
}

static int explain(const budget *bu, const bound *b, const char *verb, text *out, muster_error *err)
{
    int64_t n_node_ranks = 1;
    for (int64_t i = 0; i < bu->limits.count; i++)
        n_node_ranks = max_i64(n_node_ranks, bu->limits.items[i].n_ranks);
    advice a;
    if (advice_find(bu->config, bu->job, &bu->limits, n_node_ranks, &a, err) < 0)
        return -1;
    text_format(out, "the training state %s", verb);
    add_need(bu, b, out);
    text_add(out, a.n_changes > 0 ? ". To fit, " : "; ");
    advice_add_sentence(&a, out);
    return out->failed ? FAIL_MEMORY(err) : 0;
}

static int refuse(const budget *bu, const bound *b, muster_error *err)
{
    text message = {0};
    if (explain(bu, b, "cannot", &message, err) == 0)
        error_format(err, "%s. To start regardless, set muster.check_memory to false",
                     text_view(&message));
    text_clear(&message);
    return -1;
}

int muster_budget_judge(const muster_config *config, const usage_job *job, const char *root,
                        const budget_record *records, int64_t rank, char **warning,
                        muster_error *err)
{
    budget bu = {.config = config, .job = job, .limits = find_limits(config, root)};
    if (usage_estimate(config, job, &bu.usage, err) < 0)
        return -1;
    for (int64_t i = 0; i < bu.limits.count; i++)
        bu.sharers[i] = count_sharers(&bu.limits.items[i], records, config->n_ranks, rank);
    for (int64_t i = 0; i < bu.limits.count; i++) {
        if (cannot_fit(&bu, i))
            return refuse(&bu, &bu.limits.items[i], err);
    }
    text line = {0};
    const bound *close = bounds_find_exceeded(&bu.limits, &bu.usage, config->n_ranks);
    if (close && bu.sharers[close - bu.limits.items].first_rank == rank &&
        explain(&bu, close, "may not", &line, err) < 0) {
        text_clear(&line);
        return -1;
    }
    return text_finish(&line, warning, err);
}
