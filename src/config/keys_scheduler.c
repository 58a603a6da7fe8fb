/* The types of scheduler, and the keys of their params. */
#include "config/key.h"

#include <math.h>

#include "config/schedule.h"

#define SETTING(key_name, key_fallback, key_range)                                                 \
    NUMBER(key_name, key_fallback, key_range), .warns_of_auto = true
#define PER_GROUP(key_name, key_fallback, key_range)                                               \
    .name = (key_name), .kind = KEY_PER_GROUP, .fallback = (key_fallback), .range = &(key_range),  \
    .warns_of_auto = true
#define TOTAL_STEPS SETTING("total_num_steps", NAN, RANGE_LENGTH), .is_required = true
#define WARMUP_STEPS SETTING("warmup_num_steps", 1000, RANGE_COUNT)
#define WARMUP_TYPE CHOICE("warmup_type", false, IS_LINEAR), .warns_of_auto = true
#define LAST_ITERATION NUMBER("last_batch_iteration", -1, RANGE_ITERATION)

/* Lengths are often a number of samples over a batch size, so they need not be whole. */
static const key_range RANGE_LENGTH = {1, KEY_MAX_COUNT, false, "a number from 1 to 1e15"};
static const key_range RANGE_LENGTH_OR_0 = {0, KEY_MAX_COUNT, false, "a number from 0 to 1e15"};
static const key_range RANGE_ITERATION = {-1, KEY_MAX_COUNT, true,
                                          "a whole number from -1 to 1e15"};

static const key_choice IS_LINEAR[] = {{"log", false}, {"linear", true}, {0}};

static const key WARMUP_KEYS[] = {
    {PER_GROUP("warmup_min_lr", 0, RANGE_REAL)},
    {PER_GROUP("warmup_max_lr", NAN, RANGE_REAL), .derived_as = "the optimizer's rate"},
    {WARMUP_STEPS},
    {WARMUP_TYPE},
    {LAST_ITERATION},
    {0},
};

static const key DECAY_KEYS[] = {
    {TOTAL_STEPS},
    {PER_GROUP("warmup_min_lr", 0, RANGE_REAL)},
    {PER_GROUP("warmup_max_lr", 1e-3, RANGE_REAL)},
    {WARMUP_STEPS},
    {WARMUP_TYPE},
    {LAST_ITERATION},
    {0},
};

static const key COSINE_KEYS[] = {
    {TOTAL_STEPS},
    {SETTING("warmup_min_ratio", 0, RANGE_FRACTION)},
    {SETTING("cos_min_ratio", 1e-4, RANGE_FRACTION)},
    {WARMUP_STEPS},
    {WARMUP_TYPE},
    {LAST_ITERATION},
    {0},
};

static const key CYCLE_KEYS[] = {
    {PER_GROUP("cycle_min_lr", NAN, RANGE_REAL), .is_required = true},
    {PER_GROUP("cycle_max_lr", NAN, RANGE_REAL), .is_required = true},
    {SETTING("cycle_first_step_size", 2000, RANGE_LENGTH)},
    {SETTING("cycle_second_step_size", NAN, RANGE_LENGTH_OR_0), .derived_as = "the first"},
    {SETTING("cycle_first_stair_count", 0, RANGE_COUNT)},
    {SETTING("cycle_second_stair_count", NAN, RANGE_COUNT), .derived_as = "the first"},
    {SETTING("decay_step_size", 0, RANGE_LENGTH_OR_0)},
    {SETTING("decay_lr_rate", 0, RANGE_REAL)},
    {FLAG("cycle_momentum"), .fallback = true},
    {PER_GROUP("cycle_min_mom", 0.8, RANGE_BETA)},
    {PER_GROUP("cycle_max_mom", 0.9, RANGE_BETA)},
    {SETTING("decay_mom_rate", 0, RANGE_REAL)},
    {LAST_ITERATION},
    {0},
};

static const key RANGE_TEST_KEYS[] = {
    {PER_GROUP("lr_range_test_min_lr", 1e-3, RANGE_REAL)},
    {SETTING("lr_range_test_step_size", 2000, RANGE_POSITIVE_COUNT)},
    {SETTING("lr_range_test_step_rate", 1, RANGE_REAL)},
    {FLAG("lr_range_test_staircase")},
    {LAST_ITERATION},
    {0},
};

/* The keywords of all torch's schedulers together. torch itself checks which it takes. */
static const key TORCH_KEYS[] = {
    {PASSED("last_epoch")},
    {PASSED("verbose")},
    {PASSED("step_size")},
    {PASSED("gamma")},
    {PASSED("milestones")},
    {PASSED("factor")},
    {PASSED("total_iters")},
    {PASSED("start_factor")},
    {PASSED("end_factor")},
    {PASSED("power")},
    {PASSED("T_max")},
    {PASSED("T_0")},
    {PASSED("T_mult")},
    {PASSED("eta_min")},
    {PASSED("mode")},
    {PASSED("patience")},
    {PASSED("threshold")},
    {PASSED("threshold_mode")},
    {PASSED("cooldown")},
    {PASSED("min_lr")},
    {PASSED("eps")},
    {PASSED("base_lr")},
    {PASSED("max_lr")},
    {PASSED("step_size_up")},
    {PASSED("step_size_down")},
    {PASSED("scale_mode")},
    {PASSED("cycle_momentum")},
    {PASSED("base_momentum")},
    {PASSED("max_momentum")},
    {PASSED("total_steps")},
    {PASSED("epochs")},
    {PASSED("steps_per_epoch")},
    {PASSED("pct_start")},
    {PASSED("anneal_strategy")},
    {PASSED("div_factor")},
    {PASSED("final_div_factor")},
    {PASSED("three_phase")},
    {0},
};

const key_type SCHEDULER_TYPES[] = {
    {"WarmupLR", WARMUP_KEYS, SCHEDULE_WARMUP},
    {"WarmupDecayLR", DECAY_KEYS, SCHEDULE_WARMUP_DECAY},
    {"WarmupCosineLR", COSINE_KEYS, SCHEDULE_WARMUP_COSINE},
    {"OneCycle", CYCLE_KEYS, SCHEDULE_ONE_CYCLE},
    {"LRRangeTest", RANGE_TEST_KEYS, SCHEDULE_RANGE_TEST},
    {"ChainedScheduler", TORCH_KEYS, SCHEDULE_NONE},
    {"ConstantLR", TORCH_KEYS, SCHEDULE_NONE},
    {"CosineAnnealingLR", TORCH_KEYS, SCHEDULE_NONE},
    {"CosineAnnealingWarmRestarts", TORCH_KEYS, SCHEDULE_NONE},
    {"CyclicLR", TORCH_KEYS, SCHEDULE_NONE},
    {"ExponentialLR", TORCH_KEYS, SCHEDULE_NONE},
    {"LambdaLR", TORCH_KEYS, SCHEDULE_NONE},
    {"LinearLR", TORCH_KEYS, SCHEDULE_NONE},
    {"MultiplicativeLR", TORCH_KEYS, SCHEDULE_NONE},
    {"MultiStepLR", TORCH_KEYS, SCHEDULE_NONE},
    {"OneCycleLR", TORCH_KEYS, SCHEDULE_NONE},
    {"PolynomialLR", TORCH_KEYS, SCHEDULE_NONE},
    {"ReduceLROnPlateau", TORCH_KEYS, SCHEDULE_NONE},
    {"SequentialLR", TORCH_KEYS, SCHEDULE_NONE},
    {"StepLR", TORCH_KEYS, SCHEDULE_NONE},
    {NULL, TORCH_KEYS, SCHEDULE_NONE},
};
