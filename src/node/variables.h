/* The variables that tell a rank who it is, in the words of torchrun, Slurm and Open MPI. */
#ifndef MUSTER_NODE_VARIABLES_H
#define MUSTER_NODE_VARIABLES_H

#include "node/job.h"
#include "node/protocol.h"

/* In every rank: the id of its run. */
#define VARIABLE_RUN "MUSTER_RUN"

/* Adds those of the assignment's rank number `index`, which are to be set over `environment`. */
void variables_list(const job *j, const assignment *a, int index, const word_list *environment,
                    word_list *out);

/* Adds those that all ranks get where `environment` lacks them, and those of --debug. */
void variables_list_defaults(const job *j, const assignment *a, const word_list *environment,
                             word_list *out);

/* Takes away what no rank should inherit. */
void variables_drop_private(word_list *environment);

#endif
