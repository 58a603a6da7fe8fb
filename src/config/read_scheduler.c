/* From scheduler.type and its params to one of our schedules, or to a class of torch's. */
#include "config/read.h"

#include <math.h>
#include <string.h>

#include "base/array.h"
#include "base/error.h"
#include "base/json.h"
#include "config/typed.h"
#include "config/value.h"

static int read_per_group(const section *params, const char *name, schedule_values *out)
{
    const hjson_value *value = section_given(params, name);
    *out = (schedule_values){.key = name, .common = section_number(params, name)};
    if (!value || value->kind != HJSON_ARRAY)
        return 0;
    out->n_listed = (int64_t)value->n_items;
    out->listed = array_create(out->n_listed, sizeof *out->listed);
    if (!out->listed)
        return FAIL_MEMORY(params->source->err);
    const key *row = key_find(params->keys, name);
    for (size_t i = 0; i < value->n_items; i++)
        value_read(&value->items[i], row, &out->listed[i]);
    return 0;
}

/* The formulas allow a minimum above its maximum, but it is more often a slip. */
static int read_bounds(const section *params, const char *low_name, const char *high_name,
                       schedule_values *low, schedule_values *high)
{
    if (read_per_group(params, low_name, low) || read_per_group(params, high_name, high))
        return -1;
    if (!low->listed && !high->listed && low->common > high->common)
        section_warn(params, low_name, ", which is above %s (%g)", high_name, high->common);
    return 0;
}

static int read_warmup(const section *params, schedule_settings *out)
{
    double n_warmup_steps = section_number(params, "warmup_num_steps");
    /* The ramp divides by its logarithm. */
    out->n_warmup_steps = fmax(2, n_warmup_steps);
    out->is_linear = section_flag(params, "warmup_type");
    if (out->kind != SCHEDULE_WARMUP) {
        out->n_total_steps = section_number(params, "total_num_steps");
        if (out->n_total_steps < n_warmup_steps)
            section_warn(params, "total_num_steps", ", which ends within the warm-up of %.0f steps",
                         n_warmup_steps);
    }
    if (out->kind == SCHEDULE_WARMUP_COSINE) {
        out->first_ratio = section_number(params, "warmup_min_ratio");
        out->last_ratio = section_number(params, "cos_min_ratio");
        return 0;
    }
    return read_bounds(params, "warmup_min_lr", "warmup_max_lr", &out->min_lr, &out->max_lr);
}

static double second_or_first(const section *params, const char *second, const char *first)
{
    return section_number(params, section_given(params, second) ? second : first);
}

static int read_cycle(const section *params, schedule_settings *out)
{
    out->n_rising_steps = section_number(params, "cycle_first_step_size");
    out->n_falling_steps =
        second_or_first(params, "cycle_second_step_size", "cycle_first_step_size");
    out->n_rising_stairs = section_number(params, "cycle_first_stair_count");
    out->n_falling_stairs =
        second_or_first(params, "cycle_second_stair_count", "cycle_first_stair_count");
    out->interval = section_number(params, "decay_step_size");
    out->lr_slope = section_number(params, "decay_lr_rate");
    out->beta_slope = section_number(params, "decay_mom_rate");
    out->cycles_beta = section_flag(params, "cycle_momentum");
    if (read_bounds(params, "cycle_min_lr", "cycle_max_lr", &out->min_lr, &out->max_lr))
        return -1;
    if (!out->cycles_beta)
        return 0;
    return read_bounds(params, "cycle_min_mom", "cycle_max_mom", &out->min_beta, &out->max_beta);
}

static int read_range_test(const section *params, schedule_settings *out)
{
    out->interval = section_number(params, "lr_range_test_step_size");
    out->lr_slope = section_number(params, "lr_range_test_step_rate");
    out->is_staircase = section_flag(params, "lr_range_test_staircase");
    return read_per_group(params, "lr_range_test_min_lr", &out->min_lr);
}

static int read_schedule(const typed_section *typed, schedule_settings *out)
{
    out->kind = (schedule_kind)typed->type->kind;
    out->name = typed->type->name;
    out->n_steps_before = section_count(&typed->params, "last_batch_iteration") + 1;
    if (out->kind == SCHEDULE_ONE_CYCLE)
        return read_cycle(&typed->params, out);
    if (out->kind == SCHEDULE_RANGE_TEST)
        return read_range_test(&typed->params, out);
    return read_warmup(&typed->params, out);
}

static int write_arguments(const typed_section *typed, char **out)
{
    if (typed->type->kind == SCHEDULE_NONE)
        return typed_write_given(&typed->params, out);
    text json = {0};
    json_open_object(&json, NULL);
    for (const key *row = typed->params.keys; row->name; row++)
        typed_add_argument(&typed->params, row->name, &json);
    json_close_object(&json);
    return text_finish(&json, out, typed->params.source->err);
}

int read_scheduler(const section *root, muster_config *config)
{
    typed_section typed;
    if (typed_open(root, "scheduler", SCHEDULER_TYPES, &typed))
        return -1;
    if (!typed.type)
        return 0;
    if (section_check(&typed.params) || write_arguments(&typed, &config->scheduler_arguments) ||
        typed_place(&typed, &config->scheduler_place))
        return -1;
    if (typed.type->kind != SCHEDULE_NONE)
        return read_schedule(&typed, &config->schedule);
    config->scheduler_class = strdup(typed.name);
    return config->scheduler_class ? 0 : FAIL_MEMORY(root->source->err);
}
