#include "check.h"

#include <stdio.h>

#include "place/shell.h"

/* The words, each followed by |; NULL if /bin/sh refuses the line. */
static const char *split_by_sh(const char *line)
{
    static char words[256];
    setenv("LINE", line, 1);
    FILE *sh = popen("exec 2>&-; eval \"set -- $LINE\"; for w; do printf '%s|' \"$w\"; done", "r");
    require(sh, "cannot start sh\n");
    words[fread(words, 1, sizeof words - 1, sh)] = '\0';
    return pclose(sh) == 0 ? words : NULL;
}

static void assert_splits(const char *line, const char *expected)
{
    word_list words = {0};
    muster_error err;
    int status = shell_split(line, &words, &err);
    text joined = {0};
    for (int i = 0; i < words.count; i++)
        text_format(&joined, "%s|", words.items[i]);
    require(expected ? status == 0 && strcmp(text_view(&joined), expected) == 0 : status != 0,
            "<%s> gave <%s>\n", line, text_view(&joined));
    text_clear(&joined);
    words_clear(&words);
}

TEST(random_lines_split_as_in_sh)
{
    static const char *const PIECES[] = {"a", "-B", " ", "\t", "'", "\"", "\\x", "\\ ", "\\\""};
    uint64_t seed = 4;
    for (int i = 0; i < 200; i++) {
        text line = {0};
        for (int64_t n = random_below(&seed, 10); n > 0; n--)
            text_add(&line, PIECES[random_below(&seed, sizeof PIECES / sizeof *PIECES)]);
        assert_splits(text_view(&line), split_by_sh(text_view(&line)));
        text_clear(&line);
    }
}

TEST(nothing_is_expanded_and_lines_may_continue)
{
    assert_splits("$HOME ~ * #x `y` \"$z\"", "$HOME|~|*|#x|`y`|$z|");
    assert_splits("-B /a \\\n  -B /b\r\n--nv\n", "-B|/a|-B|/b|--nv|");
    assert_splits("a\\\nb 'c\nd' \\", "ab|c\nd|\\|");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_lines_split_as_in_sh),
        cmocka_unit_test(nothing_is_expanded_and_lines_may_continue),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
