/* Starting one rank, with the variables that torchrun would give it. */
#ifndef MUSTER_LAUNCH_RANK_H
#define MUSTER_LAUNCH_RANK_H

#include <sys/types.h>

#include "launch/job.h"
#include "launch/notes.h"

/* Sets, in this process, the variables that all the job's ranks share. */
int rank_export_shared(const job *j, const notes *n, muster_error *err);

/* Starts a child that leads a session of its own and dies with this process. Returns once the
 * command is running; if it cannot be run, no child is left. */
int rank_start(const job *j, int local_rank, pid_t *out, muster_error *err);

#endif
