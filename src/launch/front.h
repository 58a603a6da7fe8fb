/* The process that the user, srun or ssh has started. Leader and followers are all fronts.
 *
 *   front             takes signals; leads the job, or passes messages to the one that does
 *     supervisor      a session of its own: starts, watches and ends the node's ranks
 *       rank ...      a session each
 *
 * A process cannot clean up after its own SIGKILL, so there are two, and each sweeps up if the
 * other dies. A signal from the terminal, or to the front's group, reaches the front alone, so the
 * ranks get it once. They share its standard input, and since the terminal is not their
 * controlling one, any of them may read it. */
#ifndef MUSTER_LAUNCH_FRONT_H
#define MUSTER_LAUNCH_FRONT_H

#include <signal.h>

#include "node/folder.h"
#include "node/job.h"
#include "node/protocol.h"

typedef struct {
    int signal_fd;
    sigset_t ignored; /* as the process was started */
    int64_t last_ms[NSIG];
    pid_t supervisor; /* 0 if there is none, or no more */
    bool has_lost_supervisor;
    run_folder folder;
} front;

/* Blocks signals for good, so that none cuts the report short. Call it before any thread starts. */
int front_open(front *f, muster_error *err);

/* The next signal that is meant for the job, or SIGCHLD; 0 if there is none. */
int front_next_signal(front *f);

/* Whether the signal asks the job to end. */
bool front_is_stop(int signal_number);

/* Stops this process as SIGTSTP would have. SIGCONT is the next signal. */
void front_suspend(void);

/* Forks, so call it before any thread starts. NULL on failure. */
channel *front_start_supervisor(front *f, const job *j, muster_error *err);

/* For when the supervisor's channel has ended of itself. Returns the job's exit status. */
int front_explain_loss(front *f, const char *host, finding *out);

/* Returns once the node's processes are gone. The supervisor's channel must be closed. */
void front_close(front *f);

#endif
