#!/bin/bash
# sbatch --account=PROJECT lumi.sbatch IMAGE train.py [ARGS...]
#
# For LUMI-G, with the bin folder of `make dist` on PATH. It follows LUMI's documentation, and has
# not run on LUMI. muster binds each of the 8 ranks of a node to its 7 cores, moves MIOpen's cache
# off Lustre, and runs the image's $WITH_CONDA.
#SBATCH --partition=standard-g
#SBATCH --nodes=2
#SBATCH --gpus-per-node=8
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=56
#SBATCH --mem=480G
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

# Binds the file systems and what Slingshot needs into the image.
module use /appl/local/laifs/modules
module load lumi-aif-singularity-bindings

# Otherwise RCCL picks the management network, and hangs.
export NCCL_SOCKET_IFNAME=hsn0,hsn1,hsn2,hsn3

# LUMI's images bring their own ROCm, which the host's is not to replace.
exec muster run --requeue --container "$1" --container-args '--rocm=false' "${@:2}"
