/* Limits on memory and disk, on made-up machines. */
#include "machine.h"

#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "probe/capacity.h"
#include "probe/devices.h"
#include "probe/nvml.h"

static capacity found[CAPACITY_MAX_MEMORIES];

TEST(what_cannot_be_read_is_left_out)
{
    assert_int_equal(capacity_list_memories(root, found), 0);
    assert_int_equal(capacity_own_bytes(root), 0);
    put("proc/meminfo", "MemTotal: lots\n");
    put("proc/self/cgroup", "nonsense\n:\n0::\n4:memory:/a\n");
    put("sys/fs/cgroup/memory.max", "-5\n");
    assert_int_equal(capacity_list_memories(root, found), 0);
}

TEST(version_2_has_each_ancestor_that_binds_and_no_page_cache)
{
    put_host(64, 60, 8);
    put("proc/self/cgroup", "0::/slurm/job_7/step_0/task_1\n");
    put("sys/fs/cgroup/slurm/memory.max", "137438953472\n");
    put("sys/fs/cgroup/slurm/job_7/memory.max", "17179869184\n");
    put("sys/fs/cgroup/slurm/job_7/memory.swap.max", "0\n");
    put("sys/fs/cgroup/slurm/job_7/memory.stat", "anon 300\nfile 9000\nshmem 20\nanon_thp 7\n");
    put("sys/fs/cgroup/slurm/job_7/step_0/memory.max", "max\n");
    put("sys/fs/cgroup/slurm/job_7/step_0/task_1/memory.max", "4294967296\n");
    assert_int_equal(capacity_list_memories(root, found), 3);
    assert_int_equal(found[0].limit_bytes, 64 * GIB);
    assert_int_equal(found[0].used_bytes, 4 * GIB);
    assert_int_equal(found[1].limit_bytes, 4 * GIB);
    assert_int_equal(found[1].slack_bytes, 8 * GIB);
    assert_string_equal(found[2].source, "the limit of cgroup /slurm/job_7");
    assert_int_equal(found[2].limit_bytes, 16 * GIB);
    assert_int_equal(found[2].used_bytes, 320);
    assert_int_equal(found[2].slack_bytes, 0);
}

TEST(version_1_heeds_the_hierarchy_and_its_swap)
{
    put_host(64, 60, 8);
    put("proc/self/cgroup", "5:cpu:/other\n4:hugetlb,memory:/a/b\n0::/\n");
    put("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
    put("sys/fs/cgroup/memory/a/memory.limit_in_bytes", "1073741824\n");
    put("sys/fs/cgroup/memory/a/memory.use_hierarchy", "0\n");
    put("sys/fs/cgroup/memory/a/b/memory.use_hierarchy", "0\n");
    put("sys/fs/cgroup/memory/a/b/memory.limit_in_bytes", "2147483648\n");
    put("sys/fs/cgroup/memory/a/b/memory.stat",
        "rss 1\nhierarchical_memsw_limit 3221225472\ntotal_cache 9000\ntotal_rss 40\n");
    assert_int_equal(capacity_list_memories(root, found), 2);
    assert_int_equal(found[1].limit_bytes, 2 * GIB);
    assert_int_equal(found[1].used_bytes, 40);
    assert_int_equal(found[1].slack_bytes, GIB);
    put("sys/fs/cgroup/memory/a/memory.use_hierarchy", "1\n");
    assert_int_equal(capacity_list_memories(root, found), 3);
}

TEST(a_container_finds_its_limit_at_the_top)
{
    put_host(64, 60, 0);
    put("proc/self/cgroup", "4:memory:/docker/abc\n");
    put("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
    put("sys/fs/cgroup/memory/memory.stat", "hierarchical_memory_limit 1073741824\n");
    assert_int_equal(capacity_list_memories(root, found), 2);
    assert_int_equal(found[1].limit_bytes, GIB);

    put("sys/fs/cgroup/memory.max", "1073741824\n");
    put("proc/self/cgroup", "0::/\n");
    assert_int_equal(capacity_list_memories(root, found), 2);
    put("proc/self/cgroup", "0::/../elsewhere\n");
    assert_int_equal(capacity_list_memories(root, found), 1);
}

TEST(a_folder_yet_to_be_made_has_its_parents_disk)
{
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s/not/yet\n", root);
    capacity disk;
    bool is_memory = false;
    struct statvfs system;
    assert_true(capacity_read_disk(root, folder, &disk, &is_memory));
    assert_int_equal(statvfs(root, &system), 0);
    assert_in_range(disk.limit_bytes, 1, system.f_blocks * system.f_frsize);
    assert_string_equal(disk.source + strlen("the free space under "), root);

    put("file", "no folder");
    snprintf(folder, sizeof folder, "%s/file/below", root);
    assert_false(capacity_read_disk(root, folder, &disk, &is_memory));
    assert_false(capacity_read_disk(root, "/proc/nothing", &disk, &is_memory));
}

static int64_t smallest_gpu(void)
{
    int root_fd = open(root, O_RDONLY | O_DIRECTORY);
    int64_t n_bytes = devices_smallest_memory(root_fd);
    close(root_fd);
    return n_bytes;
}

#define NODES "sys/class/kfd/kfd/topology/nodes/"

TEST(an_amd_gpus_memory_is_in_the_topology)
{
    put("dev/kfd", "%s", "");
    put("dev/dri/renderD128", "%s", "");
    put(NODES "0/properties", "simd_count 0\n");
    put(NODES "0/mem_banks/0/properties", "heap_type 0\nsize_in_bytes 1000\n");
    put(NODES "1/properties", "simd_count 416\ndrm_render_minor 128\n");
    assert_int_equal(smallest_gpu(), 0);
    put(NODES "1/mem_banks/0/properties", "heap_type 1\nsize_in_bytes 68702699520\nflags 0\n");
    assert_int_equal(smallest_gpu(), 68702699520);
}

/* Of fake_nvml.c, which the loader finds before any real one. */
TEST(nvidias_library_is_asked_with_a_deadline)
{
    put("dev/nvidiactl", "%s", "");
    put("dev/nvidia0", "%s", "");
    assert_int_equal(smallest_gpu(), 40 * GIB);
    setenv("FAKE_NVML", "fails", 1);
    assert_int_equal(smallest_gpu(), 0);
    setenv("FAKE_NVML", "hangs", 1);
    assert_int_equal(nvml_smallest_memory(50), 0);
}

int main(void)
{
    unsetenv("CUDA_VISIBLE_DEVICES");
    unsetenv("HIP_VISIBLE_DEVICES");
    unsetenv("ROCR_VISIBLE_DEVICES");
    const struct CMUnitTest tests[] = {
        ON_A_NEW_ROOT(what_cannot_be_read_is_left_out),
        ON_A_NEW_ROOT(version_2_has_each_ancestor_that_binds_and_no_page_cache),
        ON_A_NEW_ROOT(version_1_heeds_the_hierarchy_and_its_swap),
        ON_A_NEW_ROOT(a_container_finds_its_limit_at_the_top),
        ON_A_NEW_ROOT(a_folder_yet_to_be_made_has_its_parents_disk),
        ON_A_NEW_ROOT(an_amd_gpus_memory_is_in_the_topology),
        ON_A_NEW_ROOT(nvidias_library_is_asked_with_a_deadline),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
