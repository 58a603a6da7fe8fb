/* The GPUs that Slurm has granted a job, and how to ask srun for all of them with one task a node.
 */
#ifndef MUSTER_LAUNCH_GRANT_H
#define MUSTER_LAUNCH_GRANT_H

#include "launch/site.h"

/* On all the site's members together, where the job asked for a total or for each task; else 0. */
int grant_count_gpus(const site *s);

/* On one member, as far as can be told from here; 0 if not at all. */
int grant_guess_gpus(const site *s, int index);

/* Adds srun's flag for them, if one is needed. */
void grant_add_flag(const site *s, word_list *command);

/* Whether the step should share its CPUs and GPUs with others, rather than wait for them. */
bool grant_may_overlap(const site *s);

#endif
