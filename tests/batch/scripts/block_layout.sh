#!/bin/bash
#SBATCH -N 2 --ntasks-per-node=2 --gres=gpu:2
srun sh -c 'echo "$SLURM_PROCID $SLURM_LOCALID $SLURM_NODEID $SLURMD_NODENAME"' | sort
