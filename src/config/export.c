/* A configuration as text: for Python to act on, and for ranks to compare. */
#include "config/config.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/hjson.h"
#include "base/json.h"
#include "base/number.h"
#include "base/type.h"

static const char *list_or_empty(const char *list)
{
    return list ? list : "[]";
}

int muster_config_export(const muster_config *config, char **out, muster_error *err)
{
    text json = {0};
    json_open_object(&json, NULL);
    json_add_integer(&json, "total_batch", config->total_batch);
    json_add_integer(&json, "micro_batch", config->micro_batch);
    json_add_integer(&json, "n_accumulation_steps", config->n_accumulation_steps);
    json_add_bool(&json, "casts_inputs", config->casts_inputs);
    json_add_string(&json, "precision", type_name(config->precision));
    json_add_integer(&json, "stage", config->stage);
    json_add_integer(&json, "persistence_elems", config->persistence_elems);
    json_add_string(&json, "disk_folder", config->disk_folder);
    json_add_bool(&json, "offloads_params", config->offloads_params);
    json_add_bool(&json, "gathers_on_save", config->gathers_on_save);
    json_add_raw(&json, "leaf_classes", list_or_empty(config->leaf_classes));
    json_add_raw(&json, "leaf_names", list_or_empty(config->leaf_names));
    json_add_raw(&json, "leaf_suffixes", list_or_empty(config->leaf_suffixes));
    json_add_bool(&json, "allows_untested_optimizer", config->allows_untested_optimizer);
    json_add_string(&json, "optimizer_class", config->optimizer_class);
    json_add_bool(&json, "optimizer_is_builtin", config->optimizer_is_builtin);
    json_add_raw(&json, "optimizer_arguments",
                 config->optimizer_arguments ? config->optimizer_arguments : "{}");
    json_add_string(&json, "optimizer_place", config->optimizer_place);
    json_add_bool(&json, "has_schedule", config->schedule.kind != SCHEDULE_NONE);
    json_add_string(&json, "scheduler_class", config->scheduler_class);
    json_add_raw(&json, "scheduler_arguments",
                 config->scheduler_arguments ? config->scheduler_arguments : "{}");
    json_add_string(&json, "scheduler_place", config->scheduler_place);
    json_add_string(&json, "schedule", PIPELINE_SCHEDULES[config->pipeline_schedule]);
    json_add_integer(&json, "recompute_interval", config->recompute_interval);
    json_add_bool(&json, "loader_drops_last", config->loader_drops_last);
    json_add_string(&json, "report_file", config->report_file);
    json_add_bool(&json, "checks_memory", config->checks_memory);
    json_add_bool(&json, "logs_to_files", config->tensorboard_folder || config->csv_folder);
    json_add_raw(&json, "wandb_arguments",
                 config->wandb_arguments ? config->wandb_arguments : "null");
    json_add_number(&json, "max_grad_norm", config->max_grad_norm);
    json_add_integer(&json, "steps_per_print", config->steps_per_print);
    json_add_bool(&json, "offloads_optimizer", config->offloads_optimizer);
    json_add_bool(&json, "scales_dynamically", config->loss_scale.is_dynamic);
    json_add_string(&json, "warnings", config->warnings);
    json_add_raw(&json, "document", config->document);
    json_close_object(&json);
    return text_finish(&json, out, err);
}

static void describe_word(text *t, const char *key, const char *word)
{
    text_format(t, "%s\t%s\n", key, word ? word : "none");
}

static void describe_flag(text *t, const char *key, bool flag)
{
    describe_word(t, key, flag ? "true" : "false");
}

static void describe_count(text *t, const char *key, int64_t count)
{
    text_format(t, "%s\t%" PRId64 "\n", key, count);
}

static void describe_number(text *t, const char *key, double number)
{
    number_text shown = number_show(number);
    describe_word(t, key, shown.digits);
}

static void describe_argument(text *t, const char *owner, const hjson_value *member)
{
    text value = {0};
    if (member->kind == HJSON_NUMBER && isfinite(member->number))
        json_add_number(&value, NULL, member->number);
    else
        hjson_write(&value, NULL, member);
    text_format(t, "%s.params.", owner);
    text_add_printable(t, member->key, strlen(member->key));
    text_format(t, "\t%s\n", text_view(&value));
    t->failed |= value.failed;
    text_clear(&value);
}

/* Sorted by key, since torch's classes get their arguments in the order written. */
static void describe_arguments(text *t, const char *owner, const char *arguments)
{
    text json = {0};
    text_add(&json, arguments ? arguments : "{}");
    hjson_value object = {0};
    hjson_position failed_at;
    hjson_value *sorted = NULL;
    if (!json.failed && hjson_parse(&json, &object, &failed_at, NULL) == 0)
        sorted = hjson_sort_members(&object);
    for (size_t i = 0; sorted && i < object.n_items; i++)
        describe_argument(t, owner, &sorted[i]);
    t->failed |= !sorted;
    free(sorted);
    hjson_clear(&object);
    text_clear(&json);
}

static void describe_precision(text *t, const muster_config *config)
{
    const loss_scale_settings *scale = &config->loss_scale;
    describe_flag(t, "fp16.enabled", config->precision == MUSTER_FP16);
    describe_flag(t, "bf16.enabled", config->precision == MUSTER_BF16);
    describe_flag(t, "fp16.auto_cast", config->casts_inputs);
    describe_number(t, "fp16.loss_scale", scale->is_dynamic ? 0 : scale->initial);
    if (scale->is_dynamic) {
        describe_number(t, "fp16.initial_scale_power", log2(scale->initial));
        describe_number(t, "fp16.min_loss_scale", scale->minimum);
        describe_count(t, "fp16.loss_scale_window", scale->window);
        describe_count(t, "fp16.hysteresis", scale->hysteresis);
        describe_flag(t, "fp16.consecutive_hysteresis", scale->consecutive_hysteresis);
    }
    describe_word(t, "data_types.grad_accum_dtype",
                  config->has_accumulation_type ? type_name(config->accumulation_type) : NULL);
    describe_word(t, "communication_data_type",
                  config->has_communication_type ? type_name(config->communication_type) : NULL);
}

/* The disk's path is left out: it may differ between ranks. */
static void describe_zero(text *t, const muster_config *config)
{
    const char *offloaded_to = config->disk_folder ? "nvme" : "cpu";
    describe_count(t, "zero_optimization.stage", config->stage);
    describe_word(t, "zero_optimization.offload_optimizer.device",
                  config->offloads_optimizer ? offloaded_to : NULL);
    describe_count(t, "zero_optimization.reduce_bucket_size (or allgather_bucket_size, if smaller)",
                   config->max_bucket_elems);
    if (config->stage < 3)
        return;
    describe_word(t, "zero_optimization.offload_param.device",
                  config->offloads_params ? "cpu" : NULL);
    describe_count(t, "zero_optimization.stage3_param_persistence_threshold",
                   config->persistence_elems);
    describe_count(t, "zero_optimization.stage3_model_persistence_threshold",
                   config->max_resident_elems);
    describe_count(t, "zero_optimization.stage3_prefetch_bucket_size", config->max_prefetch_elems);
    describe_count(t, "zero_optimization.stage3_max_live_parameters", config->max_live_elems);
    describe_flag(t, "zero_optimization.stage3_gather_16bit_weights_on_model_save",
                  config->gathers_on_save);
    describe_word(t, "zero_optimization.leaf_module.classes", config->leaf_classes);
    describe_word(t, "zero_optimization.leaf_module.names", config->leaf_names);
    describe_word(t, "zero_optimization.leaf_module.name_suffixes", config->leaf_suffixes);
}

int muster_config_describe(const muster_config *config, char **out, muster_error *err)
{
    text t = {0};
    describe_count(&t, "train_micro_batch_size_per_gpu", config->micro_batch);
    describe_count(&t, "gradient_accumulation_steps", config->n_accumulation_steps);
    describe_count(&t, "train_batch_size", config->total_batch);
    describe_precision(&t, config);
    describe_number(&t, "gradient_clipping", config->max_grad_norm);
    describe_zero(&t, config);
    describe_flag(&t, "zero_allow_untested_optimizer", config->allows_untested_optimizer);
    describe_word(&t, "optimizer.type", config->optimizer_class);
    describe_arguments(&t, "optimizer", config->optimizer_arguments);
    describe_word(&t, "scheduler.type",
                  config->scheduler_class ? config->scheduler_class : config->schedule.name);
    describe_arguments(&t, "scheduler", config->scheduler_arguments);
    describe_word(&t, "pipeline.schedule", PIPELINE_SCHEDULES[config->pipeline_schedule]);
    describe_flag(&t, "dataloader_drop_last", config->loader_drops_last);
    describe_count(&t, "steps_per_print", config->steps_per_print);
    describe_count(&t, "muster.max_skipped_updates", config->max_skipped_updates);
    describe_flag(&t, "muster.check_memory", config->checks_memory);
    return text_finish(&t, out, err);
}
