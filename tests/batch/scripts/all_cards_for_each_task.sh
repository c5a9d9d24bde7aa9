#!/bin/bash
#SBATCH -N 2 --ntasks-per-node=2 --gres=gpu:2
srun sh -c 'echo "$SLURM_PROCID $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES"' | sort
