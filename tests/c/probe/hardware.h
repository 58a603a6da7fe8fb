/* Processors and GPUs for a made-up machine, as the kernel shows them. */
#ifndef MUSTER_TESTS_PROBE_HARDWARE_H
#define MUSTER_TESTS_PROBE_HARDWARE_H

#include "estimate/machine.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/array.h"

#define ON_NEW_HARDWARE(test) cmocka_unit_test_setup_teardown(test, open_root, close_root)

static int root_fd;

static inline int open_root(void **state)
{
    unsetenv("CUDA_DEVICE_ORDER");
    unsetenv("CUDA_VISIBLE_DEVICES");
    unsetenv("HIP_VISIBLE_DEVICES");
    unsetenv("ROCR_VISIBLE_DEVICES");
    root_fd = create_root(state) == 0 ? open(root, O_RDONLY | O_DIRECTORY) : -1;
    return root_fd < 0;
}

static inline int close_root(void **state)
{
    close(root_fd);
    return remove_root(state);
}

/* Counts of physical cores. With SMT, the second thread of core c is CPU c + n_cores. */
typedef struct {
    int n_cores, per_socket, per_node, per_cache;
    bool has_smt;
} processors;

/* Writes the CPUs of the group of `size` cores that holds `cpu`. */
static inline void put_group(const char *name, processors p, int cpu, int size)
{
    int first = cpu % p.n_cores / size * size;
    int last = first + size - 1;
    if (p.has_smt)
        put(name, "%d-%d,%d-%d\n", first, last, first + p.n_cores, last + p.n_cores);
    else
        put(name, "%d-%d\n", first, last);
}

static inline void put_processors(processors p)
{
    const char *folder = "sys/devices/system/cpu/cpu";
    for (int cpu = 0; cpu < p.n_cores * (1 + p.has_smt); cpu++) {
        put_group(path_of("%s%d/topology/thread_siblings_list", folder, cpu), p, cpu, 1);
        put_group(path_of("%s%d/topology/core_siblings_list", folder, cpu), p, cpu, p.per_socket);
        put_group(path_of("%s%d/cache/index2/shared_cpu_list", folder, cpu), p, cpu, 1);
        put_group(path_of("%s%d/cache/index3/shared_cpu_list", folder, cpu), p, cpu, p.per_cache);
    }
    for (int cpu = 0; cpu < p.n_cores; cpu += p.per_node)
        put_group(path_of("sys/devices/system/node/node%d/cpulist", cpu / p.per_node), p, cpu,
                  p.per_node);
}

static inline void put_numa_node(int bus, int node)
{
    put(path_of("sys/bus/pci/devices/0000:%02x:00.0/numa_node", bus), "%d\n", node);
}

/* Its UUID begins with its bus. */
static inline void put_nvidia(int minor, int bus, const char *model)
{
    put("dev/nvidiactl", "\n");
    put(path_of("dev/nvidia%d", minor), "\n");
    put(path_of("proc/driver/nvidia/gpus/0000:%02x:00.0/information", bus),
        "Model: \t\t %s\nIRQ:   \t\t 18\nGPU UUID: \t GPU-%02x32f937-d72c-4106-c12f-20bd9faed9f6\n"
        "Device Minor: \t %d\nGPU Excluded:\t No\n",
        model, bus, minor);
}

/* The driver's nodes 0 to 3 are the processor's. The GPU's unique id is its bus. */
static inline void put_amd(int index, int bus)
{
    const char *folder = "sys/class/kfd/kfd/topology/nodes";
    put("dev/kfd", "\n");
    put(path_of("dev/dri/renderD%d", 128 + index), "\n");
    put(path_of("%s/%d/properties", folder, index % 4), "cpu_cores_count 32\nsimd_count 0\n");
    put(path_of("%s/%d/properties", folder, 4 + index),
        "cpu_cores_count 0\nsimd_count 440\nlocation_id %d\ndomain 0\ndrm_render_minor %d\n"
        "unique_id %d\n",
        bus << 8, 128 + index, bus);
}

#endif
