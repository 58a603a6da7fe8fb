#include "check.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"

static void expect_refused(const char *path, size_t max_bytes, const char *cause)
{
    text bytes = {0};
    muster_error err;
    assert_int_equal(file_read(path, max_bytes, &bytes, &err), -1);
    assert_contains(err.message, cause);
    text_clear(&bytes);
}

TEST(a_file_is_read_whole_up_to_the_limit)
{
    static char content[40000] = "start\0end";
    char path[] = "/tmp/muster-test-XXXXXX";
    int fd = mkstemp(path);
    assert_int_equal(write(fd, content, sizeof content), sizeof content);
    close(fd);
    text bytes = {0};
    assert_int_equal(file_read(path, sizeof content, &bytes, NULL), 0);
    assert_int_equal(bytes.n_bytes, sizeof content);
    assert_memory_equal(bytes.bytes, content, sizeof content);
    text_clear(&bytes);
    expect_refused(path, sizeof content - 1, "larger than the limit of 39999 bytes");
    unlink(path);
    expect_refused(path, 1, "cannot be opened");
}

TEST(what_is_no_file_is_refused_unread)
{
    char folder[] = "/tmp/muster-test-XXXXXX";
    char pipe[64];
    assert_non_null(mkdtemp(folder));
    snprintf(pipe, sizeof pipe, "%s/pipe", folder);
    assert_int_equal(mkfifo(pipe, 0600), 0);
    expect_refused(pipe, 100, "is a pipe");
    expect_refused(folder, 100, "is a directory");
    expect_refused("/dev/zero", 100, "is a device");
    unlink(pipe);
    rmdir(folder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_file_is_read_whole_up_to_the_limit),
        cmocka_unit_test(what_is_no_file_is_refused_unread),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
