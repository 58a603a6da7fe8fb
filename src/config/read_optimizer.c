/* From optimizer.type and its params to a Python class and its keyword arguments. */
#include "config/read.h"

#include <string.h>

#include "base/error.h"
#include "base/json.h"
#include "config/typed.h"
#include "config/value.h"

enum {
    MAX_ADAM_KEYS = 32
};

/* Keys that choose the class, and are no arguments of it. */
static bool chooses_class(const char *name)
{
    return strcmp(name, "adam_w_mode") == 0 || strcmp(name, "torch_adam") == 0 ||
           strcmp(name, "amsgrad") == 0;
}

/* Whether a key is true, before the section has been checked. */
static bool is_set(const section *params, const char *name)
{
    return value_is_true(section_given(params, name));
}

/* DeepSpeed's "Adam" decouples its decay unless told not to. With torch_adam it is then torch's
 * AdamW, whose default decay is not 0: `rows` becomes the table that says so. */
static void choose_adam(typed_section *typed, key rows[MAX_ADAM_KEYS])
{
    section *params = &typed->params;
    bool is_decoupled = typed->type->kind == OPTIMIZER_ADAMW ||
                        !value_is_false(section_given(params, "adam_w_mode"));
    typed->name = is_decoupled ? "AdamW" : "Adam";
    if (!is_decoupled || !is_set(params, "torch_adam"))
        return;
    for (size_t i = 0; i + 1 < MAX_ADAM_KEYS && params->keys[i].name; i++) {
        rows[i] = params->keys[i];
        if (strcmp(rows[i].name, "weight_decay") == 0)
            rows[i].fallback = 0.01;
    }
    params->keys = rows;
}

static int check_together(const section *params, optimizer_kind kind, bool is_amsgrad)
{
    if (is_amsgrad && !section_flag(params, "bias_correction"))
        return FAIL_KEY(params, "bias_correction",
                        ", but amsgrad runs on torch's Adam, which always corrects; drop one");
    if (kind == OPTIMIZER_SGD && section_flag(params, "nesterov") &&
        (section_number(params, "momentum") == 0 || section_number(params, "dampening") != 0))
        return FAIL_KEY(params, "nesterov", "; that needs a momentum above 0, and no dampening");
    if (kind == OPTIMIZER_LAMB &&
        section_number(params, "min_coeff") > section_number(params, "max_coeff"))
        return FAIL_KEY(params, "min_coeff", "; use at most max_coeff, which is %g",
                        section_number(params, "max_coeff"));
    return 0;
}

static int write_arguments(const typed_section *typed, bool is_amsgrad, char **out)
{
    if (typed->type->kind == OPTIMIZER_TORCH)
        return typed_write_given(&typed->params, out);
    text json = {0};
    json_open_object(&json, NULL);
    for (const key *row = typed->params.keys; row->name; row++) {
        bool torch_lacks_it = is_amsgrad && strcmp(row->name, "bias_correction") == 0;
        if (row->tier == TIER_HONOURED && !chooses_class(row->name) && !torch_lacks_it)
            typed_add_argument(&typed->params, row->name, &json);
    }
    if (is_amsgrad)
        json_add_bool(&json, "amsgrad", true);
    json_close_object(&json);
    return text_finish(&json, out, typed->params.source->err);
}

int read_optimizer(const section *root, muster_config *config)
{
    typed_section typed;
    if (typed_open(root, "optimizer", OPTIMIZER_TYPES, &typed))
        return -1;
    if (!typed.type)
        return 0;
    optimizer_kind kind = (optimizer_kind)typed.type->kind;
    bool is_adam = kind == OPTIMIZER_ADAM || kind == OPTIMIZER_ADAMW;
    bool is_amsgrad = is_adam && is_set(&typed.params, "amsgrad");
    key rows[MAX_ADAM_KEYS] = {{0}};
    if (is_adam)
        choose_adam(&typed, rows);
    if (section_check(&typed.params) || check_together(&typed.params, kind, is_amsgrad))
        return -1;

    config->optimizer_is_builtin = kind != OPTIMIZER_TORCH && !is_amsgrad;
    config->optimizer_class = strdup(typed.name);
    if (!config->optimizer_class)
        return FAIL_MEMORY(root->source->err);
    if (write_arguments(&typed, is_amsgrad, &config->optimizer_arguments))
        return -1;
    return typed_place(&typed, &config->optimizer_place);
}
