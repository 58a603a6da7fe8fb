/* How many GPUs a process started from here could use. No driver is loaded. */
#ifndef MUSTER_PROBE_DEVICES_H
#define MUSTER_PROBE_DEVICES_H

/* Counts the NVIDIA GPUs, or if there are none the AMD GPUs, whose device files this process may
 * open and that the *_VISIBLE_DEVICES variables leave. root_fd is the folder that stands for "/".
 * What cannot be read counts as no GPU. */
int devices_count_gpus(int root_fd);

#endif
