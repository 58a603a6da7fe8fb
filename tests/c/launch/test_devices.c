/* Counting GPUs, on made-up machines. */
#include "check.h"

#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/array.h"
#include "probe/devices.h"

static char root[PATH_MAX];
static int root_fd;

static int create_root(void **state __attribute__((unused)))
{
    unsetenv("CUDA_VISIBLE_DEVICES");
    unsetenv("HIP_VISIBLE_DEVICES");
    unsetenv("ROCR_VISIBLE_DEVICES");
    snprintf(root, sizeof root, "/tmp/muster-root-XXXXXX");
    root_fd = mkdtemp(root) ? open(root, O_RDONLY | O_DIRECTORY) : -1;
    return root_fd < 0;
}

static int remove_entry(const char *path, const struct stat *file, int kind, struct FTW *place)
{
    (void)file, (void)kind, (void)place;
    return remove(path);
}

static int remove_root(void **state __attribute__((unused)))
{
    close(root_fd);
    return nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

/* Writes the file whose name is `before`, the number unless it is negative, and `after`. */
static void add_file(const char *before, int number, const char *after, const char *contents)
{
    char path[PATH_MAX];
    if (number < 0)
        snprintf(path, sizeof path, "%s", before);
    else
        snprintf(path, sizeof path, "%s%d%s", before, number, after);
    for (char *slash = path; (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = '\0';
        mkdirat(root_fd, path, 0700);
    }
    int fd = openat(root_fd, path, O_WRONLY | O_CREAT, 0600);
    assert_int_equal(write(fd, contents, strlen(contents)), strlen(contents));
    close(fd);
}

static void add_nvidia(int n_devices, int n_driven)
{
    add_file("dev/nvidiactl", -1, "", "");
    add_file("dev/nvidia-uvm", -1, "", "");
    for (int i = 0; i < n_devices; i++)
        add_file("dev/nvidia", 2 * i, "", "");
    for (int i = 0; i < n_driven; i++)
        add_file("proc/driver/nvidia/gpus/0000:0", i, ":00.0/information", "");
}

/* One processor, then the GPUs, of which the first n_devices have a device file. */
static void add_amd(int n_gpus, int n_devices)
{
    add_file("dev/kfd", -1, "", "");
    add_file("dev/dri/renderD", 0, "", "");
    for (int node = 0; node <= n_gpus; node++) {
        char properties[128];
        snprintf(properties, sizeof properties,
                 "cpu_cores_count %d\nsimd_count %d\ndrm_render_minor %d\n", node ? 0 : 64,
                 node ? 440 : 0, node ? 127 + node : 0);
        add_file("sys/class/kfd/kfd/topology/nodes/", node, "/properties", properties);
    }
    for (int i = 0; i < n_devices; i++)
        add_file("dev/dri/renderD", 128 + i, "", "");
}

TEST(a_variable_alone_makes_no_gpu)
{
    setenv("CUDA_VISIBLE_DEVICES", "0,1", 1);
    assert_int_equal(devices_count_gpus(root_fd), 0);
}

TEST(a_container_counts_the_devices_that_it_was_given)
{
    add_nvidia(2, 8);
    assert_int_equal(devices_count_gpus(root_fd), 2);
}

TEST(device_files_made_ahead_do_not_count)
{
    add_nvidia(8, 3);
    assert_int_equal(devices_count_gpus(root_fd), 3);
}

TEST(the_visible_list_follows_torchs_rules)
{
    static const struct {
        const char *list;
        int n_gpus;
    } cases[] = {
        {"", 0},
        {"-1", 0},
        {"3", 1},
        {"0,1,2,3", 4},
        {"2, 0", 2},
        {"0,1,", 2},
        {"0,4,1", 1},
        {"0,2,-1,1", 2},
        {"1,1", 0},
        {"NoDevFiles", 0},
        {"GPU-8932f937,GPU-1c2d", 2},
        {"GPU-a,GPU-b,GPU-c,GPU-d,GPU-e", 4},
        {"MIG-a,MIG-b", 1},
        {"99999999999999999999", 0},
    };
    add_nvidia(4, 0);
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        setenv("CUDA_VISIBLE_DEVICES", cases[i].list, 1);
        int n = devices_count_gpus(root_fd);
        require(n == cases[i].n_gpus, "'%s' gave %d\n", cases[i].list, n);
    }
}

TEST(amd_gpus_count_if_their_device_is_there)
{
    add_amd(8, 6);
    assert_int_equal(devices_count_gpus(root_fd), 6);
}

TEST(hips_list_counts_within_rocrs)
{
    add_amd(8, 8);
    setenv("ROCR_VISIBLE_DEVICES", "4,5,6", 1);
    assert_int_equal(devices_count_gpus(root_fd), 3);
    setenv("CUDA_VISIBLE_DEVICES", "2", 1);
    assert_int_equal(devices_count_gpus(root_fd), 1);
    setenv("HIP_VISIBLE_DEVICES", "0,1,4", 1);
    assert_int_equal(devices_count_gpus(root_fd), 2);
}

TEST(a_built_in_amd_gpu_does_not_add_to_nvidias)
{
    add_amd(1, 1);
    add_nvidia(2, 2);
    assert_int_equal(devices_count_gpus(root_fd), 2);
}

#define ON_A_NEW_ROOT(test) cmocka_unit_test_setup_teardown(test, create_root, remove_root)

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_A_NEW_ROOT(a_variable_alone_makes_no_gpu),
        ON_A_NEW_ROOT(a_container_counts_the_devices_that_it_was_given),
        ON_A_NEW_ROOT(device_files_made_ahead_do_not_count),
        ON_A_NEW_ROOT(the_visible_list_follows_torchs_rules),
        ON_A_NEW_ROOT(amd_gpus_count_if_their_device_is_there),
        ON_A_NEW_ROOT(hips_list_counts_within_rocrs),
        ON_A_NEW_ROOT(a_built_in_amd_gpu_does_not_add_to_nvidias),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
