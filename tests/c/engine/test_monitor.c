/* tests/shim has TensorBoard itself read the event files. */
#include "check.h"

#include <glob.h>
#include <math.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "config/load.h"
#include "engine/monitor.h"
#include "estimate/machine.h"

static muster_monitor *try_to_open(const char *section, const char *job_name, muster_error *err)
{
    text members = {0};
    text_format(&members, "%s: {enabled: true, output_path: '%s', job_name: '%s'}", section, root,
                job_name);
    muster_config *config = load(text_view(&members));
    muster_monitor *monitor = NULL;
    muster_monitor_open(config, &monitor, err);
    muster_config_free(config);
    text_clear(&members);
    return monitor;
}

static size_t read_only_match(const char *pattern, char *out, size_t capacity)
{
    text path = {0};
    text_format(&path, "%s/%s", root, pattern);
    glob_t found;
    require(glob(text_view(&path), 0, NULL, &found) == 0 && found.gl_pathc == 1, "%s\n", pattern);
    FILE *file = fopen(found.gl_pathv[0], "rb");
    assert_non_null(file);
    size_t n_bytes = fread(out, 1, capacity - 1, file);
    out[n_bytes] = '\0';
    assert_int_equal(fclose(file), 0);
    globfree(&found);
    text_clear(&path);
    return n_bytes;
}

TEST(a_later_job_appends_to_the_series)
{
    for (int step = 1; step <= 2; step++) {
        muster_monitor *monitor = try_to_open("csv_monitor", "a/b", NULL);
        assert_int_equal(muster_monitor_write(monitor, "../x/a,\"b", step / 4.0, step, NULL), 0);
        muster_monitor_free(monitor);
    }
    char content[100];
    read_only_match("a/b/.._x_a,\"b.csv", content, sizeof content);
    assert_string_equal(content, "step,\"a,\"\"b\"\n1,0.25\n2,0.5\n");
}

TEST(a_full_disk_leaves_no_torn_record)
{
    muster_monitor *monitor = try_to_open("tensorboard", "full", NULL);
    char content[400];
    size_t n_before = read_only_match("full/events.out.tfevents.*", content, sizeof content);
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_true(signal(SIGXFSZ, SIG_IGN) != SIG_ERR);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){n_before + 9, usual.rlim_max}), 0);
    muster_error err;
    int status = muster_monitor_write(monitor, "loss", NAN, 1, &err);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_int_equal(status, -1);
    assert_contains(err.message, "tensorboard cannot write 'loss': File too large");
    assert_int_equal(read_only_match("full/events.*", content, sizeof content), n_before);
    muster_monitor_free(monitor);
}

TEST(a_folder_that_cannot_be_made_is_named)
{
    put("taken", "by a file");
    muster_error err;
    assert_null(try_to_open("csv_monitor", "taken/job", &err));
    assert_contains(err.message, "taken/job': Not a directory");
}

TEST(names_are_checked_and_default_to_deepspeeds)
{
    muster_config *config = load("tensorboard: {enabled: true, output_path: ''}\n"
                                 "csv_monitor: {enabled: false, job_name: 'x'}\n"
                                 "wandb: {enabled: true, group: 7}");
    assert_string_equal(config->tensorboard_folder, "./DeepSpeedJobName");
    assert_null(config->csv_folder);
    assert_contains(config->wandb_arguments, "\"7\"");
    muster_config_free(config);
    expect_refused("wandb: {enabled: true, team: []}", "use a name in quotes");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_A_NEW_ROOT(a_later_job_appends_to_the_series),
        ON_A_NEW_ROOT(a_full_disk_leaves_no_torn_record),
        ON_A_NEW_ROOT(a_folder_that_cannot_be_made_is_named),
        cmocka_unit_test(names_are_checked_and_default_to_deepspeeds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
