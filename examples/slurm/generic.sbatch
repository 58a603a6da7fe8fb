#!/bin/bash
# sbatch generic.sbatch train.py [ARGS...]
#
# muster calls srun itself and starts a rank for each GPU. To run in an image, export
# MUSTER_CONTAINER=/path/to/image.sif. Five minutes before the time limit, engine.should_stop turns
# true; when the script has saved and left, the job is queued again.
#SBATCH --nodes=2
#SBATCH --gpus-per-node=4
#SBATCH --exclusive
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

# B: and exec send the warning to muster alone, which passes it on to the ranks.
exec muster run --requeue "$@"
