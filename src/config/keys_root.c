/* Every key of DeepSpeed 0.19, the older ones still in use, and muster's own. */
#include "config/key.h"

#include <math.h>

#include "muster.h"
#include "pipeline/order.h"

#define NOTED(key_name) .name = (key_name), .kind = KEY_BOOL, .tier = TIER_NOTED
#define REFUSED_SECTION(key_name, key_table)                                                       \
    SECTION(key_name, key_table), .tier = TIER_REFUSED, .is_open = true
#define HINT_SECTION(key_name, key_table) SECTION(key_name, key_table), .tier = TIER_HINT

static const key_range RANGE_POWER = {0, 127, true, "a whole number from 0 to 127"};
static const key_range RANGE_SCALE = {0, 0x1p127, false, "a number from 0 to 2^127"};
static const key_range RANGE_NORM = {0, INFINITY, false, "a number above 0, or 0 for no clipping"};
static const key_range RANGE_PERIOD = {0, INFINITY, true, "a whole number, or 0 for never"};

static const key_choice TYPES[] = {
    {"fp32", MUSTER_FP32},           {"float32", MUSTER_FP32},       {"float", MUSTER_FP32},
    {"torch.float32", MUSTER_FP32},  {"bf16", MUSTER_BF16},          {"bfloat16", MUSTER_BF16},
    {"torch.bfloat16", MUSTER_BF16}, {"fp16", MUSTER_FP16},          {"float16", MUSTER_FP16},
    {"half", MUSTER_FP16},           {"torch.float16", MUSTER_FP16}, {0},
};
static const key_choice REDUCTIONS[] = {{"mean", 0}, {"sum", 1}, {0}};

/* Precision */

static const key FP16_KEYS[] = {
    {FLAG("enabled")},
    {FLAG("auto_cast")},
    {NUMBER("loss_scale", 0, RANGE_SCALE)},
    {NUMBER("initial_scale_power", 16, RANGE_POWER)},
    {NUMBER("loss_scale_window", 1000, RANGE_COUNT)},
    {NUMBER("hysteresis", 2, RANGE_COUNT)},
    {FLAG("consecutive_hysteresis")},
    {NUMBER("min_loss_scale", 1, RANGE_SCALE)},
    {REFUSED("fp16_master_weights_and_grads", KEY_BOOL)},
    /* GPT-NeoX sends these. */
    {HINT("fp16", KEY_ANY)},
    {HINT("type", KEY_ANY)},
    {0},
};

static const key BF16_KEYS[] = {
    {FLAG("enabled")},
    {REFUSED("bf16_master_weights_and_grads", KEY_BOOL)},
    {REFUSED("bf16_optimizer_states", KEY_BOOL)},
    {HINT("immediate_grad_update", KEY_BOOL)},
    {HINT("check_grad_overflow", KEY_BOOL)},
    {HINT("check_overflow", KEY_BOOL)},
    /* Often left over from an fp16 section; bf16 has no loss scale. */
    {HINT("loss_scale", KEY_ANY)},
    {HINT("initial_scale_power", KEY_ANY)},
    {HINT("loss_scale_window", KEY_ANY)},
    {HINT("hysteresis", KEY_ANY)},
    {HINT("consecutive_hysteresis", KEY_ANY)},
    {HINT("min_loss_scale", KEY_ANY)},
    {NOTED("auto_cast")},
    {0},
};

static const key DATA_TYPE_KEYS[] = {
    {CHOICE("grad_accum_dtype", NAN, TYPES)},
    {CHOICE("param_dtype", NAN, TYPES)},
    {REFUSED("buffer_dtype", KEY_ANY), .advice = "remove it, and cast the buffers yourself"},
    {0},
};

/* Features that are not built */

static const key SWITCH_KEYS[] = {{REFUSED("enabled", KEY_BOOL)}, {0}};
static const key TECHNIQUE_KEYS[] = {{REFUSED_SECTION("shared_parameters", SWITCH_KEYS)}, {0}};

static const key COMPRESSION_KEYS[] = {
    {REFUSED_SECTION("weight_quantization", TECHNIQUE_KEYS)},
    {REFUSED_SECTION("activation_quantization", TECHNIQUE_KEYS)},
    {REFUSED_SECTION("sparse_pruning", TECHNIQUE_KEYS)},
    {REFUSED_SECTION("row_pruning", TECHNIQUE_KEYS)},
    {REFUSED_SECTION("head_pruning", TECHNIQUE_KEYS)},
    {REFUSED_SECTION("channel_pruning", TECHNIQUE_KEYS)},
    {REFUSED_SECTION("layer_reduction", SWITCH_KEYS)},
    {0},
};

static const key TP_KEYS[] = {{NUMBER("tp_size", 1, RANGE_COUNT), .tier = TIER_REFUSED}, {0}};

static const key TENSOR_PARALLEL_KEYS[] = {
    {NUMBER("autotp_size", 1, RANGE_COUNT), .tier = TIER_REFUSED},
    {NUMBER("tp_size", 1, RANGE_COUNT), .tier = TIER_REFUSED},
    {REFUSED_SECTION("tp", TP_KEYS), .alias = "tensor_parallel"},
    {0},
};

/* Monitors and profilers */

static const key NOTED_KEYS[] = {{NOTED("enabled")}, {0}};

static const key LOG_FILE_KEYS[] = {
    {FLAG("enabled")},
    {.name = "output_path"},
    {.name = "job_name"},
    {0},
};

static const key WANDB_KEYS[] = {
    {FLAG("enabled")}, {.name = "group"}, {.name = "team"}, {.name = "project"}, {0},
};

static const key COMET_KEYS[] = {
    {NOTED("enabled")},
    {HINT("samples_log_interval", KEY_ANY)},
    {HINT("project", KEY_ANY)},
    {HINT("workspace", KEY_ANY)},
    {HINT("api_key", KEY_ANY)},
    {HINT("experiment_name", KEY_ANY)},
    {HINT("experiment_key", KEY_ANY)},
    {HINT("online", KEY_ANY)},
    {HINT("mode", KEY_ANY)},
    {0},
};

static const key FLOPS_KEYS[] = {
    {NOTED("enabled")},
    {HINT("recompute_fwd_factor", KEY_ANY)},
    {HINT("profile_step", KEY_ANY)},
    {HINT("module_depth", KEY_ANY)},
    {HINT("top_modules", KEY_ANY)},
    {HINT("detailed", KEY_ANY)},
    {HINT("output_file", KEY_ANY)},
    {0},
};

static const key COMMS_KEYS[] = {
    {NOTED("enabled")},         {HINT("prof_all", KEY_ANY)}, {HINT("prof_ops", KEY_ANY)},
    {HINT("verbose", KEY_ANY)}, {HINT("debug", KEY_ANY)},    {0},
};

/* Hints */

static const key ACTIVATION_KEYS[] = {
    {HINT("partition_activations", KEY_BOOL)},
    {HINT("cpu_checkpointing", KEY_BOOL)},
    {HINT("contiguous_memory_optimization", KEY_BOOL)},
    {HINT("synchronize_checkpoint_boundary", KEY_BOOL)},
    {HINT("number_checkpoints", KEY_ANY)},
    {NOTED("profile")},
    {0},
};

static const key AIO_KEYS[] = {
    {HINT("block_size", KEY_ANY)},
    {HINT("queue_depth", KEY_ANY)},
    {HINT("intra_op_parallelism", KEY_ANY)},
    {HINT("thread_count", KEY_ANY)},
    {HINT("single_submit", KEY_ANY)},
    {HINT("overlap_events", KEY_ANY)},
    {HINT("use_gds", KEY_ANY)},
    {0},
};

static const key_choice PIPELINE_CHOICES[] = {
    {"1f1b", PIPELINE_1F1B},
    {"interleaved", PIPELINE_INTERLEAVED},
    {"gpipe", PIPELINE_GPIPE},
    {"zero-bubble", PIPELINE_ZERO_BUBBLE},
    {0},
};

static const key PIPELINE_KEYS[] = {
    {CHOICE("schedule", PIPELINE_1F1B, PIPELINE_CHOICES)},
    {NUMBER("activation_checkpoint_interval", 0, RANGE_COUNT)},
    {HINT("stages", KEY_ANY)},
    {HINT("partition", KEY_ANY)},
    {HINT("seed_layers", KEY_ANY)},
    {HINT("pipe_partitioned", KEY_ANY)},
    {HINT("grad_partitioned", KEY_ANY)},
    {HINT("use_reentrant", KEY_ANY)},
    {0},
};

static const key CHECKPOINT_KEYS[] = {
    {REFUSED("load_universal", KEY_BOOL)},
    {HINT("use_node_local_storage", KEY_BOOL)},
    {HINT("checkpoint_serialization", KEY_BOOL)},
    {HINT("tag_validation", KEY_ANY)},
    {HINT("parallel_write", KEY_ANY)},
    {HINT("writer", KEY_ANY)},
    {0},
};

static const key COMPILE_KEYS[] = {{NOTED("deepcompile")}, {0}};

/* The top level */

static const key OPTIMIZER_KEYS[] = {
    {.name = "type", .kind = KEY_STRING},
    {SECTION("params", NULL)},
    {HINT("legacy_fusion", KEY_BOOL)},
    {0},
};

static const key SCHEDULER_KEYS[] = {
    {.name = "type", .kind = KEY_STRING},
    {SECTION("params", NULL)},
    {0},
};

static const key MUSTER_KEYS[] = {
    {NUMBER("max_skipped_updates", 50, RANGE_POSITIVE_COUNT)},
    {.name = "report_file", .kind = KEY_STRING},
    {FLAG("check_memory"), .fallback = true},
    {0},
};

const key ROOT_KEYS[] = {
    {NUMBER("train_batch_size", NAN, RANGE_POSITIVE_COUNT)},
    {NUMBER("train_micro_batch_size_per_gpu", NAN, RANGE_POSITIVE_COUNT)},
    {NUMBER("gradient_accumulation_steps", NAN, RANGE_POSITIVE_COUNT)},
    {NUMBER("gradient_clipping", 1, RANGE_NORM), .warns_of_auto = true},
    {NUMBER("steps_per_print", 0, RANGE_PERIOD)},
    {CHOICE("communication_data_type", NAN, TYPES)},
    {FLAG("dataloader_drop_last")},
    {FLAG("zero_allow_untested_optimizer")},
    {SECTION("optimizer", OPTIMIZER_KEYS)},
    {SECTION("scheduler", SCHEDULER_KEYS)},
    {SECTION("zero_optimization", ZERO_KEYS), .takes_true = true},
    {SECTION("fp16", FP16_KEYS)},
    {SECTION("bf16", BF16_KEYS)},
    {SECTION("bfloat16", BF16_KEYS)},
    {SECTION("data_types", DATA_TYPE_KEYS)},
    {SECTION("tensorboard", LOG_FILE_KEYS)},
    {SECTION("csv_monitor", LOG_FILE_KEYS)},
    {SECTION("wandb", WANDB_KEYS)},
    {SECTION("pipeline", PIPELINE_KEYS)},
    {SECTION("muster", MUSTER_KEYS)},

    {HINT("wall_clock_breakdown", KEY_BOOL)},
    {HINT("memory_breakdown", KEY_BOOL)},
    {HINT("dump_state", KEY_BOOL)},
    {HINT("prescale_gradients", KEY_BOOL)},
    {HINT("sparse_gradients", KEY_BOOL)},
    {HINT("disable_allgather", KEY_BOOL)},
    {HINT("graph_harvesting", KEY_BOOL)},
    {HINT("zero_force_ds_cpu_optimizer", KEY_BOOL)},
    {HINT("use_data_before_expert_parallelism", KEY_BOOL)},
    {HINT("gradient_predivide_factor", KEY_ANY)},
    {HINT("seq_parallel_communication_data_type", KEY_ANY)},
    {HINT("allgather_size", KEY_ANY)},
    {HINT("data_parallel_size", KEY_ANY)},
    {HINT("vocabulary_size", KEY_ANY)},
    {HINT("log_level", KEY_ANY)},
    {HINT("timers", KEY_ANY)},
    {HINT_SECTION("activation_checkpointing", ACTIVATION_KEYS)},
    {HINT_SECTION("aio", AIO_KEYS)},
    {HINT_SECTION("checkpoint", CHECKPOINT_KEYS)},
    {HINT_SECTION("comet", COMET_KEYS)},
    {HINT_SECTION("flops_profiler", FLOPS_KEYS)},
    {HINT_SECTION("comms_logger", COMMS_KEYS)},
    {HINT_SECTION("compile", COMPILE_KEYS), .is_open = true},
    {HINT_SECTION("eigenvalue", NOTED_KEYS), .is_open = true},
    {HINT_SECTION("nebula", NOTED_KEYS), .is_open = true},
    {.name = "datastates_ckpt", .tier = TIER_NOTED},

    {REFUSED_SECTION("amp", SWITCH_KEYS)},
    {REFUSED_SECTION("torch_autocast", SWITCH_KEYS)},
    {REFUSED_SECTION("progressive_layer_drop", SWITCH_KEYS)},
    {REFUSED_SECTION("curriculum_learning", SWITCH_KEYS)},
    {REFUSED_SECTION("data_efficiency", SWITCH_KEYS)},
    {REFUSED_SECTION("elasticity", SWITCH_KEYS)},
    {REFUSED_SECTION("autotuning", SWITCH_KEYS)},
    {REFUSED_SECTION("hybrid_engine", SWITCH_KEYS)},
    {REFUSED_SECTION("expert_parallel", SWITCH_KEYS)},
    {SECTION("compression_training", COMPRESSION_KEYS), .tier = TIER_REFUSED},
    {REFUSED_SECTION("tensor_parallel", TENSOR_PARALLEL_KEYS)},
    {NUMBER("sequence_parallel_size", 1, RANGE_COUNT), .tier = TIER_REFUSED},
    {CHOICE("gradient_allreduce_op", 0, REDUCTIONS), .tier = TIER_REFUSED},
    {REFUSED("managed_gradient_accumulation", KEY_BOOL), .fallback = true},
    {REFUSED("quantize_training", KEY_ANY)},
    {REFUSED("weight_quantization", KEY_ANY)},
    {REFUSED("sparse_attention", KEY_ANY)},
    {0},
};
