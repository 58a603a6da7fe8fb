/* .deepspeed_env. */
#include "estimate/machine.h"

#include <unistd.h>

#include "place/hostfile.h"

static muster_error err;

static void enter(void)
{
    put("home/.deepspeed_env", "\n");
    setenv("HOME", path_of("%s/home", root), 1);
    unsetenv("DS_ENV_FILE");
    unsetenv("A");
    assert_int_equal(chdir(root), 0);
}

/* `expected` is the value of A, or "!" and a part of the error. */
static void expect(const char *contents, const char *expected)
{
    put(".deepspeed_env", "%s", contents);
    word_list variables = {0};
    if (hostfile_read_variables(&variables, &err) < 0) {
        require(expected[0] == '!', "%s\n", err.message);
        assert_contains(err.message, expected + 1);
        assert_null(strstr(err.message, "secret"));
    } else {
        require(words_get(&variables, "A"), "%s sets no A\n", contents);
        assert_string_equal(words_get(&variables, "A"), expected);
    }
    words_clear(&variables);
}

TEST(values_are_text)
{
    enter();
    expect("\xEF\xBB\xBF# network\r\n\r\n A = ^lo,docker0 \r\n", "^lo,docker0");
    expect("export A=a=b c#d # comment", "a=b c#d");
    expect("A=", "");
    expect("A={\"k\": 'v'} $HOME $(id) `id` \\n", "{\"k\": 'v'} $HOME $(id) `id` \\n");
    expect("A=\" a \\\"b\\\" # c\" # comment", " a \"b\" # c");
    expect("A='it'\\''s'", "it's");
}

TEST(paths_are_expanded)
{
    enter();
    setenv("BASE", "/opt", 1);
    unsetenv("NOT_SET");
    expect("A=$BASE/bin:${BASE}/lib", "/opt/bin:/opt/lib");
    expect("B=/b\nA=\"$B/c\"", "/b/c");
    expect("A=/x:$A", "/x:");
    setenv("A", "/old", 1);
    expect("A=/x:$A\nA=${A}:/y", "/x:/old:/y");
    expect("A=$NOT_SET/x:$/:${BASE/", "$NOT_SET/x:$/:${BASE/");
    expect("A='$BASE/x:$A'", "$BASE/x:$A");
    expect("A=\"\\$BASE/x\"", "$BASE/x");
    text doubling = {0};
    for (int i = 0; i < 64; i++)
        text_add(&doubling, "A=$A:$A\n");
    expect(text_view(&doubling), "!'A' grows beyond the limit");
    text_clear(&doubling);
}

TEST(a_bad_line_is_named_without_its_value)
{
    enter();
    expect("A=1\nsecret\n", "!.deepspeed_env:2: has no '='");
    expect("1A=secret", "!'1A' is not a variable's name");
    expect("A=\"secret\nB=1\"", "!'A' has a quote that is not closed");
    expect("A='secret' more", "!'A' has more text after its quoted value");
}

TEST(the_file_here_overrides_the_one_at_home)
{
    enter();
    put("home/.deepspeed_env", "A=home\n");
    expect("B=here", "home");
    expect("A=here", "here");
    put("home/other", "A=other\n");
    setenv("DS_ENV_FILE", "other", 1);
    expect("A=here", "other");
    setenv("DS_ENV_FILE", path_of("%s/home/other", root), 1);
    expect("A=here", "other");
    setenv("DS_ENV_FILE", "none", 1);
    expect("A=here", "!DS_ENV_FILE: 'none' does not exist here or in the home folder");
}

/* Accelerate appends its environment at every start. */
TEST(a_file_may_repeat_itself_but_not_set_without_end)
{
    enter();
    text repeats = {0}, others = {0};
    for (int i = 0; i < 3000; i++) {
        text_format(&repeats, "B=%0100d\nA=%d\n", i, i);
        text_format(&others, "A%d=\n", i);
    }
    expect(text_view(&repeats), "2999");
    expect(text_view(&others), "!the limit is 2048 variables");
    text_clear(&repeats);
    text_clear(&others);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_A_NEW_ROOT(values_are_text),
        ON_A_NEW_ROOT(paths_are_expanded),
        ON_A_NEW_ROOT(a_bad_line_is_named_without_its_value),
        ON_A_NEW_ROOT(the_file_here_overrides_the_one_at_home),
        ON_A_NEW_ROOT(a_file_may_repeat_itself_but_not_set_without_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
