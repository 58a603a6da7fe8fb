/* How many GPUs and cores a process started from here could use. No driver is loaded. */
#ifndef MUSTER_PROBE_DEVICES_H
#define MUSTER_PROBE_DEVICES_H

/* Counts the NVIDIA GPUs, or if there are none the AMD GPUs, whose device files this process may
 * open and that the *_VISIBLE_DEVICES variables leave. root_fd is the folder that stands for "/".
 * What cannot be read counts as no GPU. */
int devices_count_gpus(int root_fd);

/* The cores in this process's affinity mask; at least 1. */
int devices_count_cores(void);

#endif
