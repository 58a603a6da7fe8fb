/* What was seen of one rank of a running job, at one moment. */
#ifndef MUSTER_DIAGNOSE_SIGHT_H
#define MUSTER_DIAGNOSE_SIGHT_H

typedef enum {
    SIGHT_UNKNOWN, /* its node did not answer */
    SIGHT_RUNNING,
    SIGHT_STOPPED, /* by a signal or a debugger */
    SIGHT_BLOCKED, /* in the kernel, beyond the reach of signals */
    SIGHT_EXITED,
} sight_state;

/* No string is NULL. A rank's sight is at its index in an array. */
typedef struct {
    const char *host;
    int pid;
    sight_state state;
    const char *look;  /* from look() in inside/look.py; "" if the rank did not answer */
    const char *dump;  /* faulthandler's stacks, taken only if it did not; or "" */
    const char *pulse; /* the last that pulse() gave, perhaps long ago; or "" */
} sight;

#endif
