/* Which CPUs lie together, and which lie near a device. root_fd stands for "/". */
#ifndef MUSTER_PROBE_TOPOLOGY_H
#define MUSTER_PROBE_TOPOLOGY_H

#include "probe/cpus.h"

typedef enum {
    TOPOLOGY_CORE,  /* the threads of a physical core; if unknown, each CPU is one */
    TOPOLOGY_CACHE, /* what shares a last-level cache; if unknown, there is one */
    TOPOLOGY_SOCKET /* if unknown, there is one */
} topology_level;

/* Takes the lowest CPU out of *rest, with all there that share the level with it, and returns
 * them. Empty if *rest is. */
cpus topology_take(int root_fd, topology_level level, cpus *rest);

/* The CPUs of a PCI device's NUMA node; empty if that is unknown. */
cpus topology_near(int root_fd, const char *address);

/* The members of `among` that share a socket with any of `near`. */
cpus topology_widen(int root_fd, const cpus *near, const cpus *among);

#endif
