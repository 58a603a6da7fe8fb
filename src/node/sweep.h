/* Ending whatever a job has left behind.
 *
 * The caller is a subreaper, so every orphan below it becomes its child, whatever session it has
 * moved to. Only children are signalled, since no other process can take their ids before they are
 * reaped; their own children then come up in turn. Children in the caller's own session are spared:
 * no rank's can be there, but a `tee` that the shell started before exec can. */
#ifndef MUSTER_NODE_SWEEP_H
#define MUSTER_NODE_SWEEP_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum {
    SWEEP_TICK_MS = 5,
    /* A process that is stuck in a driver or a file system may never die. */
    SWEEP_GIVE_UP_MS = 30000,
    SWEEP_MAX_ASKED = 4096,
};

typedef struct {
    int64_t term_ms, kill_ms;
    pid_t asked[SWEEP_MAX_ASKED]; /* those that have had their one SIGTERM */
    int n_asked;
    int n_survivors; /* at the end: those that even SIGKILL did not end */
} sweep;

/* Leftovers will get a moment to finish, then SIGTERM, and SIGKILL after grace_ms more. For 0,
 * SIGKILL at once. To call it again starts that anew. */
void sweep_begin(sweep *s, int grace_ms);

/* Call it every SWEEP_TICK_MS until it returns true. It reaps every child. */
bool sweep_step(sweep *s);

/* Kills them all, blocking. Returns the number of survivors. */
int sweep_now(void);

#endif
