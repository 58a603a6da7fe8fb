#include "load.h"

#include <stdio.h>

#include "base/file.h"
#include "config/key.h"

TEST(a_misspelt_key_gets_the_nearest_at_every_level)
{
    expect_refused("gradient_cliping: 1",
                   ":2:1: gradient_cliping is not a key; did you mean gradient_clipping?");
    expect_refused("zero_optimization: {Stage: 1}",
                   "zero_optimization.Stage is not a key; did you mean stage?");
    expect_refused("zero_optimization: {offload_optimizer: {devcie: 'cpu'}}", "mean device?");
    expect_refused("zero_optimization: {stage3_max_live_parameter: 1}",
                   "mean stage3_max_live_parameters?");
    expect_refused("amp: {enable: true}", "mean enabled?");
    expect_refused("optimizer: {type: 'Adam', params: {weight_deacy: 1}}", "mean weight_decay?");
    expect_refused("optimizer: {type: 'Adam', params: {learning_rate: 1}}", "mean lr?");
    expect_refused("optimizer: {type: 'RMSprop', params: {alfha: 1}}", "mean alpha?");
    expect_refused("scheduler: {type: 'WarmupLR', params: {warmup_steps: 1}}",
                   "mean warmup_num_steps?");
    expect_refused("scheduler: {type: 'CosineAnnealingLR', params: {t_max: 1}}", "mean T_max?");
    expect_refused("b\xc6\x92loat16: {}", "U+0192");
}

TEST(a_loose_likeness_is_an_error_below_the_top_level)
{
    expect_refused("scheduler: {type: 'WarmupLR', params: {max_lr: 1}}", "mean warmup_max_lr?");
    expect_refused("scheduler: {type: 'WarmupLR', params: {min_lr: 1}}", "mean warmup_min_lr?");
    expect_refused("scheduler: {type: 'WarmupCosineLR', params: {min_lr: 1}}", "cos_min_ratio?");
    expect_refused("optimizer: {type: 'Adam', params: {decay: 1}}", "mean weight_decay?");
    expect_refused("optimizer: {type: 'Adam', params: {adam_beta2: 0.9}}", "mean betas?");
    expect_refused("fp16: {initial_scale: 8}", "mean initial_scale_power?");
    expect_refused("zero_optimization: {gradient_cliping: 1}",
                   "did you mean gradient_clipping, at the top level?");
    expect_refused("zero_optimization: {max_grad_norm: 1}", "gradient_clipping, at the top level?");
    expect_refused("float16: {}", "mean fp16?");
    expect_warning("batch_size: 1", "is ignored\n");
    expect_warning("moe: {}", "is ignored\n");
    expect_warning("zero_stage: 2", "there is stage, in zero_optimization\n");
    expect_warning("optimizer: {type: 'Adam', params: {'': 1, cuda_aware: 1}}", "is ignored\n");
}

TEST(a_misplaced_key_is_sent_home)
{
    expect_refused("stage: 2", "stage does not belong here; it goes in zero_optimization");
    expect_refused("zero_optimization: {fp16: {}}", "it goes at the top level");
    expect_refused("optimizer: {type: 'Adam', lr: 1}", "it goes in optimizer.params");
    expect_refused("optimizer: {type: 'Adam', params: {momentum: 1}}", "a type such as SGD");
    expect_refused("scheduler: {type: 'WarmupLR', params: {total_num_steps: 9}}", "WarmupDecayLR");
    expect_warning("overlap_comm: true", "is ignored here; it goes in zero_optimization\n");
}

TEST(other_keys_get_a_warning_and_comments_none)
{
    expect_warning("seed: 1",
                   "config (text):2:1: seed is not a key that muster knows, and is ignored\n");
    expect_warning("device: 'cuda'", "device is not a key");
    expect_warning("\"\\u001b[2J\": 1", "\\x1b[2J is not a key");
    expect_warning("_comment: x, \"gradient_clipping\": 0", "takes in the keys");
    expect_silence("_comment: 1\n'//': 2\n'#stage': 3\nfp16: {comment: 4, fp16: true, type: 'x'}");
    expect_silence("bf16: {enabled: true, loss_scale: 0}\namp: {enabled: false, opt_level: 'O2'}");
}

TEST(what_is_not_built_is_refused_only_when_on)
{
    expect_refused("amp: {enabled: 'true'}", "amp.enabled is \"true\", which muster does not "
                                             "support and cannot ignore; remove it or use false");
    expect_refused("managed_gradient_accumulation: false", "remove it or use true");
    expect_refused("gradient_allreduce_op: SUM", "remove it or use \"mean\"");
    expect_refused("tensor_parallel: {autotp_size: 2}", "autotp_size is 2, which");
    expect_refused("sparse_attention: {mode: 'fixed'}", "sparse_attention is an object, which");
    expect_refused("compression_training: {row_pruning: {shared_parameters: {enabled: true}}}",
                   "compression_training.row_pruning.shared_parameters.enabled is true");
    expect_refused("zero_optimization: {stage: 3, offload_param: {device: 'nvme'}}",
                   "offload_param.device is \"nvme\", but only the optimizer's state");
    expect_silence("managed_gradient_accumulation: true\ngradient_allreduce_op: mean\n"
                   "tensor_parallel: {autotp_size: 1}\nquantize_training: {enabled: false}\n"
                   "zero_optimization: {zenflow: null, zero_quantized_weights: 'auto'}");
    expect_warning("comet: {enabled: true}", "comet.enabled is true, but muster does not have");
    expect_warning("zero_optimization: {offload_param: {device: 'nvme'}}",
                   "no effect below stage 3");
}

TEST(a_wrong_value_is_shown_with_what_would_work)
{
    expect_refused("gradient_clipping: -1", ":2:20: gradient_clipping is -1; use a number above 0");
    expect_refused("gradient_clipping: NaN", "is nan; use");
    expect_refused("gradient_clipping: true", "is true; use");
    expect_refused("gradient_clipping: 1e\xe2\x88\x92"
                   "3",
                   "U+2212");
    expect_refused("fp16: true", "fp16 is true; use an object, such as {\"enabled\": ...}");
    expect_refused("fp16: {enabled: 2}", "fp16.enabled is 2; use true or false");
    expect_refused("communication_data_type: int8", "use \"fp32\", \"bf16\" or \"fp16\"");
    expect_refused("zero_optimization: {stage: 1.5}", "is 1.5; use 0, 1, 2 or 3");
}

TEST(no_message_offers_what_is_then_refused)
{
    expect_refused("zero_optimization: {offload_param: {device: 'gpu'}}",
                   "is \"gpu\"; use \"cpu\" or \"none\"");
    expect_refused("gradient_allreduce_op: avg", "is \"avg\"; remove it or use \"mean\"");
    expect_refused("sequence_parallel_size: -1", "is -1; remove it or use 1");
    expect_refused("amp: {enabled: 2}", "is 2; remove it or use false");
    expect_refused("zero_quantized_weights: true", "muster does not support it; remove it");
    expect_refused("amp: true", "amp is true, which muster does not support");
    expect_refused("amp: O2", "amp is \"O2\"; remove it");
}

TEST(a_value_that_ran_to_the_end_of_its_line_is_explained)
{
    expect_refused("zero_optimization: {\nstage: two,\n}",
                   "is \"two,\"; use 0, 1, 2 or 3 (a value without quotes runs to the end");
    expect_refused("optimizer: {\ntype: Adam, # c\n}", "without quotes");
    expect_refused("log_level: info, \"gradient_clipping\": 0", "without quotes");
    expect_refused("scheduler: {type: 'CyclicLR', params: {\nmode: exp_range,\n}}",
                   "without quotes");
}

/* Calls `visit` with every row, and the members that open the sections around it. */
typedef void visitor(const key *row, const char *opening, int depth);

static void walk(const key *keys, const char *opening, int depth, visitor *visit)
{
    for (const key *row = keys; row->name; row++) {
        char inner[256];
        snprintf(inner, sizeof inner, "%.200s%.40s: {", opening, row->name);
        visit(row, opening, depth);
        if (row->keys)
            walk(row->keys, inner, depth + 1, visit);
    }
}

static void walk_types(const key_type *types, const char *owner, visitor *visit)
{
    for (const key_type *type = types; type->kind != 0; type++) {
        char opening[256];
        snprintf(opening, sizeof opening, "%s: {type: '%s', params: {", owner, type->name);
        walk(type->keys, opening, 2, visit);
    }
}

static void walk_all(visitor *visit)
{
    walk(ROOT_KEYS, "", 0, visit);
    walk_types(OPTIMIZER_TYPES, "optimizer", visit);
    walk_types(SCHEDULER_TYPES, "scheduler", visit);
}

static void expect_slip_caught(const key *row, const char *opening, int depth)
{
    char members[512];
    char message[128];
    snprintf(members, sizeof members, "%s%c%s: 0%.*s", opening, row->name[0], row->name, depth,
             "}}}}");
    snprintf(message, sizeof message, "did you mean %s?", row->name);
    expect_refused(members, message);
}

TEST(a_slip_in_any_key_is_caught)
{
    walk_all(expect_slip_caught);
}

static text manual;

static void expect_documented(const key *row, const char *opening, int depth)
{
    char quoted[128];
    char ending[128];
    snprintf(quoted, sizeof quoted, "`%s`", row->name);
    snprintf(ending, sizeof ending, ".%s`", row->name);
    require(strstr(text_view(&manual), quoted) || strstr(text_view(&manual), ending) ||
                (row->keys && strstr(text_view(&manual), row->name)),
            "%s%s, at depth %d\n", opening, row->name, depth);
}

TEST(the_manual_names_every_key)
{
    assert_int_equal(file_read(SOURCE_DIR "/docs/configuration.md", 1 << 20, &manual, NULL), 0);
    walk_all(expect_documented);
    text_clear(&manual);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_misspelt_key_gets_the_nearest_at_every_level),
        cmocka_unit_test(a_loose_likeness_is_an_error_below_the_top_level),
        cmocka_unit_test(a_misplaced_key_is_sent_home),
        cmocka_unit_test(other_keys_get_a_warning_and_comments_none),
        cmocka_unit_test(what_is_not_built_is_refused_only_when_on),
        cmocka_unit_test(a_wrong_value_is_shown_with_what_would_work),
        cmocka_unit_test(no_message_offers_what_is_then_refused),
        cmocka_unit_test(a_value_that_ran_to_the_end_of_its_line_is_explained),
        cmocka_unit_test(a_slip_in_any_key_is_caught),
        cmocka_unit_test(the_manual_names_every_key),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
