/* The keys under zero_optimization. Those that only stage 3 or the disk reads are hints here, since
 * they mean nothing otherwise; read_zero() holds them to more where they take effect. */
#include "config/key.h"

#include <math.h>

#define SIZE(key_name) HINT(key_name, KEY_NUMBER), .range = &RANGE_SIZE
#define STAGE3(key_name) .alias = "stage3_" key_name, .name = (key_name), .tier = TIER_HINT
#define STAGE3_SIZE(key_name, key_fallback)                                                        \
    STAGE3(key_name), .kind = KEY_NUMBER, .range = &RANGE_SIZE, .fallback = (key_fallback)

/* Clients derive sizes from the model's width, so they need not be whole. */
static const key_range RANGE_SIZE = {0, INFINITY, false, "a number, 0 or more"};
static const key_range RANGE_STAGE = {0, 3, true, "0, 1, 2 or 3"};

static const key_choice DEVICES[] = {
    {"none", DEVICE_NONE}, {"cpu", DEVICE_CPU}, {"nvme", DEVICE_NVME}, {0}};

static const key OFFLOAD_OPTIMIZER_KEYS[] = {
    {CHOICE("device", DEVICE_NONE, DEVICES)},
    {HINT("nvme_path", KEY_ANY)},
    {HINT("pin_memory", KEY_BOOL)},
    {SIZE("buffer_count")},
    {HINT("pipeline", KEY_BOOL)},
    {HINT("pipeline_read", KEY_BOOL)},
    {HINT("pipeline_write", KEY_BOOL)},
    {HINT("fast_init", KEY_BOOL)},
    {HINT("super_offload", KEY_BOOL)},
    {NUMBER("ratio", 1, RANGE_FRACTION), .tier = TIER_HINT},
    {HINT("cpuadam_cores_perc", KEY_ANY)},
    {0},
};

static const key OFFLOAD_PARAM_KEYS[] = {
    {CHOICE("device", DEVICE_NONE, DEVICES), .advice = "use \"cpu\" or \"none\""},
    {HINT("nvme_path", KEY_ANY)},
    {HINT("pin_memory", KEY_BOOL)},
    {SIZE("buffer_count")},
    {SIZE("buffer_size")},
    {SIZE("max_in_cpu")},
    {0},
};

static const key LEAF_KEYS[] = {
    {HINT("classes", KEY_ANY)},
    {HINT("names", KEY_ANY)},
    {HINT("name_suffixes", KEY_ANY)},
    {0},
};

const key ZERO_KEYS[] = {
    {NUMBER("stage", 0, RANGE_STAGE)},
    {NUMBER("reduce_bucket_size", 5e8, RANGE_SIZE)},
    {NUMBER("allgather_bucket_size", 5e8, RANGE_SIZE)},
    {SECTION("offload_optimizer", OFFLOAD_OPTIMIZER_KEYS)},
    {SECTION("offload_param", OFFLOAD_PARAM_KEYS)},
    {FLAG("cpu_offload")},
    {FLAG("cpu_offload_param"), .alias = "cpu_offload_params"},

    {HINT("contiguous_gradients", KEY_BOOL)},
    {HINT("reduce_scatter", KEY_BOOL)},
    {HINT("allgather_partitions", KEY_BOOL)},
    {HINT("overlap_comm", KEY_BOOL)},
    {HINT("use_multi_rank_bucket_allreduce", KEY_BOOL)},
    {HINT("round_robin_gradients", KEY_BOOL)},
    {HINT("load_from_fp32_weights", KEY_BOOL)},
    {HINT("elastic_checkpoint", KEY_BOOL)},
    {HINT("cpu_offload_use_pin_memory", KEY_BOOL)},
    {HINT("ignore_unused_parameters", KEY_BOOL)},
    {HINT("legacy_stage1", KEY_BOOL)},
    {HINT("grad_hooks", KEY_BOOL)},
    {HINT("memory_efficient_linear", KEY_BOOL)},
    {HINT("pipeline_loading_checkpoint", KEY_BOOL)},
    {HINT("override_module_apply", KEY_BOOL)},
    {HINT("log_trace_cache_warnings", KEY_BOOL)},
    {HINT("enable_sanity_checks", KEY_BOOL)},
    {HINT("save_muon_momentum_buffer_in_memory", KEY_BOOL)},
    {HINT("mics_hierarchical_params_gather", KEY_BOOL)},
    {SIZE("sub_group_size")},
    {SIZE("max_elements_per_comm")},
    {SIZE("zero_hpz_partition_size")},
    {HINT("mics_shard_size", KEY_ANY)},
    {HINT("zeropp_loco_param", KEY_ANY)},
    {SECTION("leaf_module", LEAF_KEYS), .tier = TIER_HINT},
    {STAGE3_SIZE("prefetch_bucket_size", 5e7)},
    {STAGE3_SIZE("param_persistence_threshold", 1e5)},
    {STAGE3_SIZE("model_persistence_threshold", INFINITY)},
    {STAGE3_SIZE("max_live_parameters", 1e9)},
    {STAGE3_SIZE("max_reuse_distance", 0)},
    {STAGE3_SIZE("module_granularity_threshold", 0)},
    {STAGE3("gather_16bit_weights_on_model_save"), .kind = KEY_BOOL},
    {STAGE3("gather_fp16_weights_on_model_save"), .kind = KEY_BOOL},
    {STAGE3("use_all_reduce_for_fetch_params"), .kind = KEY_BOOL},
    {STAGE3("allgather_sequential"), .kind = KEY_BOOL},

    {REFUSED("zero_quantized_weights", KEY_BOOL)},
    {REFUSED("zero_quantized_nontrainable_weights", KEY_BOOL)},
    {REFUSED("zero_quantized_gradients", KEY_BOOL)},
    {REFUSED("zenflow", KEY_ANY)},
    {0},
};
