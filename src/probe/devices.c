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

#include "base/array.h"
#include "probe/nvml.h"
#include "probe/sysfs.h"

#define KFD_NODES "sys/class/kfd/kfd/topology/nodes"
#define NVIDIA_GPUS "proc/driver/nvidia/gpus"

enum {
    NVML_TIMEOUT_MS = 5000,
};

/* A string is "" if it is unknown. */
typedef struct {
    char address[16];
    char uuid[48];
    char model[64];  /* NVIDIA's only */
    int64_t n_bytes; /* AMD's only */
} gpu;

typedef struct {
    gpu items[DEVICES_MAX_GPUS];
    int count;
} inventory;

/* Fills in *out, and returns true, if a folder's entry is a GPU that this process may use. */
typedef bool gpu_reader(int root_fd, const char *name, gpu *out);

/* The kernel applies a device cgroup to access() too, and opening a GPU can take seconds. */
static bool may_use(int root_fd, const char *device)
{
    return faccessat(root_fd, device, R_OK | W_OK, 0) == 0;
}

static bool may_use_numbered(int root_fd, const char *stem, const char *number)
{
    char device[64];
    snprintf(device, sizeof device, "%s%ld", stem, strtol(number, NULL, 10));
    return isdigit((unsigned char)number[0]) && may_use(root_fd, device);
}

static int is_shown(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

/* The numeric order of decimal numbers, and of PCI addresses. */
static int compare_names(const struct dirent **a, const struct dirent **b)
{
    int longer_by = (int)strlen((*a)->d_name) - (int)strlen((*b)->d_name);
    return longer_by ? longer_by : strcmp((*a)->d_name, (*b)->d_name);
}

/* Returns how many entries the folder has, GPUs or not. */
static int read_folder(int root_fd, const char *folder, gpu_reader *read_gpu, inventory *out)
{
    out->count = 0;
    struct dirent **entries = NULL;
    int n = scandirat(root_fd, folder, &entries, is_shown, compare_names);
    for (int i = 0; i < n; i++) {
        gpu found = {0};
        if (out->count < DEVICES_MAX_GPUS && read_gpu(root_fd, entries[i]->d_name, &found))
            out->items[out->count++] = found;
        free(entries[i]);
    }
    free(entries);
    return n;
}

static void copy_line(char *out, size_t capacity, const char *line)
{
    snprintf(out, capacity, "%.*s", (int)strcspn(line, "\n"), line);
}

static bool read_nvidia_gpu(int root_fd, const char *address, gpu *out)
{
    sysfs_file facts = sysfs_read(root_fd, NVIDIA_GPUS "/%s/information", address);
    copy_line(out->address, sizeof out->address, address);
    copy_line(out->model, sizeof out->model, sysfs_find(&facts, "Model:"));
    copy_line(out->uuid, sizeof out->uuid, sysfs_find(&facts, "GPU UUID:"));
    /* The driver prints question marks for a GPU that it has not started yet. */
    if (strchr(out->uuid, '?'))
        out->uuid[0] = '\0';
    return sysfs_find(&facts, "GPU Excluded:")[0] != 'Y' &&
           may_use_numbered(root_fd, "dev/nvidia", sysfs_find(&facts, "Device Minor:"));
}

static bool read_nvidia_device(int root_fd, const char *name, gpu *out)
{
    (void)out;
    size_t n_prefix = strlen("nvidia");
    return strncmp(name, "nvidia", n_prefix) == 0 &&
           may_use_numbered(root_fd, "dev/nvidia", name + n_prefix);
}

static uint64_t find_number(const sysfs_file *file, const char *name)
{
    return strtoull(sysfs_find(file, name), NULL, 10);
}

static bool read_amd_gpu(int root_fd, const char *node, gpu *out)
{
    sysfs_file facts = sysfs_read(root_fd, KFD_NODES "/%s/properties", node);
    /* The driver's topology has a node for each processor too, but those have no SIMD units. */
    if (find_number(&facts, "simd_count") == 0 ||
        !may_use_numbered(root_fd, "dev/dri/renderD", sysfs_find(&facts, "drm_render_minor")))
        return false;
    /* The low three bits, the PCI function, may number partitions; torch drops them too. */
    uint16_t location = (uint16_t)find_number(&facts, "location_id");
    if (location)
        snprintf(out->address, sizeof out->address, "%04x:%02x:%02x.0",
                 (unsigned)(find_number(&facts, "domain") & 0xFFFFFF), (unsigned)location >> 8,
                 (unsigned)location >> 3 & 31);
    uint64_t id = find_number(&facts, "unique_id");
    if (id)
        snprintf(out->uuid, sizeof out->uuid, "GPU-%016" PRIx64, id);
    facts = sysfs_read(root_fd, KFD_NODES "/%s/mem_banks/0/properties", node);
    out->n_bytes = (int64_t)find_number(&facts, "size_in_bytes");
    return true;
}

enum {
    NO_GPU = -1,
    SOME_GPU = -2, /* one of those whose UUID is unknown */
};

/* The GPU that the first entry of a list names, by its index or by the start of its UUID. */
static int find_entry(const inventory *gpus, const char *entry)
{
    if (strncmp(entry, "GPU-", 4) != 0) {
        char *end;
        long index = strtol(entry, &end, 10);
        return end > entry && index >= 0 && index < gpus->count ? (int)index : NO_GPU;
    }
    int found = NO_GPU;
    for (int i = 0; i < gpus->count; i++) {
        if (!gpus->items[i].uuid[0] && found == NO_GPU)
            found = SOME_GPU;
        if (strncasecmp(gpus->items[i].uuid, entry, strcspn(entry, ", ")) != 0)
            continue;
        if (found >= 0)
            return NO_GPU;
        found = i;
    }
    return found;
}

/* Applies a list such as CUDA_VISIBLE_DEVICES, by torch's rules: the list ends at the first entry
 * that names no GPU, and a GPU named twice hides them all. A process gets one MIG slice at most. */
static void keep_visible(inventory *gpus, const char *list)
{
    if (!list || gpus->count == 0)
        return;
    inventory kept = {.count = strncmp(list, "MIG-", 4) == 0};
    bool is_listed[DEVICES_MAX_GPUS] = {false};
    for (const char *entry = list; entry;) {
        int index = find_entry(gpus, entry + strspn(entry, " "));
        if (index >= 0 && is_listed[index]) {
            kept.count = 0;
            break;
        }
        if (index == NO_GPU || kept.count == gpus->count)
            break;
        if (index >= 0) {
            is_listed[index] = true;
            kept.items[kept.count] = gpus->items[index];
        }
        kept.count++;
        const char *comma = strchr(entry, ',');
        entry = comma ? comma + 1 : NULL;
    }
    *gpus = kept;
}

/* CUDA puts the fastest GPU first unless told otherwise, and only its driver knows which. */
static bool is_in_bus_order(const inventory *gpus)
{
    const char *order = getenv("CUDA_DEVICE_ORDER");
    bool are_alike = true;
    for (int i = 1; i < gpus->count; i++)
        are_alike &= strcmp(gpus->items[i].model, gpus->items[0].model) == 0;
    return are_alike || (order && strcmp(order, "PCI_BUS_ID") == 0);
}

static void find_nvidia(int root_fd, inventory *out)
{
    out->count = 0;
    if (!may_use(root_fd, "dev/nvidiactl"))
        return;
    int n_driven = read_folder(root_fd, NVIDIA_GPUS, read_nvidia_gpu, out);
    if (out->count == 0) {
        /* A sandbox may hide the driver's files. Some machines make device files ahead, for GPUs
         * that they do not have. */
        read_folder(root_fd, "dev", read_nvidia_device, out);
        if (n_driven > 0)
            out->count = (int)min_i64(out->count, n_driven);
    }
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    bool is_ordered = is_in_bus_order(out) || (list && strncmp(list, "GPU-", 4) == 0);
    for (int i = 0; !is_ordered && i < out->count; i++)
        out->items[i].address[0] = '\0';
    keep_visible(out, list);
}

static void find_amd(int root_fd, inventory *out)
{
    out->count = 0;
    if (may_use(root_fd, "dev/kfd"))
        read_folder(root_fd, KFD_NODES, read_amd_gpu, out);
    /* HIP's list counts within what ROCR's has left, and CUDA's is another name for HIP's. */
    const char *hip = getenv("HIP_VISIBLE_DEVICES");
    keep_visible(out, getenv("ROCR_VISIBLE_DEVICES"));
    keep_visible(out, hip ? hip : getenv("CUDA_VISIBLE_DEVICES"));
}

static gpu_vendor find_gpus(int root_fd, inventory *out)
{
    find_nvidia(root_fd, out);
    if (out->count > 0)
        return GPU_NVIDIA;
    find_amd(root_fd, out);
    return out->count > 0 ? GPU_AMD : GPU_NONE;
}

void devices_list_gpus(int root_fd, gpu_list *out)
{
    inventory gpus;
    *out = (gpu_list){.vendor = find_gpus(root_fd, &gpus)};
    out->count = gpus.count;
    for (int i = 0; i < gpus.count; i++)
        memcpy(out->addresses[i], gpus.items[i].address, sizeof out->addresses[i]);
}

int devices_count_gpus(int root_fd)
{
    gpu_list gpus;
    devices_list_gpus(root_fd, &gpus);
    return gpus.count;
}

int64_t devices_smallest_memory(int root_fd)
{
    inventory gpus;
    if (find_gpus(root_fd, &gpus) == GPU_NVIDIA) {
        /* A rank would have only a slice of the GPU. */
        const char *list = getenv("CUDA_VISIBLE_DEVICES");
        return list && strncmp(list, "MIG-", 4) == 0 ? 0 : nvml_smallest_memory(NVML_TIMEOUT_MS);
    }
    int64_t smallest = 0;
    for (int i = 0; i < gpus.count; i++) {
        int64_t n_bytes = gpus.items[i].n_bytes;
        if (n_bytes > 0 && (smallest == 0 || n_bytes < smallest))
            smallest = n_bytes;
    }
    return smallest;
}
