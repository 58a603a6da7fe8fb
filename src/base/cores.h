/* How many of the machine's cores one rank should keep busy. A core here is a logical CPU. */
#ifndef MUSTER_BASE_CORES_H
#define MUSTER_BASE_CORES_H

/* Counts of cores. 0 means that there is no such limit, or that it could not be read. */
typedef struct {
    int n_allowed;  /* in the calling thread's affinity mask */
    int n_launcher; /* in the parent process's affinity mask */
    int n_cpuset;   /* in the cgroup's cpuset */
    int n_quota;    /* the tightest CPU quota of the cgroup and its ancestors; a fraction of a
                       core is dropped, unless it is all there is */
    int n_ranks;    /* on this node: LOCAL_WORLD_SIZE, or else LOCAL_SIZE */
} cores;

/* Reads /proc and /sys under root, which is "" for this machine's own. */
cores cores_probe(const char *root);

/* This rank's share, at least 1.
 *
 * The ranks of a node divide what their launcher was given, and none uses more than its own mask.
 * A narrow mask alone cannot tell a rank that is bound to its share from a job that was given part
 * of a node, but the parent's can: only in the first case is it wider. */
int cores_share(cores found);

#endif
