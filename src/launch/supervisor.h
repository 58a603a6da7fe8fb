/* The process that owns a job's ranks; launcher.h says why it is a process of its own. */
#ifndef MUSTER_LAUNCH_SUPERVISOR_H
#define MUSTER_LAUNCH_SUPERVISOR_H

#include "launch/job.h"
#include "launch/launcher.h"
#include "launch/notes.h"

/* Starts the ranks, and returns when they and all their descendants are gone. Each byte read from
 * launcher_fd is a signal that the launcher received; at its end, everything is killed at once.
 * The caller has blocked SIGCHLD and zeroed *out. */
void supervisor_run(const job *j, const notes *n, int launcher_fd, outcome *out);

#endif
