#include "plan/storage.h"

#include <string.h>

#include "base/error.h"

static bool is_real(const char *type)
{
    return strcmp(type, "float32") == 0 || strcmp(type, "bfloat16") == 0 ||
           strcmp(type, "float16") == 0 || strcmp(type, "float64") == 0;
}

static int check_castable(const char *const *names, const char *const *types, int64_t n_params,
                          muster_error *err)
{
    for (int64_t i = 0; i < n_params; i++) {
        if (!is_real(types[i]))
            return FAIL(err, "parameter %s is %s; only fp32, bf16 and fp16 can be trained",
                        names[i], types[i]);
    }
    return 0;
}

/* With no precision configured the model keeps its type, where that is safe to train in. */
static int adopt_type(const char *const *names, const char *const *types, int64_t n_params,
                      muster_type *out, muster_error *err)
{
    for (int64_t i = 1; i < n_params; i++) {
        if (strcmp(types[i], types[0]) != 0)
            return FAIL(err,
                        "parameter %s is %s but %s is %s; trained parameters share one type, so "
                        "call model.float(), or enable bf16 or fp16 in the configuration",
                        names[i], types[i], names[0], types[0]);
    }
    if (n_params == 0 || strcmp(types[0], "float32") == 0)
        *out = MUSTER_FP32;
    else if (strcmp(types[0], "bfloat16") == 0)
        *out = MUSTER_BF16;
    else if (strcmp(types[0], "float16") == 0)
        return FAIL(err,
                    "parameter %s is float16, which needs loss scaling; enable fp16 in the "
                    "configuration, or call model.float()",
                    names[0]);
    else
        return FAIL(err, "parameter %s is %s; call model.float(), or enable bf16 or fp16", names[0],
                    types[0]);
    return 0;
}

int muster_storage_plan(const muster_config *config, bool has_device, const char *const *names,
                        const char *const *types, int64_t n_params, storage_plan *out,
                        muster_error *err)
{
    storage_plan plan = {
        .weight_type = config->precision,
        .casts_model = config->precision != MUSTER_FP32,
        .is_offloaded = config->offloads_optimizer && has_device,
        .offloads_weights = config->offloads_params && has_device,
        .is_on_disk = config->disk_folder != NULL,
    };
    if (check_castable(names, types, n_params, err) < 0)
        return -1;
    if (!plan.casts_model && adopt_type(names, types, n_params, &plan.weight_type, err) < 0)
        return -1;

    /* A lone rank's shard is the whole gradient, so on the device it may as well be the home. */
    bool keeps_whole = config->stage < 2 || (config->n_ranks == 1 && !plan.is_offloaded);
    plan.accumulation_type =
        config->has_accumulation_type ? config->accumulation_type : plan.weight_type;
    plan.communication_type = keeps_whole ? plan.accumulation_type : plan.weight_type;
    if (config->has_communication_type && config->n_ranks > 1)
        plan.communication_type = config->communication_type;
    /* A home is reduced where it lies, which takes one type for both purposes. */
    plan.has_homes = keeps_whole && plan.communication_type == plan.accumulation_type;
    *out = plan;
    return 0;
}

int muster_storage_fit_division(const muster_config *config, bool is_pipeline, storage_plan *plan,
                                muster_error *err)
{
    if (config->stage > (is_pipeline ? 1 : 2))
        return FAIL(err, "zero_optimization.stage is %d, but %s", config->stage,
                    is_pipeline ? "the model is a pipeline; use 0 or 1"
                                : "mpu divides the model; use 0, 1 or 2");
    if (is_pipeline && !plan->has_homes) {
        /* Of two types that differ, neither is wider than this. */
        plan->accumulation_type = plan->communication_type = MUSTER_FP32;
        plan->has_homes = true;
    }
    return 0;
}
