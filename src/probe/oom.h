/* Whether the kernel's OOM killer has struck, from the counters of cgroup v1, v2 or the host. */
#ifndef MUSTER_PROBE_OOM_H
#define MUSTER_PROBE_OOM_H

#include <stdint.h>

/* The counters at one moment. Plain data. */
typedef struct {
    int64_t n_host_kills;
} oom_mark;

/* `root` is "" for this machine's own /proc and /sys. */
oom_mark oom_mark_now(const char *root);

#endif
