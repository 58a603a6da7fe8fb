/* Asking Slurm about this job, through scontrol. */
#ifndef MUSTER_LAUNCH_SCHEDULER_H
#define MUSTER_LAUNCH_SCHEDULER_H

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

/* The job as squeue shows it, or "" outside one. An array's own id is also that of one of its
 * tasks, and would stand for all; so a task is named as in 12_3. */
void scheduler_name_job(char out[SCHEDULER_ID_SIZE]);

/* Both block, for some seconds at most. */
slurm_state scheduler_ask(void);
int scheduler_requeue(muster_error *err);

#endif
