#include <ftw.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/array.h"
#include "base/cores.h"
#include "check.h"

static char root[PATH_MAX];

static int create_root(void **state)
{
    (void)state;
    unsetenv("LOCAL_WORLD_SIZE");
    unsetenv("LOCAL_SIZE");
    snprintf(root, sizeof root, "/tmp/muster-cores-XXXXXX");
    return mkdtemp(root) ? 0 : -1;
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place)
{
    (void)facts, (void)kind, (void)place;
    return remove(path);
}

static int remove_root(void **state)
{
    (void)state;
    return nftw(root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

static void put(const char *name, const char *content)
{
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = path + strlen(root) + 1; (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    FILE *file = fopen(path, "w");
    require(file, "cannot write %s\n", path);
    fputs(content, file);
    fclose(file);
}

TEST(shares)
{
    const struct {
        const char *story;
        cores found; /* allowed, launcher, cpuset, quota, ranks */
        int share;
    } cases[] = {
        {"one process", {64, 64, 64, 0, 0}, 64},
        {"one process under taskset", {4, 64, 64, 0, 0}, 4},
        {"unbound ranks", {64, 64, 64, 0, 8}, 8},
        {"a job on part of a node", {16, 16, 128, 0, 4}, 4},
        {"unbound ranks in a cpuset, under a daemon outside it", {16, 128, 16, 0, 4}, 4},
        {"ranks bound to their shares", {8, 64, 64, 0, 8}, 8},
        {"ranks bound to their shares of part of a node", {4, 16, 16, 0, 4}, 4},
        {"four ranks bound to each socket", {32, 64, 64, 0, 8}, 8},
        {"ranks bound to a core each", {1, 64, 64, 0, 8}, 1},
        {"a launcher that binds itself", {64, 1, 64, 0, 8}, 8},
        {"a parent that cannot be seen", {16, 0, 128, 0, 4}, 4},
        {"a quota", {64, 64, 64, 6, 2}, 3},
        {"a quota on bound ranks", {8, 64, 64, 16, 8}, 2},
        {"more ranks than cores", {2, 2, 2, 0, 3}, 1},
        {"nothing known", {0, 0, 0, 0, 0}, 1},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        int share = cores_share(cases[i].found);
        require(share == cases[i].share, "%s: %d\n", cases[i].story, share);
    }
}

TEST(the_mask_needs_no_files)
{
    cpu_set_t before;
    if (sched_getaffinity(0, sizeof before, &before))
        skip();
    assert_int_equal(cores_probe(root).n_allowed, CPU_COUNT(&before));
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET((size_t)sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    cores found = cores_probe(root);
    assert_int_equal(sched_setaffinity(0, sizeof before, &before), 0);
    assert_memory_equal(&found, &(cores){.n_allowed = 1}, sizeof found);
}

TEST(the_parents_mask)
{
    put("proc/self/status", "Name:\tpython\nPid:\t8\nPPid:\t7\nCpus_allowed_list:\t0\n");
    put("proc/7/status", "Cpus_allowed:\tff\nCpus_allowed_list:\t0-1023,1030,2048-2049\n");
    assert_int_equal(cores_probe(root).n_launcher, 1027);
    const char *damaged[] = {"\n", "3-1\n", "0-3,\n", "-4\n", "0-99999999999999999999\n"};
    for (size_t i = 0; i < ARRAY_LENGTH(damaged); i++) {
        char line[64];
        snprintf(line, sizeof line, "Cpus_allowed_list:\t%s", damaged[i]);
        put("proc/7/status", line);
        assert_int_equal(cores_probe(root).n_launcher, 0);
    }
}

TEST(cgroup_v2)
{
    put("proc/self/cgroup", "0::/pods/a:b/task\n");
    put("sys/fs/cgroup/cpuset.cpus.effective", "0-127\n");
    put("sys/fs/cgroup/pods/a:b/cpuset.cpus.effective", "0-7,64-71\n");
    put("sys/fs/cgroup/pods/a:b/task/cpu.max", "max 100000\n");
    assert_int_equal(cores_probe(root).n_cpuset, 16);
    assert_int_equal(cores_probe(root).n_quota, 0);
    put("sys/fs/cgroup/pods/a:b/cpu.max", "800000 100000\n");
    put("sys/fs/cgroup/pods/cpu.max", "175000 50000\n");
    assert_int_equal(cores_probe(root).n_quota, 3);
    put("sys/fs/cgroup/cpu.max", "10000 100000\n");
    assert_int_equal(cores_probe(root).n_quota, 1);
}

TEST(cgroup_v1_in_a_container_that_sees_its_hosts_paths)
{
    put("proc/self/cgroup", "damaged\n5:memory:/\n4:cpuacct,cpu:/docker/1f\n3:cpuset:/job\n0::/\n");
    put("sys/fs/cgroup/cpuset/job/cpuset.cpus", "4-9\n");
    put("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    put("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    assert_int_equal(cores_probe(root).n_cpuset, 6);
    assert_int_equal(cores_probe(root).n_quota, 0);
    put("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "400000\n");
    assert_int_equal(cores_probe(root).n_quota, 4);
    put("sys/fs/cgroup/cpu/cpu.cfs_period_us", "0\n");
    assert_int_equal(cores_probe(root).n_quota, 0);
}

TEST(ranks_on_the_node)
{
    setenv("LOCAL_SIZE", "2", 1);
    assert_int_equal(cores_probe(root).n_ranks, 2);
    setenv("LOCAL_WORLD_SIZE", "8", 1);
    assert_int_equal(cores_probe(root).n_ranks, 8);
    setenv("LOCAL_WORLD_SIZE", "8x", 1);
    assert_int_equal(cores_probe(root).n_ranks, 2);
}

#define IN_ROOT(test) cmocka_unit_test_setup_teardown(test, create_root, remove_root)

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shares),
        IN_ROOT(the_mask_needs_no_files),
        IN_ROOT(the_parents_mask),
        IN_ROOT(cgroup_v2),
        IN_ROOT(cgroup_v1_in_a_container_that_sees_its_hosts_paths),
        IN_ROOT(ranks_on_the_node),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
