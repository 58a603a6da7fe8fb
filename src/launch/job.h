/* A job, as plain data: what its ranks run, and where they meet. */
#ifndef MUSTER_LAUNCH_JOB_H
#define MUSTER_LAUNCH_JOB_H

#include <stdbool.h>

enum {
    JOB_MAX_RANKS = 1024
};

typedef struct {
    char *const *argv; /* ends with NULL; argv[0] is a path */
    bool is_python;    /* argv[0] is an interpreter, so the ranks can leave notes */
    int n_ranks;
    const char *master_addr;
    int master_port; /* 0 for a free one */
    int stop_ms;     /* how long ranks may take once the user has told the job to stop */
    int grace_ms;    /* how long a process may take once muster has chosen to end it */
} job;

#endif
