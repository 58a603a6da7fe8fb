#include "check.h"

#include "base/hjson.h"

static hjson_value parse(const char *source)
{
    text bytes = {0};
    text_add(&bytes, source);
    hjson_value tree;
    hjson_position at;
    muster_error err;
    require(hjson_parse(&bytes, &tree, &at, &err) == 0, "%.99s: %s\n", source, err.message);
    text_clear(&bytes);
    return tree;
}

static void expect_json(const char *source, const char *wanted)
{
    hjson_value tree = parse(source);
    text json = {0};
    hjson_write(&json, NULL, &tree);
    assert_string_equal(text_view(&json), wanted);
    text_clear(&json);
    hjson_clear(&tree);
}

static void expect_fault(const char *source, int line, int column, const char *cause)
{
    text bytes = {0};
    text_add(&bytes, source);
    hjson_value tree;
    hjson_position at;
    muster_error err;
    require(hjson_parse(&bytes, &tree, &at, &err) == -1, "accepted: %s\n", source);
    assert_contains(err.message, cause);
    require(at.line == line && at.column == column, "%d:%d: %s\n", at.line, at.column, err.message);
    text_clear(&bytes);
}

TEST(comments_commas_and_braces_are_optional)
{
    static const char WANTED[] = "{\"a\": 1, \"b\": [true, null]}";
    expect_json(WANTED, WANTED);
    expect_json("# x\n{a /* y */ : 1, // z\n 'b': [true, null,],} # end", WANTED);
    expect_json("a: 1 # one\nb: [\n true\n null/**/\n]", WANTED);
    expect_json("{\xc2\xa0"
                "a:\xc2\xa0"
                "1\xe2\x80\x8b,\tb:[True,None]}",
                WANTED);
    expect_json(" // nothing\n", "{}");
}

TEST(strings_come_in_four_forms)
{
    expect_json("[\"\\u00e9\\ud83d\\ude80\\/\\\\ # '\"]",
                "[\"\xc3\xa9\xf0\x9f\x9a\x80/\\\\ # '\"]");
    expect_json("['it\\'s \"', '', \"\\ud83d\"]", "[\"it's \\\"\", \"\", \"\xef\xbf\xbd\"]");
    expect_json("a: x, y # z \nb: 3 apples\nc: truer",
                "{\"a\": \"x, y # z\", \"b\": \"3 apples\", \"c\": \"truer\"}");
    expect_json("a:\n  '''\n  x\n   'y'\n  '''\nb: '''z'''",
                "{\"a\": \"x\\u000a 'y'\", \"b\": \"z\"}");
}

TEST(a_character_is_never_split)
{
    /* The second byte of this letter is the code of the non-breaking space. */
    expect_json("voil\xc3\xa0: voil\xc3\xa0", "{\"voil\xc3\xa0\": \"voil\xc3\xa0\"}");
}

TEST(numbers_keep_their_value_and_their_type)
{
    expect_json("[5e8, 5.0, 1E-3, -0.0, 9223372036854775807, 9223372036854775808]",
                "[500000000, 5.0, 0.001, -0.0, 9223372036854775807, 9.223372036854776e+18]");
    expect_json("[+1, .5, 5., 1_000, 007]", "[1, 0.5, 5.0, 1000, 7]");
    expect_json("[Infinity, -inf, 1e999, NaN]", "[1e999, -1e999, 1e999, null]");
    expect_json("[\n0x10\n1e\n_1\n1.2.3\n-\n]", "[\"0x10\", \"1e\", \"_1\", \"1.2.3\", \"-\"]");
}

TEST(positions_count_lines_and_characters)
{
    hjson_value tree = parse("/* \n */ {\"\xc3\xa9\": 1, \"b\":\n\t[2]}");
    const hjson_value *b = hjson_find(&tree, "b");
    require(b && b->n_items == 1, "no b\n");
    assert_true(b->key_at.line == 2 && b->key_at.column == 14);
    assert_true(b->at.line == 3 && b->at.column == 2 && b->items[0].at.column == 3);
    assert_null(hjson_find(&tree, "c"));
    assert_null(hjson_find(b, "b"));
    hjson_clear(&tree);
}

TEST(faults_name_their_place_and_cause)
{
    expect_fault("{a: 1,\n b: 2,\n 'a': 3}", 3, 2, "\"a\" is already given at line 1, column 2");
    expect_fault("{a: {b: 1}", 1, 1, "a '}' is missing");
    expect_fault("{a: [1}", 1, 7, "found '}', but expected a value");
    expect_fault("{a: 1}, b: 2}", 1, 7, "closed at line 1, column 6");
    expect_fault("{a: 1,, b: 2}", 1, 7, "found ',', but expected a key");
    expect_fault("{\"a\" = 1}", 1, 2, "no ':' follows");
    expect_fault("{lr: 0,001\n}", 1, 8, "without commas");
    expect_fault("a:", 1, 3, "the end of the text");
    expect_fault("{a: \"x\n}", 1, 5, "does not end on its line");
    expect_fault("a: '''x", 1, 4, "never ends");
    expect_fault("a: 1 /* x", 1, 6, "never ends");
    expect_fault("a: 'C:\\Users'", 1, 7, "write \\\\");
    expect_fault("a: '\\u0000'", 1, 5, "\\u0000");
    expect_fault("```json\n{}\n```", 1, 1, "Markdown");
    expect_fault("{a: {type: Adam}, b: 1}", 1, 5, "line 1, column 12 has no quotes");
}

TEST(curly_quotes_are_named)
{
    expect_fault("{\xe2\x80\x9cx\xe2\x80\x9d: 1}", 1, 2, "curly quote");
    expect_fault("{x: \xe2\x80\x98y\xe2\x80\x99\n}", 1, 5, "curly quote");
    expect_fault("{x: \"y\xe2\x80\x9d\n}", 1, 5, "curly quote");
}

TEST(nesting_stops_at_the_limit)
{
    char source[2 * HJSON_MAX_DEPTH + 1] = {0};
    memset(source, '[', HJSON_MAX_DEPTH);
    memset(source + HJSON_MAX_DEPTH, ']', HJSON_MAX_DEPTH);
    expect_json(source, source);
    source[HJSON_MAX_DEPTH] = '[';
    expect_fault(source, 1, HJSON_MAX_DEPTH + 1, "limit of 64 levels");
}

TEST(a_repeat_is_found_among_many_keys)
{
    text source = {0};
    for (int i = 0; i < 50000; i++)
        text_format(&source, "k%d: 0\n", i);
    text_add(&source, "k777: 0\n");
    expect_fault(text_view(&source), 50001, 1, "already given at line 778");
    text_clear(&source);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(comments_commas_and_braces_are_optional),
        cmocka_unit_test(strings_come_in_four_forms),
        cmocka_unit_test(a_character_is_never_split),
        cmocka_unit_test(numbers_keep_their_value_and_their_type),
        cmocka_unit_test(positions_count_lines_and_characters),
        cmocka_unit_test(faults_name_their_place_and_cause),
        cmocka_unit_test(curly_quotes_are_named),
        cmocka_unit_test(nesting_stops_at_the_limit),
        cmocka_unit_test(a_repeat_is_found_among_many_keys),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
