/* What bounds the memory and the disk of this process. `root` is "" for this machine's own /proc
 * and /sys. What cannot be read is left out, and so is unknown. */
#ifndef MUSTER_PROBE_CAPACITY_H
#define MUSTER_PROBE_CAPACITY_H

#include <stdbool.h>
#include <stdint.h>

enum {
    CAPACITY_MAX_MEMORIES = 6
};

typedef struct {
    int64_t id; /* above 0; the same in every process that draws on it, and on no other host */
    int64_t limit_bytes;
    int64_t used_bytes;  /* by all processes, without the caches that the kernel would reclaim */
    int64_t slack_bytes; /* beyond the limit, and better not used: swap, or root's reserve */
    char source[256];    /* where the limit comes from, in printable words */
} capacity;

/* Fills in the host's memory, then each limit of this process's cgroup and of its ancestors that
 * is lower than that. Returns how many there are. */
int capacity_list_memories(const char *root, capacity out[CAPACITY_MAX_MEMORIES]);

/* The resident memory of this process that no file backs; 0 if that is unknown. */
int64_t capacity_own_bytes(const char *root);

/* Sets *out to the free space of the file system that has the folder, or would have it once made,
 * and returns whether that is known. Either way *is_memory says whether its files take memory. */
bool capacity_read_disk(const char *root, const char *folder, capacity *out, bool *is_memory);

#endif
