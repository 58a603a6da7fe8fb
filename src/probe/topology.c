#include "probe/topology.h"

#include <ctype.h>
#include <stdlib.h>

#include "probe/sysfs.h"

#define CPU_FOLDER "sys/devices/system/cpu/cpu%d/"

enum {
    MAX_CACHES = 6
};

static cpus read_siblings(int root_fd, int cpu, const char *kind)
{
    sysfs_file file = sysfs_read(root_fd, CPU_FOLDER "topology/%s_siblings_list", cpu, kind);
    return cpus_parse(file.bytes);
}

/* The kernel numbers a CPU's caches from the innermost outward. */
static cpus read_last_cache(int root_fd, int cpu)
{
    for (int index = MAX_CACHES - 1; index >= 0; index--) {
        sysfs_file file =
            sysfs_read(root_fd, CPU_FOLDER "cache/index%d/shared_cpu_list", cpu, index);
        if (file.bytes[0])
            return cpus_parse(file.bytes);
    }
    return (cpus){0};
}

cpus topology_take(int root_fd, topology_level level, cpus *rest)
{
    int cpu = cpus_next(rest, 0);
    if (cpu < 0)
        return *rest;
    cpus taken = level == TOPOLOGY_CACHE
                     ? read_last_cache(root_fd, cpu)
                     : read_siblings(root_fd, cpu, level == TOPOLOGY_CORE ? "thread" : "core");
    if (level != TOPOLOGY_CORE && cpus_count(&taken) == 0)
        taken = *rest;
    cpus_add(&taken, cpu);
    cpus_keep(&taken, rest);
    cpus_remove(rest, &taken);
    return taken;
}

cpus topology_near(int root_fd, const char *address)
{
    if (!address[0])
        return (cpus){0};
    sysfs_file file = sysfs_read(root_fd, "sys/bus/pci/devices/%s/local_cpulist", address);
    if (isdigit((unsigned char)file.bytes[0]))
        return cpus_parse(file.bytes);
    file = sysfs_read(root_fd, "sys/bus/pci/devices/%s/numa_node", address);
    if (!isdigit((unsigned char)file.bytes[0]))
        return (cpus){0};
    long node = strtol(file.bytes, NULL, 10);
    file = sysfs_read(root_fd, "sys/devices/system/node/node%ld/cpulist", node);
    return cpus_parse(file.bytes);
}

cpus topology_widen(int root_fd, const cpus *near, const cpus *among)
{
    cpus rest = *near;
    cpus_add_all(&rest, among);
    cpus wide = {0};
    while (cpus_count(&rest) > 0) {
        cpus socket = topology_take(root_fd, TOPOLOGY_SOCKET, &rest);
        cpus common = socket;
        cpus_keep(&common, near);
        if (cpus_count(&common) > 0)
            cpus_add_all(&wide, &socket);
    }
    cpus_keep(&wide, among);
    return wide;
}
