/* Starting a program in a session of its own, and waiting for it. */
#ifndef MUSTER_NODE_CHILD_H
#define MUSTER_NODE_CHILD_H

#include <sys/types.h>

#include "muster.h"
#include "probe/cpus.h"

enum {
    CHILD_INHERITS = -1,
    CHILD_NULL = -2,
};

typedef struct {
    char *const *argv; /* argv[0] is a path */
    char *const *environment;
    int streams[3];    /* descriptors above 2, or the two values above */
    int kept_fd;       /* stays open under its own number, if above 0 */
    const cpus *cores; /* or NULL */
    bool dies_with_parent;
} child;

/* Returns once the program is running; if it cannot be run, no child is left. */
int child_start(const child *c, pid_t *out, muster_error *err);

/* Reaps it, unless the time runs out first. The caller has blocked SIGCHLD. */
bool child_await(pid_t pid, int timeout_ms, int *wait_status);

/* Lifts this process's limit on open files. Children start with the limit as it was. */
void child_lift_file_limit(void);

#endif
