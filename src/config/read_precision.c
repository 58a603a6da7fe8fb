/* fp16, bf16, their loss scale, and the types that gradients travel and add up in. */
#include "config/read.h"

#include <math.h>

#include "base/array.h"
#include "base/type.h"

static int read_loss_scale(const section *fp16, loss_scale_settings *out)
{
    double fixed = section_number(fp16, "loss_scale");
    if (fixed > 0 && fixed < 0x1p-126)
        return FAIL_KEY(fp16, "loss_scale", ", which fp32 cannot hold; use more, or 0 for dynamic");
    if (fixed > 0) {
        out->initial = out->minimum = fixed;
        return 0;
    }
    *out = (loss_scale_settings){
        .is_dynamic = true,
        .initial = ldexp(1, (int)section_count(fp16, "initial_scale_power")),
        .minimum = section_number(fp16, "min_loss_scale"),
        .window = section_count(fp16, "loss_scale_window"),
        .hysteresis = max_i64(1, section_count(fp16, "hysteresis")),
        .consecutive_hysteresis = section_flag(fp16, "consecutive_hysteresis"),
    };
    if (out->window == 0)
        return FAIL_KEY(fp16, "loss_scale_window", "; a dynamic loss scale needs 1 or more");
    if (out->minimum == 0 || out->minimum > out->initial)
        return FAIL_KEY(fp16, "min_loss_scale",
                        "; use a number above 0 and at most the initial scale, %.0f", out->initial);
    return 0;
}

/* Clients add "bf16" beside the older "bfloat16". DeepSpeed reads the newer. */
static section enter_bf16(const section *root)
{
    section newer = section_enter(root, "bf16");
    section older = section_enter(root, "bfloat16");
    if (!newer.object)
        return older;
    if (section_given(&older, "enabled") &&
        section_flag(&older, "enabled") != section_flag(&newer, "enabled"))
        section_warn(&older, "enabled", ", but the section bf16 says otherwise and overrides it");
    return newer;
}

/* GPT-NeoX's fork of DeepSpeed once chose bf16 by this key. DeepSpeed itself never did. */
static void warn_of_other_type(const section *fp16)
{
    const hjson_value *type = section_given(fp16, "type");
    if (type && type->kind == HJSON_STRING &&
        (key_word_matches(type->string, "bfloat16") || key_word_matches(type->string, "bf16")))
        section_warn(fp16, "type", ", but the model is trained in fp16; enable bf16 instead");
}

static bool read_type(const section *s, const char *name, muster_type *out)
{
    bool is_given = section_given(s, name);
    if (is_given)
        *out = (muster_type)section_count(s, name);
    return is_given;
}

int read_precision(const section *root, muster_config *config)
{
    section fp16 = section_enter(root, "fp16");
    section bf16 = enter_bf16(root);
    config->precision = section_flag(&bf16, "enabled") ? MUSTER_BF16 : MUSTER_FP32;
    config->loss_scale =
        (loss_scale_settings){.initial = 1, .minimum = 1, .window = 1, .hysteresis = 1};
    if (section_flag(&fp16, "enabled")) {
        if (config->precision == MUSTER_BF16)
            return FAIL_KEY(&bf16, "enabled", ", and so is fp16.enabled; enable one of them");
        config->precision = MUSTER_FP16;
        config->casts_inputs = section_flag(&fp16, "auto_cast");
        warn_of_other_type(&fp16);
        if (read_loss_scale(&fp16, &config->loss_scale))
            return -1;
    }

    section types = section_enter(root, "data_types");
    muster_type parameters = config->precision;
    if (read_type(&types, "param_dtype", &parameters) && parameters != config->precision)
        return FAIL_KEY(&types, "param_dtype",
                        ", but the sections fp16 and bf16 make it %s; remove it, or change them",
                        type_name(config->precision));
    config->accumulation_type = config->communication_type = config->precision;
    config->has_accumulation_type =
        read_type(&types, "grad_accum_dtype", &config->accumulation_type);
    config->has_communication_type =
        read_type(root, "communication_data_type", &config->communication_type);
    return 0;
}
