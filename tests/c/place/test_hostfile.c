/* Hostfiles and the filters on them. */
#include "estimate/machine.h"

#include <unistd.h>

#include "place/hostfile.h"
#include "place/hostlist.h"

#define THREE "c slots=2\na slots=4\nb slots=1\n"

typedef int filter_function(hostfile *h, const char *filter, muster_error *err);

static muster_error err;

/* Hosts as a filter names them, with "*" after one that was narrowed. */
static void show(const hostfile *h, text *out)
{
    for (int i = 0; i < h->count; i++) {
        const listed_host *one = &h->hosts[i];
        text_format(out, "%s%s", i ? " " : "", one->name);
        for (int64_t j = 0; j < one->slots.count; j++)
            text_format(out, "%c%d", j ? ',' : ':', (int)one->slots.items[j]);
        text_add(out, one->is_narrowed ? "*" : "");
    }
}

/* `expected` is what show() gives, or "!" and a part of the error. */
static void expect_read(const char *path, filter_function *apply, const char *filter,
                        const char *expected)
{
    hostfile h = {0};
    text shown = {0};
    if (hostfile_read(path, &h, &err) < 0 || (apply && apply(&h, filter, &err) < 0)) {
        require(expected[0] == '!', "%s\n", err.message);
        assert_contains(err.message, expected + 1);
    } else {
        show(&h, &shown);
        assert_string_equal(text_view(&shown), expected);
    }
    hostfile_clear(&h);
    text_clear(&shown);
}

static void expect_filtered(const char *contents, filter_function *apply, const char *filter,
                            const char *expected)
{
    put("hosts", "%s", contents);
    expect_read(path_of("%s/hosts", root), apply, filter, expected);
}

static void expect(const char *contents, const char *expected)
{
    expect_filtered(contents, NULL, NULL, expected);
}

TEST(files_are_read_as_people_save_them)
{
    expect(THREE, "c:0,1 a:0,1,2,3 b:0");
    expect("\xEF\xBB\xBF# rack 1\r\n\r\n  a\tslots=2 # spare\r\nb SLOTS = 1", "a:0,1 b:0");
    expect("a\xC2\xA0slots=1\rb#new\r", "a:0 b");
    expect("a slots=2 max_slots=8\n", "a:0,1");
    expect("me@a.example slots=1\n10.0.0.2\nfe80::1%eth0\n",
           "me@a.example:0 10.0.0.2 fe80::1%eth0");
    put("wide", "\xFF\xFEn%c\n%c", 0, 0);
    expect_read(path_of("%s/wide", root), NULL, NULL, "n");
}

TEST(a_pipe_is_read)
{
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    assert_int_equal(write(ends[1], "a slots=1\n", 10), 10);
    close(ends[1]);
    expect_read(path_of("/proc/self/fd/%d", ends[0]), NULL, NULL, "a:0");
    close(ends[0]);
}

TEST(a_bad_line_is_named)
{
    expect("a slots=1\n\nb slots=0\n", "!hosts:3: 'slots=0' needs a whole number from 1 to 1024");
    expect("a slots=1025", "!needs a whole number");
    expect("a slots=4.5", "!needs a whole number");
    expect("a slots=", "!needs a whole number");
    expect("a slot=4", "!'slot=4' follows the host's name");
    expect("a b slots=4", "!'b slots=4' follows the host's name");
    expect("a slots=4 b slots=4", "!gives slots twice");
    expect("a:4", "!a count is written HOST slots=N");
    expect("-v slots=1", "!cannot begin with a hyphen");
    expect("me@-v", "!cannot begin with a hyphen");
    expect("a;b", "!a name has only letters");
    expect("a\x1B[0m", "!'a\\x1b[0m' is no host");
    expect("a\nb\nme@B\na\n", "!hosts:3: 'me@B' is on line 2 already");
}

TEST(a_bad_file_is_named)
{
    expect("# none\n", "!hosts: names no host");
    expect_read(root, NULL, NULL, "!cannot be read: Is a directory");
    expect_read(path_of("%s/none", root), NULL, NULL, "!none: cannot be opened");
    put("binary", "abc\nde%cf\n", 0);
    expect_read(path_of("%s/binary", root), NULL, NULL, "!binary:2: holds a NUL byte");
}

TEST(a_filter_keeps_the_files_order)
{
    expect_filtered(THREE, hostfile_include, "a:2,0@c", "c:0,1 a:0,2*");
    expect_filtered(THREE, hostfile_include, " A : 3 @a:1, 1@b:0", "a:1,3* b:0");
    expect_filtered(THREE, hostfile_exclude, "a:1@b", "c:0,1 a:0,2,3*");
    expect_filtered(THREE, hostfile_exclude, "c:1,0", "a:0,1,2,3 b:0");
    expect_filtered("me@a\nb\n", hostfile_include, "a:5", "me@a:5*");
    expect_filtered("::1 slots=2\n::2 slots=2\n", hostfile_include, "::1:1@::2", "::1:1* ::2:0,1");
}

TEST(a_bad_filter_is_named)
{
    expect_filtered("worker-1\n", hostfile_include, "wroker-1", "!did you mean 'worker-1'?");
    expect_filtered(THREE, hostfile_exclude, "node7", "!--exclude: 'node7' is not in the hostfile");
    expect_filtered(THREE, hostfile_include, "a:4", "!no slot 4; its slots run from 0 to 3");
    expect_filtered(THREE, hostfile_include, "a:0-1", "!'0-1' is not a slot's number");
    expect_filtered(THREE, hostfile_include, "a:", "!is not a slot's number");
    expect_filtered(THREE, hostfile_include, "a@", "!a host's name is missing");
    expect_filtered(THREE, hostfile_exclude, "a@b:0@c", "!leaves no host");
    expect_filtered("a\n", hostfile_exclude, "a:0", "!has no slots=N");
    expect_filtered("me@a\n", hostfile_include, "me@a", "!'me' is a user");
}

TEST(the_largest_file_is_read_and_filtered)
{
    text lines = {0};
    text filter = {0};
    for (int i = 0; i < HOSTLIST_MAX; i++) {
        text_format(&lines, "n%d slots=2\n", i);
        text_format(&filter, "%sn%d%s", i ? "@" : "", i, i == 40000 ? ":0" : "");
    }
    expect_filtered(text_view(&lines), hostfile_exclude, text_view(&filter), "n40000:1*");
    text_add(&lines, "extra\n");
    expect(text_view(&lines), "!hosts:65537: a hostfile may have 65536 hosts");
    text_clear(&lines);
    text_clear(&filter);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_A_NEW_ROOT(files_are_read_as_people_save_them),
        ON_A_NEW_ROOT(a_pipe_is_read),
        ON_A_NEW_ROOT(a_bad_line_is_named),
        ON_A_NEW_ROOT(a_bad_file_is_named),
        ON_A_NEW_ROOT(a_filter_keeps_the_files_order),
        ON_A_NEW_ROOT(a_bad_filter_is_named),
        ON_A_NEW_ROOT(the_largest_file_is_read_and_filtered),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
