/* The shim's entries in PYTHONPATH and PATH. */
#include "check.h"

#include "base/program.h"
#include "shim/shim.h"

#define HERE "/home/a/muster-shim-1-aa"
#define OTHER "/tmp/muster-shim-1-bb"

static void expect(char *const *given, const char *python_path, const char *path)
{
    word_list environment = {0}, changes = {0};
    words_add_all(&environment, given);
    shim_turn_on(HERE, &environment, &changes);
    assert_string_equal(words_get(&changes, "PYTHONPATH"), python_path);
    assert_string_equal(words_get(&changes, "PATH"), path);
    words_clear(&environment);
    words_clear(&changes);
}

/* An empty entry stands for the working directory, so none may come or go. */
TEST(the_folder_goes_first_and_other_entries_stay)
{
    expect(NULL, HERE, HERE "/bin:" PROGRAM_DEFAULT_PATH);
    expect((char *const[]){"PYTHONPATH=", "PATH=/bin:", NULL}, HERE, HERE "/bin:/bin:");
    expect((char *const[]){"PYTHONPATH=:a", "PATH=b::c", NULL}, HERE "::a", HERE "/bin:b::c");
}

TEST(another_hosts_folder_makes_way)
{
    expect((char *const[]){"PYTHONPATH=a:" OTHER ":" HERE, "PATH=" OTHER "/bin:b", NULL}, HERE ":a",
           HERE "/bin:b");
}

TEST(either_variable_tells_that_it_is_on)
{
    assert_true(shim_is_on("a:" OTHER, NULL));
    assert_true(shim_is_on(NULL, OTHER "/bin:/bin"));
    assert_false(shim_is_on(NULL, NULL));
    assert_false(shim_is_on(OTHER "/src", OTHER "/venv/bin:/bin"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_folder_goes_first_and_other_entries_stay),
        cmocka_unit_test(another_hosts_folder_makes_way),
        cmocka_unit_test(either_variable_tells_that_it_is_on),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
