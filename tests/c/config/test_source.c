#include "load.h"

#include <stdio.h>
#include <unistd.h>

#include "config/source.h"

static void write_file(char *path, const char *bytes, size_t n_bytes)
{
    int fd = mkstemp(path);
    assert_int_equal(write(fd, bytes, n_bytes), n_bytes);
    close(fd);
}

static void expect_file_refused(const char *bytes, size_t n_bytes, const char *after_path)
{
    char path[] = "/tmp/muster-test-XXXXXX";
    char message[256];
    write_file(path, bytes, n_bytes);
    snprintf(message, sizeof message, "%s%s", path, after_path);
    expect_whole_refused(path, 1, message);
    unlink(path);
}

TEST(a_fault_has_the_same_place_in_every_encoding)
{
    static const char TEXT[] = "{\r\n  // caf\xe9\r\n  \"zero_optimization\": {\"stage\": 4}}";
    static const char MESSAGE[] = ":3:34: zero_optimization.stage is 4; use 0, 1, 2 or 3";
    char wide[2 * sizeof TEXT] = "\xff\xfe";
    for (size_t i = 0; TEXT[i]; i++)
        wide[2 + 2 * i] = TEXT[i];
    expect_file_refused(TEXT, sizeof TEXT - 1, MESSAGE);
    expect_file_refused(wide, sizeof wide, MESSAGE);
}

TEST(a_dict_has_no_positions)
{
    muster_config *config = NULL;
    muster_error err;
    assert_int_equal(muster_config_load(CONFIG_FROM_DICT, "{\"zero_optimization\": {\"stage\": 4}}",
                                        1, &config, &err),
                     -1);
    assert_string_equal(err.message, "config: zero_optimization.stage is 4; use 0, 1, 2 or 3");
}

TEST(base64_and_text_are_read)
{
    static const char *const INPUTS[] = {
        "eyJ0cmFpbl9iYXRjaF9zaXplIjogMTJ9",
        "dHJhaW5fYmF0Y2hfc2l6ZTogMTI=", "dHJhaW5fYmF0Y2hfc2l6ZTogMTI", " {'train_batch_size': 12}"};
    for (size_t i = 0; i < sizeof INPUTS / sizeof *INPUTS; i++) {
        muster_config *config = load_whole(INPUTS[i], 1);
        assert_string_equal(config->document, "{\"train_batch_size\": 12}");
        muster_config_free(config);
    }
    expect_whole_refused("eyJ0cmFpbl9iYXRjaF9zaXplIjogMTI", 1, "config (base64):1:1: this bracket");
    expect_whole_refused("e30=", 1, "config (base64): is empty");
}

TEST(a_missing_file_is_not_taken_for_base64)
{
    expect_whole_refused("ds_config.json", 1, "ds_config.json: there is no such file (looked in /");
    expect_whole_refused("ds_config", 1, "ds_config: there is no such file");
    expect_whole_refused("/no/such/folder/configs/zero2-offload", 1, "there is no such file");
    expect_whole_refused("a\x1b[2J.json", 1, "a\\x1b[2J.json: there is no such file");
}

TEST(what_is_no_configuration_is_named)
{
    expect_whole_refused("", 1, "is an empty string");
    expect_whole_refused("/tmp", 1, "/tmp: is a directory");
    expect_whole_refused("/dev/zero", 1, "/dev/zero: is a device");
    expect_file_refused("", 0, ": is empty");
    expect_file_refused("[1]", 3, ":1:1: the configuration is a list");
    expect_file_refused("PK\3\4\0\0", 6, ":1:5: found a NUL byte");
    expect_refused("zero_optimization:\n  stage: 2", "YAML");
    expect_whole_refused("{train_batch_size: 8}", 0, "the number of ranks is 0");
}

TEST(size_stops_at_the_limit)
{
    static char bytes[SOURCE_MAX_BYTES + 2] = "{train_batch_size: 8}";
    memset(bytes + strlen(bytes), ' ', SOURCE_MAX_BYTES - strlen(bytes));
    muster_config_free(load_whole(bytes, 1));
    bytes[SOURCE_MAX_BYTES] = ' ';
    expect_whole_refused(bytes, 1, "larger than the limit of 1048576 bytes");
    expect_file_refused(bytes, SOURCE_MAX_BYTES + 1, ": is larger than the limit of 1048576 bytes");
}

TEST(warnings_and_unknown_keys_have_limits)
{
    text members = {0};
    for (int i = 0; i < 1000; i++)
        text_format(&members, "mine%d: 0\n", i);
    expect_warning(text_view(&members), "\nconfig (text): and 980 more warnings\n");
    text_add(&members, "one_more: 0");
    expect_refused(text_view(&members), ":1002:1: there are more than 1000 unknown keys");
    text_clear(&members);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_fault_has_the_same_place_in_every_encoding),
        cmocka_unit_test(a_dict_has_no_positions),
        cmocka_unit_test(base64_and_text_are_read),
        cmocka_unit_test(a_missing_file_is_not_taken_for_base64),
        cmocka_unit_test(what_is_no_configuration_is_named),
        cmocka_unit_test(size_stops_at_the_limit),
        cmocka_unit_test(warnings_and_unknown_keys_have_limits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
