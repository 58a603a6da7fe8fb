#include "check.h"

#include "base/array.h"
#include "base/suggest.h"

static const char *nearest(const char *word)
{
    static const char *const WORDS[] = {"n", "lr", "run", "stage", "state", "nproc-per-node"};
    const char *found = suggest_nearest(word, WORDS, ARRAY_LENGTH(WORDS));
    return found ? found : "";
}

TEST(each_kind_of_slip_counts_once)
{
    assert_int_equal(suggest_count_slips("optimzer", "optimizer"), 1);
    assert_int_equal(suggest_count_slips("optimizzer", "optimizer"), 1);
    assert_int_equal(suggest_count_slips("optimiser", "optimizer"), 1);
    assert_int_equal(suggest_count_slips("optimzier", "optimizer"), 1);
    assert_int_equal(suggest_count_slips("potimiser", "optimizer"), 2);
    assert_int_equal(suggest_count_slips("weightDecay", "weight_decay"), 0);
}

TEST(the_nearest_word_wins)
{
    assert_string_equal(nearest("rnu"), "run");
    assert_string_equal(nearest("stat"), "state");
    assert_string_equal(nearest("stace"), "stage");
    assert_string_equal(nearest("nprocs_per_node"), "nproc-per-node");
}

TEST(a_far_word_gets_nothing)
{
    char long_word[4096] = {0};
    memset(long_word, 'n', sizeof long_word - 1);
    assert_string_equal(nearest(long_word), "");
    assert_string_equal(nearest(""), "");
    assert_string_equal(nearest("x"), "");
    assert_string_equal(nearest("seed"), "");
    assert_null(suggest_nearest("run", NULL, 0));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_kind_of_slip_counts_once),
        cmocka_unit_test(the_nearest_word_wins),
        cmocka_unit_test(a_far_word_gets_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
