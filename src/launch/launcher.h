/* Running a job on this node.
 *
 *   launcher          the process that the user started: takes signals, and reports
 *     supervisor      a session of its own: starts, watches and ends the ranks
 *       rank ...      a session each
 *
 * A process cannot clean up after its own SIGKILL, so there are two, and each sweeps up if the
 * other dies. A signal from the terminal, or to the launcher's group, reaches the launcher alone,
 * so the ranks get it once. They share its standard streams, and since the terminal is not their
 * controlling one, any of them may read it. */
#ifndef MUSTER_LAUNCH_LAUNCHER_H
#define MUSTER_LAUNCH_LAUNCHER_H

#include "diagnose/finding.h"
#include "launch/job.h"

typedef struct {
    int status;      /* to exit with */
    finding finding; /* why that is not 0 */
    int n_survivors; /* processes that SIGKILL did not end */
} outcome;

/* Runs the job to its end. For a single-threaded program that exits afterwards: it forks, and
 * leaves signals blocked so that none cuts the report short. */
void launcher_run(const job *j, outcome *out);

#endif
