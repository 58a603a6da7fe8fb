/* The types of optimizer, and the keys of their params. */
#include "config/key.h"

#include <math.h>

#define SETTING(key_name, key_fallback)                                                            \
    NUMBER(key_name, key_fallback, RANGE_REAL), .warns_of_auto = true
#define BETAS(first, second)                                                                       \
    .name = "betas", .kind = KEY_PAIR, .fallback = (first), .second_fallback = (second),           \
    .range = &RANGE_BETA, .warns_of_auto = true
#define MAX_GRAD_NORM                                                                              \
    NUMBER("max_grad_norm", 0, RANGE_REAL), .tier = TIER_REFUSED,                                  \
                                            .advice = "use gradient_clipping, at the top level"
#define FP32_STATES REFUSED("fp32_optimizer_states", KEY_BOOL), .fallback = true

static const key ADAM_KEYS[] = {
    {SETTING("lr", 1e-3)},
    {BETAS(0.9, 0.999)},
    {SETTING("eps", 1e-8)},
    {SETTING("weight_decay", 0)},
    {FLAG("bias_correction"), .fallback = true},
    {FLAG("maximize")},
    {FLAG("adam_w_mode"), .fallback = true, .alias = "adamw_mode"},
    {FLAG("torch_adam")},
    {FLAG("amsgrad")},
    {REFUSED("decoupled_weight_decay", KEY_BOOL), .advice = "use the type AdamW"},
    {MAX_GRAD_NORM},
    {FP32_STATES},
    {HINT("set_grad_none", KEY_BOOL)},
    {HINT("foreach", KEY_BOOL)},
    {HINT("fused", KEY_BOOL)},
    {HINT("capturable", KEY_BOOL)},
    {HINT("differentiable", KEY_BOOL)},
    {0},
};

static const key ADAGRAD_KEYS[] = {
    {SETTING("lr", 1e-2)},
    {SETTING("lr_decay", 0)},
    {SETTING("weight_decay", 0)},
    {SETTING("initial_accumulator_value", 0)},
    {SETTING("eps", 1e-10)},
    {FLAG("maximize")},
    {REFUSED("amsgrad", KEY_BOOL)},
    {MAX_GRAD_NORM},
    {FP32_STATES},
    {HINT("foreach", KEY_BOOL)},
    {HINT("fused", KEY_BOOL)},
    {HINT("differentiable", KEY_BOOL)},
    {0},
};

static const key LION_KEYS[] = {
    {SETTING("lr", 1e-3)},
    {BETAS(0.9, 0.999)},
    {SETTING("weight_decay", 0)},
    {FLAG("maximize")},
    {MAX_GRAD_NORM},
    {FP32_STATES},
    {HINT("set_grad_none", KEY_BOOL)},
    {0},
};

static const key LAMB_KEYS[] = {
    {SETTING("lr", 1e-3)},
    {BETAS(0.9, 0.999)},
    {SETTING("eps", 1e-8)},
    {SETTING("weight_decay", 0)},
    {FLAG("bias_correction"), .fallback = true},
    {SETTING("min_trust", 0.01), .alias = "min_coeff"},
    {SETTING("max_trust", 10), .alias = "max_coeff"},
    {FLAG("maximize")},
    {REFUSED("eps_inside_sqrt", KEY_BOOL)},
    {REFUSED("amsgrad", KEY_BOOL)},
    {MAX_GRAD_NORM},
    {0},
};

static const key SGD_KEYS[] = {
    {SETTING("lr", 1e-3)},
    {SETTING("momentum", 0)},
    {NUMBER("dampening", 0, RANGE_FRACTION), .warns_of_auto = true},
    {SETTING("weight_decay", 0)},
    {FLAG("nesterov")},
    {FLAG("maximize")},
    {MAX_GRAD_NORM},
    {HINT("foreach", KEY_BOOL)},
    {HINT("fused", KEY_BOOL)},
    {HINT("differentiable", KEY_BOOL)},
    {0},
};

/* The keywords of all torch's other optimizers together. torch itself checks which it takes. */
static const key TORCH_KEYS[] = {
    {SETTING("lr", NAN)},
    {SETTING("weight_decay", NAN)},
    {SETTING("momentum", NAN)},
    {BETAS(NAN, NAN)},
    {MAX_GRAD_NORM},
    {PASSED("eps")},
    {PASSED("rho")},
    {PASSED("alpha")},
    {PASSED("centered")},
    {PASSED("lambd")},
    {PASSED("t0")},
    {PASSED("d")},
    {PASSED("beta2_decay")},
    {PASSED("momentum_decay")},
    {PASSED("decoupled_weight_decay")},
    {PASSED("etas")},
    {PASSED("step_sizes")},
    {PASSED("max_iter")},
    {PASSED("max_eval")},
    {PASSED("tolerance_grad")},
    {PASSED("tolerance_change")},
    {PASSED("history_size")},
    {PASSED("line_search_fn")},
    {PASSED("maximize")},
    {PASSED("foreach")},
    {PASSED("fused")},
    {PASSED("capturable")},
    {PASSED("differentiable")},
    {0},
};

const key_type OPTIMIZER_TYPES[] = {
    {"Adam", ADAM_KEYS, OPTIMIZER_ADAM},
    {"AdamW", ADAM_KEYS, OPTIMIZER_ADAMW},
    {"Adagrad", ADAGRAD_KEYS, OPTIMIZER_ADAGRAD},
    {"Lion", LION_KEYS, OPTIMIZER_LION},
    {"Lamb", LAMB_KEYS, OPTIMIZER_LAMB},
    {"SGD", SGD_KEYS, OPTIMIZER_SGD},
    {"Adadelta", TORCH_KEYS, OPTIMIZER_TORCH},
    {"Adafactor", TORCH_KEYS, OPTIMIZER_TORCH},
    {"Adamax", TORCH_KEYS, OPTIMIZER_TORCH},
    {"ASGD", TORCH_KEYS, OPTIMIZER_TORCH},
    {"LBFGS", TORCH_KEYS, OPTIMIZER_TORCH},
    {"NAdam", TORCH_KEYS, OPTIMIZER_TORCH},
    {"RAdam", TORCH_KEYS, OPTIMIZER_TORCH},
    {"RMSprop", TORCH_KEYS, OPTIMIZER_TORCH},
    {"Rprop", TORCH_KEYS, OPTIMIZER_TORCH},
    {"SparseAdam", TORCH_KEYS, OPTIMIZER_TORCH},
    {.name = "OneBitAdam"},
    {.name = "OneBitLamb"},
    {.name = "ZeroOneAdam"},
    {.name = "MuAdam"},
    {.name = "MuAdamW"},
    {.name = "MuSGD"},
    {.name = "Muon"},
    {NULL, TORCH_KEYS, OPTIMIZER_TORCH},
};
