/* This process's memory cgroup, of either version, and its ancestors. */
#ifndef MUSTER_PROBE_CGROUP_H
#define MUSTER_PROBE_CGROUP_H

#include <limits.h>

#include "base/text.h"

typedef struct {
    const char *root;
    bool is_v1;
    char path[PATH_MAX]; /* "" for the top */
} cgroup;

/* `root` is "" for this machine's own /proc and /sys. False if no cgroup binds the process. */
bool cgroup_find_own(const char *root, cgroup *out);

/* Moves to the parent; false at the top. */
bool cgroup_climb(cgroup *at);

/* Where its files are. It may not exist: a container can see its host's path while only its own
 * cgroup is mounted, at the top. The caller clears it. */
text cgroup_folder(const cgroup *at);

#endif
