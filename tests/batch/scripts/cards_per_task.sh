#!/bin/bash
#SBATCH -N 2 --ntasks-per-node=2 --gpus-per-task=2
echo "$CUDA_VISIBLE_DEVICES"
srun sh -c 'echo "$SLURM_PROCID $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES"' | sort
