/* The keys of stage 3 and of the disk, and drafts. */
#include "load.h"

#include <stdio.h>

TEST(stage_3_has_defaults_that_auto_stands_for)
{
    muster_config *config =
        load("zero_optimization: {stage: 3, stage3_prefetch_bucket_size: 'auto', "
             "stage3_param_persistence_threshold: 'auto', leaf_module: {names: null}}");
    assert_int_equal(config->stage, 3);
    assert_int_equal(config->persistence_elems, 100000);
    assert_true(config->max_resident_elems >= INT64_C(1000000000000000));
    assert_int_equal(config->max_prefetch_elems, 50000000);
    assert_int_equal(config->max_live_elems, 1000000000);
    assert_false(config->offloads_params || config->gathers_on_save || config->disk_folder);
    assert_string_equal(config->leaf_names, "[]");
    assert_string_equal(config->warnings, "");
    muster_config_free(config);
}

TEST(stage_3_values_reach_their_fields)
{
    muster_config *config =
        load("zero_optimization: {stage: 3, prefetch_bucket_size: 0, max_live_parameters: 1e30, "
             "stage3_param_persistence_threshold: 7.5, model_persistence_threshold: 90, "
             "stage3_gather_fp16_weights_on_model_save: true, cpu_offload_param: true, "
             "leaf_module: {classes: 'Moe', name_suffixes: ['a.b', 'c']}}");
    assert_int_equal(config->max_prefetch_elems, 0);
    assert_int_equal(config->max_live_elems, INT64_C(1000000000000000));
    assert_int_equal(config->persistence_elems, 7);
    assert_int_equal(config->max_resident_elems, 90);
    assert_true(config->gathers_on_save && config->offloads_params);
    assert_string_equal(config->leaf_classes, "[\"Moe\"]");
    assert_string_equal(config->leaf_suffixes, "[\"a.b\", \"c\"]");
    muster_config_free(config);
}

TEST(keys_are_held_to_more_where_they_take_effect)
{
    static const char *const FAULTS[][2] = {
        {"leaf_module: {names: ['a', 3]}", "names is a list of 2; use a list of names"},
        {"leaf_module: {classes: {}}", "classes is an object; use a list of names"},
        {"max_live_parameters: 1, stage3_max_live_parameters: 2", "keep one of them"},
    };
    for (size_t i = 0; i < sizeof FAULTS / sizeof *FAULTS; i++) {
        char members[128];
        snprintf(members, sizeof members, "zero_optimization: {stage: 3, %s}", FAULTS[i][0]);
        expect_refused(members, FAULTS[i][1]);
        snprintf(members, sizeof members, "zero_optimization: {stage: 2, %s}", FAULTS[i][0]);
        expect_silence(members);
    }
    expect_warning("checkpoint: {use_node_local_storage: true}", "one folder that all ranks share");
}

TEST(the_disk_needs_a_folder_which_ranks_do_not_compare)
{
    muster_config *config =
        load("zero_optimization: {offload_optimizer: {device: 'nvme', nvme_path: '/scratch/a'}}");
    assert_true(config->offloads_optimizer);
    assert_string_equal(config->disk_folder, "/scratch/a");
    char *described = NULL;
    require(muster_config_describe(config, &described, NULL) == 0, "no memory\n");
    assert_contains(described, "offload_optimizer.device\tnvme\n");
    assert_null(strstr(described, "scratch"));
    muster_string_free(described);
    muster_config_free(config);

    expect_refused("zero_optimization: {offload_optimizer: {device: 'nvme'}}", "no nvme_path");
    expect_refused("zero_optimization: {offload_optimizer: {device: 'nvme', nvme_path: 'none'}}",
                   "nvme_path is \"none\"; the device \"nvme\" needs a folder");
    expect_refused("zero_optimization: {offload_optimizer: {device: 'nvme', nvme_path: 3}}",
                   "needs a folder");
    expect_silence("zero_optimization: {offload_optimizer: {device: 'cpu', nvme_path: false}}");
}

static muster_config *load_draft(const char *input)
{
    muster_config *config = NULL;
    muster_error err;
    require(muster_config_load_draft(CONFIG_FROM_ARGUMENT, input, 3, &config, &err) == 0, "%s\n",
            err.message);
    return config;
}

TEST(a_draft_may_leave_the_loop_open)
{
    muster_config *config = load_draft(
        "{train_batch_size: 'auto', gradient_clipping: 'auto', optimizer: {type: 'Lion', "
        "params: {lr: 'auto'}}, scheduler: {type: 'WarmupDecayLR', params: "
        "{total_num_steps: 'auto'}}}");
    assert_int_equal(config->total_batch, 3);
    assert_string_equal(config->optimizer_class, "Lion");
    assert_string_equal(config->warnings, "");
    muster_config_free(config);

    config = load_draft("{train_batch_size: 8, optimizer: {type: 'auto'}}");
    assert_null(config->optimizer_class);
    assert_contains(config->warnings, "not a multiple of ranks (3)");
    muster_config_free(config);

    muster_error err;
    assert_int_equal(muster_config_load_draft(CONFIG_FROM_ARGUMENT,
                                              "{zero_optimization: {stage: 4}}", 3, &config, &err),
                     -1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(stage_3_has_defaults_that_auto_stands_for),
        cmocka_unit_test(stage_3_values_reach_their_fields),
        cmocka_unit_test(keys_are_held_to_more_where_they_take_effect),
        cmocka_unit_test(the_disk_needs_a_folder_which_ranks_do_not_compare),
        cmocka_unit_test(a_draft_may_leave_the_loop_open),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
