/* Asking Slurm about this job, through scontrol. */
#ifndef MUSTER_LAUNCH_SCHEDULER_H
#define MUSTER_LAUNCH_SCHEDULER_H

#include <stdbool.h>

#include "muster.h"

enum {
    SCHEDULER_ID_SIZE = 32
};

typedef enum {
    SLURM_UNKNOWN, /* this is no Slurm job, or scontrol did not answer */
    SLURM_RUNNING,
    SLURM_TIMED_OUT,
    SLURM_ENDING, /* cancelled, preempted, or requeued already */
} slurm_state;

/* How a job in which no rank failed was cut short. */
typedef enum {
    CUT_BY_WARNING, /* the ranks left by themselves */
    CUT_BY_SIGNAL,
    CUT_WITH_LEADER_LOST,
} cut_kind;

/* The job as squeue shows it, or "" outside one. An array's own id is also that of one of its
 * tasks, and would stand for all; so a task is named as in 12_3. */
void scheduler_name_job(char out[SCHEDULER_ID_SIZE]);

bool scheduler_should_requeue(slurm_state state, cut_kind cut);

/* Both block, for some seconds at most. */
slurm_state scheduler_ask(void);
int scheduler_requeue(muster_error *err);

#endif
