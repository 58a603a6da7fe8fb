/* The batch rule: total = micro-batch x accumulation steps x ranks. */
#include "config/read.h"

#include <inttypes.h>

#include "base/array.h"
#include "config/value.h"

static const char TOTAL[] = "train_batch_size";
static const char MICRO[] = "train_micro_batch_size_per_gpu";
static const char STEPS[] = "gradient_accumulation_steps";

static int64_t given_or(const section *root, const char *name, int64_t otherwise)
{
    return section_given(root, name) ? section_count(root, name) : otherwise;
}

static int fail_no_size(const section *root)
{
    const char *name = value_is_auto(section_find(root, MICRO)) ? MICRO : TOTAL;
    if (value_is_auto(section_find(root, name)))
        return FAIL_KEY(root, name, ", and nothing has filled it in; give a number for %s or %s",
                        TOTAL, MICRO);
    return FAIL_AT(root->source, root->at, "there is no batch size; give %s or %s", TOTAL, MICRO);
}

static int fail_total(const section *root, int64_t n_ranks, int64_t product)
{
    bool has_micro = section_given(root, MICRO);
    bool has_steps = section_given(root, STEPS);
    text factors = {0};
    if (has_micro)
        text_format(&factors, "%s (%" PRId64 ") x ", MICRO, section_count(root, MICRO));
    if (has_steps)
        text_format(&factors, "%s (%" PRId64 ") x ", STEPS, section_count(root, STEPS));
    text_format(&factors, "ranks (%" PRId64 ")", n_ranks);
    int64_t above = (section_count(root, TOTAL) / product + 1) * product;
    if (has_micro && has_steps)
        section_error(root, TOTAL, ", but %s is %" PRId64 "; use that, or leave one key out",
                      text_view(&factors), product);
    else
        section_error(root, TOTAL, ", which is not a multiple of %s; use one, such as %" PRId64,
                      text_view(&factors), above);
    text_clear(&factors);
    return -1;
}

int read_batch(const section *root, muster_config *config)
{
    bool has_micro = section_given(root, MICRO);
    if (!has_micro && !section_given(root, TOTAL))
        return fail_no_size(root);
    int64_t micro = given_or(root, MICRO, 1);
    int64_t n_steps = given_or(root, STEPS, 1);
    if ((double)micro * (double)n_steps * (double)config->n_ranks > KEY_MAX_COUNT)
        return FAIL_KEY(root, micro > n_steps || !section_given(root, STEPS) ? MICRO : STEPS,
                        ", which takes the total batch over the limit of 1e15; use less");
    int64_t product = micro * n_steps * config->n_ranks;
    int64_t total = given_or(root, TOTAL, product);
    bool is_complete = has_micro && section_given(root, STEPS);
    if (is_complete ? total != product : total % product != 0)
        return fail_total(root, config->n_ranks, product);
    /* What the total has beyond the product goes to the size that was left out. */
    config->total_batch = total;
    config->micro_batch = has_micro ? micro : total / product;
    config->n_accumulation_steps = has_micro ? n_steps * (total / product) : n_steps;
    return 0;
}

void read_draft_batch(const section *root, muster_config *config)
{
    config->micro_batch = 1;
    config->n_accumulation_steps = min_i64(given_or(root, STEPS, 1), INT32_MAX);
    config->total_batch = config->n_accumulation_steps * config->n_ranks;
    if (!section_given(root, MICRO) && !section_given(root, TOTAL))
        return;
    source *s = root->source;
    muster_error *err = s->err;
    muster_error broken_rule;
    s->err = &broken_rule;
    if (read_batch(root, config) < 0)
        text_format(&s->warnings, "%s\n", broken_rule.message);
    s->err = err;
}
