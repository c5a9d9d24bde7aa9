#!/bin/bash
#SBATCH -N 2 --ntasks-per-node=2 --gres=gpu:2
echo "script on $(hostname) as $SLURM_PROCID $SLURM_LOCALID $SLURM_NODEID $SLURMD_NODENAME"
srun hostname | sort
