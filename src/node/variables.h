/* The variables that tell a rank who it is, in the words of torchrun, DeepSpeed, Slurm and Open
 * MPI. */
#ifndef MUSTER_NODE_VARIABLES_H
#define MUSTER_NODE_VARIABLES_H

#include "node/job.h"
#include "node/protocol.h"

/* In every rank: the id of its run. */
#define VARIABLE_RUN "MUSTER_RUN"

/* From muster.shim.runner: its own Python, and how the names begin, between spaces, of variables
 * that must reach other hosts. */
#define VARIABLE_CALLER "MUSTER_CALLER_PYTHON"
#define VARIABLE_EXPORTS "MUSTER_CALLER_EXPORTS"

/* Adds those of the assignment's rank number `index`, which are to be set over `environment`. */
void variables_list(const job *j, const assignment *a, int index, const word_list *environment,
                    word_list *out);

/* Adds those that all ranks get where `environment` lacks them, and those of --debug.
 * `n_cores` is a rank's share of the node's. */
void variables_list_defaults(const job *j, const assignment *a, int n_cores,
                             const word_list *environment, word_list *out);

/* Takes away what no rank should inherit. */
void variables_drop_private(word_list *environment);

#endif
