/* Asking NVIDIA's driver, through the library that comes with it. */
#ifndef MUSTER_PROBE_NVML_H
#define MUSTER_PROBE_NVML_H

#include <stdint.h>

/* The memory of the smallest GPU; 0 if there is no answer in time. A stuck driver can hold its
 * caller for good, so a child process asks: call this only while there is one thread. */
int64_t nvml_smallest_memory(int timeout_ms);

#endif
