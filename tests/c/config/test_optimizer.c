#include "load.h"

#include <stdio.h>

/* The arguments are written with ' for ". */
static void expect_optimizer(const char *type, const char *params, const char *name,
                             bool is_builtin, const char *arguments)
{
    char members[256];
    snprintf(members, sizeof members, "optimizer: {type: '%s', params: {%s}}", type, params);
    muster_config *config = load(members);
    for (char *quote = config->optimizer_arguments; (quote = strchr(quote, '"'));)
        *quote = '\'';
    assert_string_equal(config->optimizer_class, name);
    assert_int_equal(config->optimizer_is_builtin, is_builtin);
    assert_contains(config->optimizer_arguments, arguments);
    assert_string_equal(config->optimizer_place, "config (text):2:19");
    muster_config_free(config);
}

static void expect_fault(const char *type, const char *params, const char *message)
{
    char members[256];
    snprintf(members, sizeof members, "optimizer: {type: '%s', params: {%s}}", type, params);
    expect_refused(members, message);
}

TEST(every_keyword_gets_deepspeeds_default)
{
    expect_optimizer("AdamW", "", "AdamW", true,
                     "{'lr': 0.001, 'betas': [0.9, 0.999], 'eps': 1e-08, 'weight_decay': 0.0, "
                     "'bias_correction': true, 'maximize': false}");
    expect_optimizer("adagrad", "", "Adagrad", true,
                     "{'lr': 0.01, 'lr_decay': 0.0, 'weight_decay': 0.0, "
                     "'initial_accumulator_value': 0.0, 'eps': 1e-10, 'maximize': false}");
    expect_optimizer(
        "Lion", "", "Lion", true,
        "{'lr': 0.001, 'betas': [0.9, 0.999], 'weight_decay': 0.0, 'maximize': false}");
    expect_optimizer(
        "LAMB", "max_coeff: 0.3", "Lamb", true,
        "{'lr': 0.001, 'betas': [0.9, 0.999], 'eps': 1e-08, 'weight_decay': 0.0, "
        "'bias_correction': true, 'min_trust': 0.01, 'max_trust': 0.3, 'maximize': false}");
    expect_optimizer("sgd", "foreach: true", "SGD", true,
                     "{'lr': 0.001, 'momentum': 0.0, 'dampening': 0.0, 'weight_decay': 0.0, "
                     "'nesterov': false, 'maximize': false}");
}

TEST(adam_is_decoupled_unless_told_otherwise)
{
    expect_optimizer("Adam", "betas: [0, '0.5']", "AdamW", true, "'betas': [0.0, 0.5]");
    expect_optimizer("Adam", "adam_w_mode: 'false'", "Adam", true, "'weight_decay': 0.0,");
    expect_optimizer("AdamW", "adam_w_mode: false", "AdamW", true, "'weight_decay': 0.0,");
    expect_optimizer("Adam", "torch_adam: true", "AdamW", true, "'weight_decay': 0.01,");
    expect_optimizer("Adam", "torch_adam: true, adam_w_mode: false", "Adam", true,
                     "'weight_decay': 0.0,");
    expect_warning("optimizer: {type: 'AdamW', params: {torch_adam: true, weight_decay: 'auto'}}",
                   "using 0.01\n");
}

TEST(the_rest_goes_to_torch)
{
    expect_optimizer("Adam", "amsgrad: true", "AdamW", false,
                     "'weight_decay': 0.0, 'maximize': false, 'amsgrad': true}");
    expect_optimizer("rmsprop", "lr: 1, centered: 'false', _comment: 'x', alpha: 'auto'", "RMSprop",
                     false, "{'lr': 1.0, 'centered': false}");
    expect_optimizer("Shampoo", "blocks: [2, '3']", "Shampoo", false, "{'blocks': [2, 3]}");
    expect_warning("optimizer: {params: {lr: 1}}", "optimizer has no type");
}

TEST(wrong_types_are_named)
{
    expect_fault("AdmaW", "", "optimizer.type is \"AdmaW\"; did you mean AdamW?");
    expect_fault("RMSporp", "", "did you mean RMSprop?");
    expect_fault("OneBitAdam", "", "which muster does not support; use Adam, AdamW, Adagrad,");
    expect_fault("muon", "", "which muster does not support");
    expect_fault("MuAdamW", "", "which muster does not support");
    expect_fault("__class__", "", "or a class of torch's");
}

TEST(wrong_params_are_named)
{
    expect_fault("Adam", "lr: -1", "optimizer.params.lr is -1; use a number, 0 or more");
    expect_fault("Adam", "betas: [0.9, 1]",
                 ":2:49: optimizer.params.betas[1] is 1; use a number from 0 to below 1");
    expect_fault("Adam", "betas: [0.9]", "is a list of 1; use a list of two");
    expect_fault("Adam", "max_grad_norm: 1", "use gradient_clipping");
    expect_fault("Adam", "fp32_optimizer_states: false", "does not support");
    expect_fault("Adam", "amsgrad: true, bias_correction: false", "always corrects");
    expect_fault("SGD", "nesterov: true", "needs a momentum above 0");
    expect_fault("Lamb", "min_coeff: 11", "min_coeff is 11; use at most max_coeff, which is 10");
    expect_fault("Lamb", "min_coeff: 1, min_trust: 1", "another name for");
    expect_fault("NAdam", "lr: Infinity", "lr is inf");
    expect_fault("Rprop", "etas: [NaN, 2]", "optimizer.params.etas holds nan");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_keyword_gets_deepspeeds_default),
        cmocka_unit_test(adam_is_decoupled_unless_told_otherwise),
        cmocka_unit_test(the_rest_goes_to_torch),
        cmocka_unit_test(wrong_types_are_named),
        cmocka_unit_test(wrong_params_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
