#include "check.h"

#include <stdbool.h>

#include "engine/difference.h"

static void expect_difference(const char *first, const char *second, const char *message)
{
    muster_error err;
    assert_int_equal(muster_descriptions_compare(first, "A", second, "B", "do likewise", &err), -1);
    assert_contains(err.message, message);
    assert_contains(err.message, "; do likewise");
}

TEST(equal_descriptions_pass)
{
    assert_int_equal(muster_descriptions_compare("", "A", "", "B", "", NULL), 0);
    assert_int_equal(muster_descriptions_compare("a\t1\nb\t\n", "A", "a\t1\nb\t\n", "B", "", NULL),
                     0);
}

TEST(the_first_differing_fact_is_named)
{
    expect_difference("a\t1\nb\t2\nc\t3\n", "a\t1\nb\t5\nc\t6\n",
                      "differ: b is 2 on A but 5 on B;");
    expect_difference("a\t1\n", "a\t10\n", "a is 1 on A but 10 on B;");
    expect_difference("a\t1\t2\n", "a\t1\t3\n", "a is 1");
    expect_difference("a\t1\n\nb\t2", "a\t1\n\nb\t3", "b is 2 on A but 3 on B;");
}

TEST(a_subject_that_one_rank_lacks_is_named)
{
    const char *all = "a\t1\nb\t2\nc\t3\n";
    expect_difference(all, "a\t1\nc\t3\n", "b is 2 on A but absent on B;");
    expect_difference("a\t1\nc\t3\n", all, "b is 2 on B but absent on A;");
    expect_difference(all, "a\t1\nb\t2\n", "c is 3 on A but absent on B;");
    expect_difference("a\t1\nb\t2\n", all, "c is 3 on B but absent on A;");
    expect_difference("", all, "a is 1 on B but absent on A;");
    expect_difference("layer\t1\n", "layer2\t1\n", "layer is 1 on A but absent on B;");
}

TEST(another_order_is_a_difference)
{
    expect_difference("a\t1\nb\t2\nc\t3\n", "a\t1\nc\t3\nb\t2\n",
                      "the order is not the same: next comes b on A but c on B;");
}

TEST(control_characters_stay_text)
{
    muster_error err;
    assert_int_equal(muster_descriptions_compare("w\033[2J\t\a\n", "rank 0 on a\rb",
                                                 "w\033[2J\t\xff\n", "rank 1 on \n", "", &err),
                     -1);
    for (const char *c = err.message; *c; c++)
        assert_in_range(*c, ' ', '~');
    assert_contains(err.message, "[2J is \\x07 on rank 0 on a");
}

/* Whole lines over a small alphabet, so that subjects repeat and descriptions are often equal. */
static void random_description(uint64_t *seed, char *out)
{
    for (int64_t n = random_below(seed, 4); n > 0; n--) {
        *out++ = (char)('a' + random_below(seed, 2));
        *out++ = '\t';
        if (random_below(seed, 2))
            *out++ = '1';
        *out++ = '\n';
    }
    *out = '\0';
}

TEST(descriptions_pass_exactly_when_they_are_equal)
{
    uint64_t seed = 1;
    for (int i = 0; i < 5000; i++) {
        char first[16];
        char second[16];
        random_description(&seed, first);
        random_description(&seed, second);
        bool passes = muster_descriptions_compare(first, "A", second, "B", "", NULL) == 0;
        require(passes == (strcmp(first, second) == 0), "%s--\n%s", first, second);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(equal_descriptions_pass),
        cmocka_unit_test(the_first_differing_fact_is_named),
        cmocka_unit_test(a_subject_that_one_rank_lacks_is_named),
        cmocka_unit_test(another_order_is_a_difference),
        cmocka_unit_test(control_characters_stay_text),
        cmocka_unit_test(descriptions_pass_exactly_when_they_are_equal),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
