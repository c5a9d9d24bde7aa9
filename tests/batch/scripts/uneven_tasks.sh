#!/bin/bash
#SBATCH -N 2 -n 3 --gres=gpu:1
echo "$SLURM_NTASKS $SLURM_TASKS_PER_NODE"
srun sh -c 'echo "$SLURM_PROCID $SLURM_LOCALID $SLURM_NODEID $SLURMD_NODENAME"' | sort
