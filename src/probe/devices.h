/* The GPUs that a process started from here could use. */
#ifndef MUSTER_PROBE_DEVICES_H
#define MUSTER_PROBE_DEVICES_H

#include <stdint.h>

enum {
    DEVICES_MAX_GPUS = 256
};

typedef enum {
    GPU_NONE,
    GPU_NVIDIA,
    GPU_AMD,
} gpu_vendor;

/* Plain data. GPU i is what torch calls cuda:i. */
typedef struct {
    gpu_vendor vendor;
    int count;
    char addresses[DEVICES_MAX_GPUS][16]; /* on the PCI bus, as sysfs names it; "" if unknown */
} gpu_list;

/* Lists the NVIDIA GPUs, or if there are none the AMD GPUs, whose device files this process may
 * open and that the *_VISIBLE_DEVICES variables leave. root_fd is the folder that stands for "/".
 * What cannot be read counts as no GPU, and with none the vendor is GPU_NONE. No driver is loaded.
 */
void devices_list_gpus(int root_fd, gpu_list *out);

int devices_count_gpus(int root_fd);

/* The memory of the smallest GPU whose device file this process may open; 0 if that is unknown.
 * For NVIDIA's, see nvml.h. */
int64_t devices_smallest_memory(int root_fd);

#endif
