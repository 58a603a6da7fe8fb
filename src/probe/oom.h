/* Whether the kernel's OOM killer has struck, from the counters of cgroup v1, v2 or the host. They
 * count victims without naming them. `root` is "" for this machine's own /proc and /sys. */
#ifndef MUSTER_PROBE_OOM_H
#define MUSTER_PROBE_OOM_H

#include <stdint.h>

enum {
    OOM_MAX_LEVELS = 16
};

/* The counters at one moment; -1 for one that is missing. Plain data. */
typedef struct {
    int64_t n_host_kills;
    int64_t n_own_kills;            /* in this process's cgroup */
    int64_t n_hits[OOM_MAX_LEVELS]; /* of the limit of that cgroup, then of each ancestor's */
} oom_mark;

typedef enum {
    OOM_UNKNOWN,   /* no counter can be read, as before Linux 4.13 */
    OOM_NONE,      /* it has killed nothing */
    OOM_ELSEWHERE, /* it has killed, but only outside this process's cgroup */
    OOM_ON_HOST,   /* it has killed on this host, and no cgroup says whom */
    OOM_HERE,      /* it has killed in this process's cgroup */
} oom_verdict;

typedef struct {
    oom_verdict verdict;
    int64_t limit_bytes; /* the cgroup limit that was reached; 0 if none was seen to be */
    char cgroup[512];    /* whose limit that is */
    int64_t host_bytes;  /* 0 if unknown */
} oom_news;

oom_mark oom_mark_now(const char *root);

/* What has happened since the mark, which this process made in the same cgroup. */
oom_news oom_since(const oom_mark *mark, const char *root);

#endif
