/* A supervisor's ranks, for one round: starting and signalling them, and telling their fates. */
#ifndef MUSTER_NODE_CREW_H
#define MUSTER_NODE_CREW_H

#include <sys/types.h>

#include "node/outlet.h"
#include "node/setup.h"
#include "probe/oom.h"

typedef struct {
    int number, local_number;
    pid_t pid;       /* 0 until it has started */
    pid_t inner_pid; /* its Python's, while that is connected; else 0 */
    pid_t shown_pid; /* the last of those two that was known */
    outlet outlet;
    int informant_fd;
    bool is_leaving, has_exited;
    bool is_ended; /* muster chose to signal it, so the way it exits says nothing */
    int wait_status;
    int64_t peak_bytes;
    text exception, traceback;
    text pulse, look;
    bool owes_look;
} rank;

/* Zero-initialise one, and release it with crew_clear(), after a failure too. */
typedef struct {
    channel *leader;
    const assignment *share;
    setup setup;
    rank *ranks;
    int n_ranks, n_running;
    oom_mark oom;
} crew;

/* Does all that can fail before a rank runs. Keeps the pointers. */
int crew_prepare(crew *c, const job *j, const assignment *share, const run_folder *folder,
                 channel *leader, muster_error *err);

/* On failure, the ranks that did start are still running. */
int crew_start(crew *c, muster_error *err);

/* Takes what the rank's informant has said. */
void crew_listen(crew *c, rank *r);

/* Reaps every child that has exited. */
void crew_reap(crew *c);

/* Returns the bytes that went to the leader. */
size_t crew_pass_output(crew *c, rank *r, stream s);
void crew_drain_output(crew *c);

void crew_signal(const crew *c, int signal_number);

/* SIGTERM, or SIGKILL, of muster's own accord. Ranks that are leaving already can be left to it,
 * since their own status is wanted. */
void crew_end(crew *c, int signal_number, bool spares_leaving);

void crew_clear(crew *c);

#endif
