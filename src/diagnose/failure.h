/* Which rank failed first, and what to say about it.
 *
 * The order of exits misleads. A rank that raises an exception closes its connections while Python
 * shuts down, and its peers can die of that and be gone before it is. So a rank is timed by when it
 * began to leave, and one that only lost a peer is blamed only if no other failed by itself. */
#ifndef MUSTER_DIAGNOSE_FAILURE_H
#define MUSTER_DIAGNOSE_FAILURE_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "diagnose/finding.h"

/* What is known of one rank's life. Zero-initialise one; failure_forget() releases it. */
typedef struct {
    const char *host;
    pid_t pid;
    bool exited;
    int wait_status; /* as from waitpid(), once it has exited */
    bool ended;      /* muster chose to signal it, so the way it exited says nothing */
    int64_t turn;    /* counts from 1, in the order in which ranks began to leave; else 0 */
    char *exception; /* "Type: message" of the uncaught exception, or NULL */
    finding *death;  /* from death.h. NULL will do for a rank that cannot be blamed */
} rank_fate;

typedef struct {
    const rank_fate *ranks;
    int n_ranks;
    int stop_signal;      /* the signal with which the user asked the job to stop, or 0 */
    const finding *stall; /* one that lasted until the failure; or NULL */
} job_fate;

/* Whether the rank has failed or is failing, unless muster ended it. */
bool failure_has_begun(const rank_fate *rank);

/* The same, for a reason of its own. */
bool failure_is_own(const rank_fate *rank);

/* The rank to blame, or -1 if none has failed. */
int failure_find_first(const rank_fate *ranks, int n_ranks);

/* Returns the job's exit status, and unless that is 0 explains it in the zeroed *out. */
int failure_explain(const job_fate *job, finding *out);

void failure_forget(rank_fate *rank);

#endif
