/* Finding GPUs, on made-up machines. */
#include "probe/hardware.h"

#include "probe/devices.h"

/* A driver that tells nothing of its GPUs. */
static void add_nvidia(int n_devices, int n_driven)
{
    put("dev/nvidiactl", "\n");
    put("dev/nvidia-uvm", "\n");
    for (int i = 0; i < n_devices; i++)
        put(path_of("dev/nvidia%d", 2 * i), "\n");
    for (int i = 0; i < n_driven; i++)
        put(path_of("proc/driver/nvidia/gpus/0000:0%d:00.0/information", i), "\n");
}

/* Only the first n_devices have a device file. */
static void add_amd(int n_gpus, int n_devices)
{
    for (int i = 0; i < n_gpus; i++)
        put_amd(i, 0xE0 - 16 * i);
    for (int i = n_devices; i < n_gpus; i++)
        unlinkat(root_fd, path_of("dev/dri/renderD%d", 128 + i), 0);
}

/* The buses in torch's order, with "??" for one that is unknown. */
static void expect_buses(gpu_vendor vendor, const char *expected)
{
    gpu_list gpus;
    devices_list_gpus(root_fd, &gpus);
    text buses = {0};
    for (int i = 0; i < gpus.count; i++)
        text_format(&buses, "%s%.2s", i ? " " : "",
                    gpus.addresses[i][0] ? gpus.addresses[i] + 5 : "??");
    assert_string_equal(text_view(&buses), expected);
    assert_int_equal(gpus.vendor, vendor);
    text_clear(&buses);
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

TEST(nvidias_gpus_come_in_the_order_of_the_bus_or_of_the_list)
{
    put_nvidia(0, 0xB7, "A100");
    put_nvidia(1, 0x0F, "A100");
    put_nvidia(2, 0x47, "A100");
    expect_buses(GPU_NVIDIA, "0f 47 b7");
    setenv("CUDA_VISIBLE_DEVICES", "2,0", 1);
    expect_buses(GPU_NVIDIA, "b7 0f");
    setenv("CUDA_VISIBLE_DEVICES", "GPU-4732,GPU-0f32f937-d72c,GPU-ffff,GPU-b7", 1);
    expect_buses(GPU_NVIDIA, "47 0f");
    setenv("CUDA_VISIBLE_DEVICES", "1", 1);
    unlinkat(root_fd, "dev/nvidia2", 0);
    expect_buses(GPU_NVIDIA, "b7");
}

TEST(the_order_of_unlike_gpus_is_unknown_unless_it_was_chosen)
{
    put_nvidia(0, 0x01, "T4");
    put_nvidia(1, 0x02, "H100");
    expect_buses(GPU_NVIDIA, "?? ??");
    setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID", 1);
    expect_buses(GPU_NVIDIA, "01 02");
}

TEST(amds_gpus_come_in_the_drivers_order)
{
    add_amd(8, 8);
    expect_buses(GPU_AMD, "e0 d0 c0 b0 a0 90 80 70");
    setenv("ROCR_VISIBLE_DEVICES", "7,GPU-00000000000000d0,2", 1);
    expect_buses(GPU_AMD, "70 d0 c0");
    setenv("HIP_VISIBLE_DEVICES", "2,0", 1);
    expect_buses(GPU_AMD, "c0 70");
    setenv("HIP_VISIBLE_DEVICES", "-1", 1);
    expect_buses(GPU_NONE, "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_NEW_HARDWARE(a_variable_alone_makes_no_gpu),
        ON_NEW_HARDWARE(a_container_counts_the_devices_that_it_was_given),
        ON_NEW_HARDWARE(device_files_made_ahead_do_not_count),
        ON_NEW_HARDWARE(the_visible_list_follows_torchs_rules),
        ON_NEW_HARDWARE(amd_gpus_count_if_their_device_is_there),
        ON_NEW_HARDWARE(hips_list_counts_within_rocrs),
        ON_NEW_HARDWARE(a_built_in_amd_gpu_does_not_add_to_nvidias),
        ON_NEW_HARDWARE(nvidias_gpus_come_in_the_order_of_the_bus_or_of_the_list),
        ON_NEW_HARDWARE(the_order_of_unlike_gpus_is_unknown_unless_it_was_chosen),
        ON_NEW_HARDWARE(amds_gpus_come_in_the_drivers_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
