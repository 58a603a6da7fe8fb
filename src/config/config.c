#include "config/config.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "config/read.h"
#include "config/value.h"

static int read_loop(const section *root, muster_config *config)
{
    /* Its writer more likely means "none" than the default, which clips. */
    const hjson_value *clipping = section_find(root, "gradient_clipping");
    if (clipping && value_unquote(clipping).kind == HJSON_NULL)
        return FAIL_KEY(root, "gradient_clipping", "; use a number above 0, or 0 for no clipping");
    section own = section_enter(root, "muster");
    double max_norm = section_number(root, "gradient_clipping");
    double period = section_number(root, "steps_per_print");
    config->max_grad_norm = isinf(max_norm) ? 0 : max_norm;
    config->steps_per_print = period > KEY_MAX_COUNT ? 0 : (int64_t)period;
    config->loader_drops_last = section_flag(root, "dataloader_drop_last");
    config->max_skipped_updates = section_count(&own, "max_skipped_updates");
    config->checks_memory = section_flag(&own, "check_memory");

    section pipeline = section_enter(root, "pipeline");
    config->pipeline_schedule = (pipeline_schedule)section_count(&pipeline, "schedule");
    config->recompute_interval = section_count(&pipeline, "activation_checkpoint_interval");

    section checkpoint = section_enter(root, "checkpoint");
    if (section_flag(&checkpoint, "use_node_local_storage"))
        section_warn(
            &checkpoint, "use_node_local_storage",
            ", but a checkpoint needs one folder that all ranks share; save to such a one");

    const hjson_value *report_file = section_given(&own, "report_file");
    if (!report_file)
        return 0;
    if (config->steps_per_print == 0)
        section_warn(&own, "report_file", ", but there are no reports; set steps_per_print");
    config->report_file = strdup(report_file->string);
    return config->report_file ? 0 : FAIL_MEMORY(root->source->err);
}

static int read_final(const section *root, muster_config *config)
{
    if (root->object->n_items == 0)
        return FAIL_AT(root->source, (hjson_position){0},
                       "is empty; it needs at least train_batch_size or "
                       "train_micro_batch_size_per_gpu");
    if (read_optimizer(root, config) || read_scheduler(root, config) || read_loop(root, config) ||
        read_monitors(root, config))
        return -1;
    return read_batch(root, config);
}

static int read_draft(const section *root, muster_config *config)
{
    section optimizer = section_enter(root, "optimizer");
    if (section_given(&optimizer, "type") && read_optimizer(root, config))
        return -1;
    read_draft_batch(root, config);
    return read_loop(root, config);
}

static int read_all(source *s, muster_config *config)
{
    section root = section_root(s);
    if (section_check(&root) || read_precision(&root, config) || read_zero(&root, config) ||
        (s->is_draft ? read_draft : read_final)(&root, config))
        return -1;
    text document = {0};
    hjson_write(&document, NULL, &s->root);
    if (text_finish(&document, &config->document, s->err))
        return -1;
    return source_finish_warnings(s, &config->warnings);
}

static int load(config_source origin, const char *input, int64_t n_ranks, bool is_draft,
                muster_config **out, muster_error *err)
{
    if (n_ranks < 1 || n_ranks > INT32_MAX)
        return FAIL(err, "the number of ranks is %" PRId64 "; use 1 to %d", n_ranks, INT32_MAX);
    muster_config *config = calloc(1, sizeof *config);
    if (!config)
        return FAIL_MEMORY(err);
    config->n_ranks = n_ranks;
    source s;
    int status = source_read(origin, input, &s, err);
    s.is_draft = is_draft;
    if (status == 0)
        status = read_all(&s, config);
    source_clear(&s);
    if (status == 0)
        *out = config;
    else
        muster_config_free(config);
    return status;
}

int muster_config_load(config_source origin, const char *input, int64_t n_ranks,
                       muster_config **out, muster_error *err)
{
    return load(origin, input, n_ranks, false, out, err);
}

int muster_config_load_draft(config_source origin, const char *input, int64_t n_ranks,
                             muster_config **out, muster_error *err)
{
    return load(origin, input, n_ranks, true, out, err);
}

void muster_config_free(muster_config *config)
{
    if (!config)
        return;
    free(config->disk_folder);
    free(config->leaf_classes);
    free(config->leaf_names);
    free(config->leaf_suffixes);
    free(config->optimizer_class);
    free(config->optimizer_arguments);
    free(config->optimizer_place);
    schedule_clear(&config->schedule);
    free(config->scheduler_class);
    free(config->scheduler_arguments);
    free(config->scheduler_place);
    free(config->report_file);
    free(config->tensorboard_folder);
    free(config->csv_folder);
    free(config->wandb_arguments);
    free(config->warnings);
    free(config->document);
    free(config);
}
