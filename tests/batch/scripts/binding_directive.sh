#!/bin/bash
#SBATCH --ntasks-per-node=2 --gres=gpu:2 --gpu-bind=map_gpu:1,0
srun sh -c 'echo "$SLURM_PROCID $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES"' | sort
