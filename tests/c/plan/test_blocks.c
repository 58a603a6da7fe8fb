#include "check.h"

#include "base/array.h"
#include "base/text.h"
#include "plan/blocks.h"

typedef struct {
    const char *name;
    int64_t size;
} param;

static const muster_config STAGE_3 = {
    .stage = 3,
    .n_ranks = 2,
    .persistence_elems = 10,
    .max_resident_elems = 1000,
    .max_live_elems = 1000,
    .max_bucket_elems = 256,
};

static const param MODEL[] = {
    {"scale", 20},
    {"body.embed.weight", 100},
    {"body.h.0.norm.weight", 10},
    {"body.h.0.attention.weight", 100},
    {"body.h.0.mlp.weight", 300},
    {"body.h.1.gate", 50},
    {"body.h.1.attention.q.weight", 100},
    {"body.h.1.attention.k.weight", 100},
    {"body.h.1.experts.0.up.weight", 100},
    {"body.h.1.experts.0.down.weight", 100},
    {"body.h.1.experts.1.up.weight", 100},
    {"body.h.10.up.weight", 400},
    {"body.h.10.up.bias", 10},
    {"body.h.10.down.weight", 400},
    {"body.list.0", 30},
    {"body.list.1", 30},
};
enum {
    N_PARAMS = ARRAY_LENGTH(MODEL)
};

static void choose(const muster_config *config, bool offloads, const char *leaf, block_choice *out)
{
    const char *names[N_PARAMS];
    int64_t sizes[N_PARAMS];
    for (int i = 0; i < N_PARAMS; i++) {
        names[i] = MODEL[i].name;
        sizes[i] = MODEL[i].size;
    }
    storage_plan storage = {.offloads_weights = offloads};
    assert_int_equal(muster_blocks_choose(config, &storage, names, sizes, N_PARAMS, &leaf,
                                          leaf != NULL, out, NULL),
                     0);
}

/* Each block as its name, a star if it is whole, and its count of parameters. */
static void assert_blocks(const muster_config *config, bool offloads, const char *leaf,
                          const char *expected)
{
    block_choice choices[N_PARAMS];
    choose(config, offloads, leaf, choices);
    text found = {0};
    int64_t n_blocks = 0;
    for (int i = 0; i < N_PARAMS; i++) {
        if (choices[i].block != n_blocks)
            continue;
        int count = 0;
        for (int j = 0; j < N_PARAMS; j++)
            count += choices[j].block == n_blocks;
        text_format(&found, "%.*s%s:%d ", (int)choices[i].name_bytes, MODEL[i].name,
                    choices[i].is_whole ? "*" : "", count);
        n_blocks++;
    }
    assert_string_equal(text_view(&found), expected);
    text_clear(&found);
}

TEST(a_layer_is_a_block_unless_it_is_large_or_has_experts)
{
    assert_blocks(&STAGE_3, false, NULL,
                  ":1 body.embed*:1 body.h.0*:2 body.h.1:1 body.h.1.attention*:2 "
                  "body.h.1.experts.0*:2 body.h.1.experts.1*:1 body.h.10.up*:1 body.h.10.down*:1 "
                  "body.list*:2 ");
}

TEST(a_leaf_is_whole_whatever_it_holds)
{
    assert_blocks(&STAGE_3, false, "body.h.1",
                  ":1 body.embed*:1 body.h.0*:2 body.h.1*:6 body.h.10.up*:1 body.h.10.down*:1 "
                  "body.list*:2 ");
    assert_blocks(&STAGE_3, false, "", "*:14 ");
}

TEST(small_parameters_stay_whole_while_there_is_room)
{
    muster_config config = STAGE_3;
    config.max_resident_elems = 15;
    block_choice choices[N_PARAMS];
    choose(&config, false, NULL, choices);
    for (int i = 0; i < N_PARAMS; i++)
        assert_int_equal(choices[i].block == LAYOUT_RESIDENT, i == 2);
}

TEST(nothing_is_sharded_where_it_would_save_nothing)
{
    muster_config config = STAGE_3;
    config.n_ranks = 1;
    assert_blocks(&config, false, "", "");
    assert_blocks(&config, true, "", "*:14 ");
    config = STAGE_3;
    config.stage = 2;
    assert_blocks(&config, false, "", "");
}

TEST(each_block_gets_one_slab_and_residents_share)
{
    const int64_t sizes[] = {10, 10, 700, 700, 5, 64};
    const int64_t blocks[] = {LAYOUT_RESIDENT, LAYOUT_RESIDENT, 0, 0, 1, 2};
    muster_layout *layout = NULL;
    require(!muster_layout_create(&STAGE_3, 1, sizes, blocks, 6, &layout, NULL), "no layout\n");
    assert_int_equal(layout->n_slabs, 4);
    for (int64_t i = 0; i < 6; i++)
        assert_int_equal(layout->slabs[layout->params[i].slab].block, blocks[i]);
    assert_true(layout->slabs[1].buckets.count > 1);
    muster_layout_free(layout);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_layer_is_a_block_unless_it_is_large_or_has_experts),
        cmocka_unit_test(a_leaf_is_whole_whatever_it_holds),
        cmocka_unit_test(small_parameters_stay_whole_while_there_is_room),
        cmocka_unit_test(nothing_is_sharded_where_it_would_save_nothing),
        cmocka_unit_test(each_block_gets_one_slab_and_residents_share),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
