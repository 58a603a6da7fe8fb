/* ds_config.json, checked and with every default filled in. docs/configuration.md lists the keys.
 */
#ifndef MUSTER_CONFIG_CONFIG_H
#define MUSTER_CONFIG_CONFIG_H

#include <stdbool.h>
#include <stdint.h>

#include "base/export.h"
#include "config/loss_scale.h"
#include "config/schedule.h"
#include "muster.h"
#include "pipeline/order.h"

typedef enum {
    CONFIG_FROM_ARGUMENT, /* what a user passed as a string: a path, the text, or base64 of it */
    CONFIG_FROM_DICT,     /* a Python dict, as json.dumps wrote it: messages give no position */
    /* Or-ed to either, for a project that was written for DeepSpeed: a stray key at the top level
     * is then only a warning, since DeepSpeed ignores it. */
    CONFIG_STANDS_IN = 2,
} config_source;

typedef struct muster_config {
    int64_t n_ranks; /* data-parallel, as given to muster_config_load() */
    int64_t total_batch, micro_batch, n_accumulation_steps;

    muster_type precision; /* MUSTER_FP32 when neither 16-bit type is enabled */
    bool casts_inputs;     /* fp16.auto_cast */
    bool has_accumulation_type, has_communication_type;
    muster_type accumulation_type, communication_type;
    loss_scale_settings loss_scale; /* fixed at 1 unless the precision is fp16 */
    double max_grad_norm;           /* 0: no clipping */

    int stage;
    bool offloads_optimizer; /* to host memory or to disk */
    char *disk_folder;       /* NULL, or where the optimizer's state goes on disk */
    bool offloads_params;    /* to host memory; only ever at stage 3 */
    bool allows_untested_optimizer;
    int64_t max_bucket_elems; /* the smaller of reduce_bucket_size and allgather_bucket_size */

    /* Stage 3. Sizes count elements of whole parameters. */
    int64_t persistence_elems;  /* a parameter of at most this size stays whole... */
    int64_t max_resident_elems; /* ...while all such come to no more than this */
    int64_t max_prefetch_elems, max_live_elems;
    bool gathers_on_save;
    char *leaf_classes, *leaf_names, *leaf_suffixes; /* as JSON lists; NULL below stage 3 */

    char *optimizer_class;     /* NULL, a class of muster.optim, or a name to find in torch.optim */
    bool optimizer_is_builtin; /* it is a class of muster.optim */
    char *optimizer_arguments; /* its keyword arguments, as a JSON object */
    char *optimizer_place;     /* "file:line:column" of optimizer.type, for the caller's errors */

    schedule_settings schedule; /* of kind SCHEDULE_NONE if absent, or if it is one of torch's */
    char *scheduler_class;      /* NULL, or a name to find in torch.optim.lr_scheduler */
    char *scheduler_arguments;  /* as a JSON object; of our own schedules too */
    char *scheduler_place;

    pipeline_schedule pipeline_schedule;
    int64_t recompute_interval; /* in layers of a PipelineModule; 0 leaves that its own */

    bool loader_drops_last;
    int64_t steps_per_print;     /* 0: never */
    int64_t max_skipped_updates; /* in a row */
    char *report_file;           /* NULL, or where reports also go as JSON lines */
    bool checks_memory;

    char *tensorboard_folder, *csv_folder; /* each NULL if that monitor is off */
    char *wandb_arguments;                 /* NULL, or those of wandb.init as a JSON object */

    char *warnings; /* whole lines; empty if there are none */
    char *document; /* the user's configuration as strict JSON */
} muster_config;

/* Reads and checks a configuration for n_ranks data-parallel ranks. On success the caller frees
 * *out with muster_config_free(); on failure *out is untouched. */
MUSTER_BINDING int muster_config_load(config_source origin, const char *input, int64_t n_ranks,
                                      muster_config **out, muster_error *err);

/* The same for a configuration that a client has yet to complete, which is good for planning but
 * not for training. The scheduler is not read, an optimizer.type of "auto" is none, and batch sizes
 * that are missing or break the batch rule give way to a micro-batch of 1 (in the second case with
 * a warning). */
MUSTER_BINDING int muster_config_load_draft(config_source origin, const char *input,
                                            int64_t n_ranks, muster_config **out,
                                            muster_error *err);

MUSTER_BINDING void muster_config_free(muster_config *config);

/* Sets *out to what Python acts on: a JSON object with the fields of Settings, in
 * python/muster/native/config.py. Free it with muster_string_free(). */
MUSTER_BINDING int muster_config_export(const muster_config *config, char **out, muster_error *err);

/* Sets *out to a line "KEY\tVALUE\n" for each setting that all ranks must share, under the key that
 * users write. Two configurations of the same meaning give the same text, however they were
 * spelt. Free it with muster_string_free(). */
MUSTER_BINDING int muster_config_describe(const muster_config *config, char **out,
                                          muster_error *err);

#endif
