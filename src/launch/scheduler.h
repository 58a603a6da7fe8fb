/* Asking Slurm about this job, through scontrol. */
#ifndef MUSTER_LAUNCH_SCHEDULER_H
#define MUSTER_LAUNCH_SCHEDULER_H

#include "muster.h"

typedef enum {
    SLURM_UNKNOWN, /* this is no Slurm job, or scontrol did not answer */
    SLURM_RUNNING,
    SLURM_TIMED_OUT,
    SLURM_ENDING, /* cancelled, preempted, or requeued already */
} slurm_state;

/* Both block, for some seconds at most. */
slurm_state scheduler_ask(void);
int scheduler_requeue(muster_error *err);

#endif
