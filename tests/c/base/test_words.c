#include "check.h"

#include <stdio.h>
#include <unistd.h>

#include "base/array.h"
#include "base/utf8.h"
#include "base/words.h"

/* Awkward words, every single byte, and random runs of what shells look at. */
static word_list awkward_words(void)
{
    static const char *const PIECES[] = {"'", "\"", "\\", "$", " ", "\n", "\t",   "\001", "\177",
                                         "a", "7",  "!",  "~", "*", "#",  "\xff", "é",    "="};
    word_list words = {0};
    words_add_all(&words, (char *[]){"", "$HOME", "$(echo x)", "`echo x`", "{a,b}", "a=~", "-n",
                                     "\xc2\x9b", "\\x41\n", NULL});
    for (int byte = 1; byte < 256; byte++)
        words_format(&words, "%c", byte);
    uint64_t seed = 1;
    for (int i = 0; i < 500; i++) {
        text word = {0};
        for (int64_t n = random_below(&seed, 8); n > 0; n--)
            text_add(&word, PIECES[random_below(&seed, ARRAY_LENGTH(PIECES))]);
        words_add(&words, text_view(&word));
        text_clear(&word);
    }
    return words;
}

static void expect_read_back(const char *shell, void (*quote)(text *, const char *))
{
    word_list words = awkward_words();
    text script = {0};
    text_add(&script, "printf '%s\\0'");
    for (int i = 0; i < words.count; i++) {
        text_add(&script, " ");
        quote(&script, words.items[i]);
    }
    setenv("SCRIPT", text_view(&script), 1);
    char command[64], *word = NULL;
    snprintf(command, sizeof command, "%s -c \"$SCRIPT\"", shell);
    FILE *printed = popen(command, "r");
    require(printed, "no shell\n");
    int n_words = 0;
    for (size_t capacity = 0; getdelim(&word, &capacity, '\0', printed) > 0; n_words++) {
        require(n_words < words.count, "%s found more words\n", shell);
        assert_string_equal(word, words.items[n_words]);
    }
    assert_int_equal(pclose(printed), 0);
    assert_int_equal(n_words, words.count);
    free(word);
    text_clear(&script);
    words_clear(&words);
}

TEST(shells_read_quoted_words_back)
{
    expect_read_back("sh", words_quote);
    expect_read_back("LC_ALL=C.UTF-8 bash", words_quote);
}

TEST(bash_reads_shown_words_back)
{
    expect_read_back("LC_ALL=C bash", words_show);
    expect_read_back("LC_ALL=C.UTF-8 bash", words_show);
}

TEST(shown_words_are_safe_on_a_terminal)
{
    word_list words = awkward_words();
    text shown = {0};
    for (int i = 0; i < words.count; i++)
        words_show(&shown, words.items[i]);
    assert_true(utf8_is_valid(shown.bytes, shown.n_bytes));
    assert_null(strstr(text_view(&shown), "\xc2\x9b"));
    for (size_t i = 0; i < shown.n_bytes; i++)
        assert_true((unsigned char)shown.bytes[i] >= ' ' && shown.bytes[i] != '\177');
    text_clear(&shown);
    words_clear(&words);
}

TEST(only_words_that_need_it_are_quoted)
{
    const char *cases[][2] = {
        {"--lr=1e-4", "--lr=1e-4"}, {"a b", "'a b'"}, {"=ls", "'=ls'"}, {"a\n", "$'a\\x0a'"}};
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        text shown = {0};
        words_show(&shown, cases[i][0]);
        assert_string_equal(text_view(&shown), cases[i][1]);
        text_clear(&shown);
    }
}

TEST(variables_behave_as_the_environment_does)
{
    word_list variables = {0};
    uint64_t seed = 1;
    for (int i = 0; i < 3000; i++) {
        char name[16], value[16];
        snprintf(name, sizeof name, "WORDS_%d", (int)random_below(&seed, 40));
        snprintf(value, sizeof value, "=%d", i);
        const char *expected = getenv(name), *got = words_get(&variables, name);
        assert_string_equal(got ? got : "unset", expected ? expected : "unset");
        if (random_below(&seed, 2)) {
            setenv(name, value, 1);
            words_set(&variables, name, value);
        } else {
            unsetenv(name);
            words_unset(&variables, name);
        }
        assert_true(!variables.items || !variables.items[variables.count]);
    }
    words_clear(&variables);
}

TEST(setting_a_variable_drops_all_its_earlier_values)
{
    word_list variables = {0}, changes = {0};
    words_add_all(&variables, (char *[]){"A=1", "AB=2", "A=3", "N=x", NULL});
    words_add_all(&changes, (char *[]){"A=x=y", "C=", NULL});
    words_set_all(&variables, &changes);
    words_set(&variables, "AB", words_get(&variables, "AB"));
    words_set_number(&variables, "N", -5);
    const char *expected[] = {"A=x=y", "C=", "AB=2", "N=-5"};
    assert_int_equal(variables.count, ARRAY_LENGTH(expected));
    for (size_t i = 0; i < ARRAY_LENGTH(expected); i++)
        assert_string_equal(variables.items[i], expected[i]);
    words_clear(&variables);
    words_clear(&changes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shells_read_quoted_words_back),
        cmocka_unit_test(bash_reads_shown_words_back),
        cmocka_unit_test(shown_words_are_safe_on_a_terminal),
        cmocka_unit_test(only_words_that_need_it_are_quoted),
        cmocka_unit_test(variables_behave_as_the_environment_does),
        cmocka_unit_test(setting_a_variable_drops_all_its_earlier_values),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
