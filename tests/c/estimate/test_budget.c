/* The check at start-up, on made-up machines. The model has 2^30 parameters in bf16, so at stage 0
 * a rank writes 14 GiB at the start, and 2 more once it trains. */
#include "machine.h"

#include <inttypes.h>

#include "estimate/budget.h"
#include "estimate/model.h"

enum {
    MAX_RANKS = 4
};

static usage_job job;
static muster_config *config;
static budget_record records[MAX_RANKS];

static void configure(int64_t n_ranks, const char *zero)
{
    char json[512];
    snprintf(json, sizeof json, "{bf16: {enabled: true}, zero_optimization: {%s}}", zero);
    muster_error err;
    muster_config_free(config);
    require(muster_config_load_draft(CONFIG_FROM_ARGUMENT, json, n_ranks, &config, &err) == 0,
            "%s\n", err.message);
}

/* Takes the rank's record from the machine as it is now. */
static void record(int rank, int own_gib, int model_gib)
{
    put("proc/self/status", "VmRSS: 999999999 kB\nRssAnon: %d kB\n", own_gib << 20);
    muster_budget_record(config, root, model_gib * GIB, &records[rank]);
}

/* `words` is "" for silence. */
static void expect(int rank, const char *words)
{
    char *warning = NULL;
    muster_error err;
    int status = muster_budget_judge(config, &job, root, records, rank, &warning, &err);
    const char *said = status < 0 ? err.message : warning;
    require((status < 0) == (strstr(said, "cannot fit") != NULL), "got: %s\n", said);
    require(*words ? strstr(said, words) != NULL : !*said, "got: %s\n", said);
    muster_string_free(warning);
}

TEST(a_refusal_gives_the_need_the_limit_and_a_way_out)
{
    configure(1, "");
    put_host(15, 15, 0);
    record(0, 0, 0);
    expect(0, "cannot fit in memory on ");
    expect(0, ": 1 rank needs 16.3 GiB before activations");
    expect(0, "the host's memory is 15.0 GiB. To fit, set zero_optimization.offload_optimizer."
              "device to \"nvme\", with its nvme_path on a disk with 12.0 GiB free");
    expect(0, "set muster.check_memory to false");
    put_host(17, 17, 0);
    expect(0, "");
}

TEST(what_is_not_certain_gets_a_warning)
{
    configure(1, "");
    put_host(15, 15, 2);
    record(0, 0, 0);
    expect(0, "may not fit");
    put_host(20, 5, 0);
    expect(0, "may not fit");
    expect(0, "15.0 GiB more is in use");

    put_host(15, 15, 0);
    job.is_builtin = false;
    expect(0, "may not fit");
    job.is_builtin = true;
}

TEST(the_model_is_credited_but_not_what_else_a_rank_holds)
{
    configure(1, "");
    put_host(18, 13, 0);
    record(0, 5, 4);
    expect(0, "");
    /* The script may free this before gradients are written. */
    record(0, 5, 2);
    expect(0, "may not fit");
    record(0, 5, 0);
    expect(0, "cannot fit");
}

TEST(only_ranks_of_one_host_add_up)
{
    configure(3, "");
    put_host(40, 40, 0);
    for (int rank = 0; rank < 3; rank++)
        record(rank, 0, 0);
    expect(2, "3 ranks need");
    expect(2, "To fit, set zero_optimization.stage to 1.");
    put("proc/sys/kernel/random/boot_id", "another\n");
    record(1, 0, 0);
    record(2, 0, 0);
    expect(2, "");
    put_host(40, 20, 0);
    expect(1, "2 ranks need");
    expect(2, "");
}

TEST(tasks_have_their_own_cgroups_and_a_common_one)
{
    configure(2, "");
    put_host(256, 256, 0);
    put("sys/fs/cgroup/job/memory.max", "%" PRId64, 40 * GIB);
    put("sys/fs/cgroup/job/0/memory.max", "%" PRId64, 20 * GIB);
    put("sys/fs/cgroup/job/1/memory.max", "%" PRId64, 20 * GIB);
    for (int rank = 0; rank < 2; rank++) {
        put("proc/self/cgroup", "0::/job/%d\n", rank);
        record(rank, 0, 0);
    }
    expect(1, "");
    put("sys/fs/cgroup/job/memory.max", "%" PRId64, 30 * GIB);
    expect(1, "2 ranks need 32.6 GiB");
    expect(1, "the limit of cgroup /job is 30.0 GiB");
    put("sys/fs/cgroup/job/1/memory.max", "%" PRId64, 8 * GIB);
    expect(1, "1 rank needs");
}

TEST(a_gpu_takes_the_state_off_the_host)
{
    job.has_device = true;
    configure(1, "stage: 2");
    put_host(8, 1, 0);
    record(0, 7, 4);
    expect(0, "");
    configure(1, "stage: 2, offload_optimizer: {device: 'cpu'}");
    expect(0, "cannot fit");
    job.has_device = false;
}

TEST(a_folder_on_tmpfs_is_memory)
{
    capacity ignored;
    bool is_memory = false;
    capacity_read_disk(root, "/dev/shm", &ignored, &is_memory);
    if (!is_memory)
        skip();
    configure(1, "offload_optimizer: {device: 'nvme', nvme_path: '/dev/shm/none'}");
    put_host(10, 10, 0);
    record(0, 0, 0);
    expect(0, "cannot fit in memory");
    expect(0, "To fit, move nvme_path from tmpfs to a disk with 12.0 GiB free");
}

TEST(a_disk_that_is_too_small_is_refused)
{
    const char *name = "weight";
    int64_t size = INT64_C(1) << 49;
    usage_job usual = job;
    job = (usage_job){&name, &size, .n_params = 1, .n_moments = 2, .is_builtin = true};
    char zero[256];
    snprintf(zero, sizeof zero, "offload_optimizer: {device: 'nvme', nvme_path: '%s/x'}", root);
    configure(2, zero);
    record(0, 0, 0);
    record(1, 0, 0);
    expect(0, "cannot fit in the disk");
    expect(0, "2 ranks need");
    expect(0, " TiB, and the free space under /tmp/");
    job = usual;
}

int main(void)
{
    model_outline model;
    if (model_imagine(GIB, &model, NULL) < 0)
        return 1;
    job = (usage_job){(const char *const *)model.names, model.sizes, .n_params = model.n_params,
                      .n_moments = 2, .is_builtin = true};
    const struct CMUnitTest tests[] = {
        ON_A_NEW_ROOT(a_refusal_gives_the_need_the_limit_and_a_way_out),
        ON_A_NEW_ROOT(what_is_not_certain_gets_a_warning),
        ON_A_NEW_ROOT(the_model_is_credited_but_not_what_else_a_rank_holds),
        ON_A_NEW_ROOT(only_ranks_of_one_host_add_up),
        ON_A_NEW_ROOT(tasks_have_their_own_cgroups_and_a_common_one),
        ON_A_NEW_ROOT(a_gpu_takes_the_state_off_the_host),
        ON_A_NEW_ROOT(a_folder_on_tmpfs_is_memory),
        ON_A_NEW_ROOT(a_disk_that_is_too_small_is_refused),
    };
    int n_failed = cmocka_run_group_tests(tests, NULL, NULL);
    muster_config_free(config);
    model_clear(&model);
    return n_failed;
}
