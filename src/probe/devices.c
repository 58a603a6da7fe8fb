#include "probe/devices.h"

#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "probe/nvml.h"

#define KFD_NODES "sys/class/kfd/kfd/topology/nodes"

enum {
    MAX_GPUS = 256,
    NVML_TIMEOUT_MS = 5000,
};

/* The kernel applies a device cgroup to access() too, and opening a GPU can take seconds. */
static bool may_use(int root_fd, const char *device)
{
    return faccessat(root_fd, device, R_OK | W_OK, 0) == 0;
}

/* NULL if it cannot be read. */
static DIR *open_folder(int root_fd, const char *folder)
{
    int fd = openat(root_fd, folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *entries = fd < 0 ? NULL : fdopendir(fd);
    if (!entries && fd >= 0)
        close(fd);
    return entries;
}

/* Counts the entries of a folder that `counts` accepts; -1 if it cannot be read. */
static int count_entries(int root_fd, const char *folder, bool (*counts)(int, const char *))
{
    DIR *entries = open_folder(root_fd, folder);
    if (!entries)
        return -1;
    int n = 0;
    for (const struct dirent *entry; (entry = readdir(entries));)
        n += entry->d_name[0] != '.' && (!counts || counts(root_fd, entry->d_name));
    closedir(entries);
    return n;
}

static bool is_nvidia_gpu(int root_fd, const char *name)
{
    size_t n_prefix = strlen("nvidia");
    if (strncmp(name, "nvidia", n_prefix) != 0 || !isdigit((unsigned char)name[n_prefix]))
        return false;
    char device[PATH_MAX];
    snprintf(device, sizeof device, "dev/%s", name);
    return may_use(root_fd, device);
}

/* From a file of a node in AMD's topology; 0 if it is not there. */
static int64_t read_property(int root_fd, const char *node, const char *file,
                             const char *line_start)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, KFD_NODES "/%s/%s", node, file);
    int fd = openat(root_fd, path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return 0;
    char properties[4096] = "\n";
    ssize_t n_bytes = read(fd, properties + 1, sizeof properties - 2);
    close(fd);
    const char *line = n_bytes > 0 ? strstr(properties, line_start) : NULL;
    return line ? strtoll(line + strlen(line_start), NULL, 10) : 0;
}

/* The driver's topology has a node for each processor too, but those have no SIMD units. */
static bool is_amd_gpu(int root_fd, const char *node)
{
    if (read_property(root_fd, node, "properties", "\nsimd_count ") <= 0)
        return false;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "dev/dri/renderD%" PRId64,
             read_property(root_fd, node, "properties", "\ndrm_render_minor "));
    return may_use(root_fd, path);
}

/* Applies a list such as CUDA_VISIBLE_DEVICES to n_gpus, by torch's rules: the list ends at the
 * first entry that names no GPU, and a repeated index hides them all. UUIDs are taken on trust. */
static int count_visible(const char *list, int n_gpus)
{
    if (!list)
        return n_gpus;
    if (strncmp(list, "MIG-", 4) == 0)
        return n_gpus > 0;
    bool listed[MAX_GPUS] = {false};
    int n = 0;
    for (const char *entry = list; entry; n++) {
        if (strncmp(entry, "GPU-", 4) != 0) {
            char *end = NULL;
            long index = strtol(entry, &end, 10);
            if (end == entry || index < 0 || index >= n_gpus || index >= MAX_GPUS)
                break;
            if (listed[index])
                return 0;
            listed[index] = true;
        }
        const char *comma = strchr(entry, ',');
        entry = comma ? comma + 1 : NULL;
    }
    return n < n_gpus ? n : n_gpus;
}

static int count_nvidia(int root_fd)
{
    if (!may_use(root_fd, "dev/nvidiactl"))
        return 0;
    int n = count_entries(root_fd, "dev", is_nvidia_gpu);
    /* Some machines make device files ahead, for GPUs that they do not have. */
    int n_driven = count_entries(root_fd, "proc/driver/nvidia/gpus", NULL);
    if (n_driven > 0 && n_driven < n)
        n = n_driven;
    return n > 0 ? count_visible(getenv("CUDA_VISIBLE_DEVICES"), n) : 0;
}

static int count_amd(int root_fd)
{
    int n = may_use(root_fd, "dev/kfd") ? count_entries(root_fd, KFD_NODES, is_amd_gpu) : 0;
    if (n <= 0)
        return 0;
    /* HIP's list counts within what ROCR's has left, and CUDA's is another name for HIP's. */
    const char *hip = getenv("HIP_VISIBLE_DEVICES");
    n = count_visible(getenv("ROCR_VISIBLE_DEVICES"), n);
    return count_visible(hip ? hip : getenv("CUDA_VISIBLE_DEVICES"), n);
}

int devices_count_gpus(int root_fd)
{
    int n = count_nvidia(root_fd);
    return n > 0 ? n : count_amd(root_fd);
}

static int64_t smallest_amd_memory(int root_fd)
{
    DIR *nodes = open_folder(root_fd, KFD_NODES);
    if (!nodes)
        return 0;
    int64_t smallest = 0;
    for (const struct dirent *entry; (entry = readdir(nodes));) {
        if (!is_amd_gpu(root_fd, entry->d_name))
            continue;
        int64_t n_bytes =
            read_property(root_fd, entry->d_name, "mem_banks/0/properties", "\nsize_in_bytes ");
        if (n_bytes > 0 && (smallest == 0 || n_bytes < smallest))
            smallest = n_bytes;
    }
    closedir(nodes);
    return smallest;
}

int64_t devices_smallest_memory(int root_fd)
{
    if (count_nvidia(root_fd) == 0)
        return count_amd(root_fd) > 0 ? smallest_amd_memory(root_fd) : 0;
    /* A rank would have only a slice of the GPU. */
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    return visible && strncmp(visible, "MIG-", 4) == 0 ? 0 : nvml_smallest_memory(NVML_TIMEOUT_MS);
}
