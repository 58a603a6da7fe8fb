/* What `muster run` and `muster deepspeed` do once they have read their flags. */
#ifndef MUSTER_CLI_RUN_H
#define MUSTER_CLI_RUN_H

#include "cli/run_flags.h"

/* Runs the job, or rehearses it, and returns the exit status. */
int run_at(run_request *r, const site *s);

#endif
