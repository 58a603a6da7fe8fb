/* Running a job, wherever muster has been started. For a single-threaded program that exits
 * afterwards: these fork, leave signals blocked, and print. Each returns the exit status. */
#ifndef MUSTER_LAUNCH_LAUNCHER_H
#define MUSTER_LAUNCH_LAUNCHER_H

#include "launch/site.h"
#include "node/job.h"

int launcher_run(const job *j, const site *s);

/* Prints what launcher_run() would start. Asks no other host. */
int launcher_run_dry(const job *j, const site *s);

#endif
