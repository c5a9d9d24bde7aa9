#!/bin/bash
#SBATCH --ntasks-per-node=2 --gres=gpu:4
for options in --gpus-per-task=1 --gpu-bind=map_gpu:3,1 --gpu-bind=mask_gpu:0x3,0xc --gpu-bind=per_task:2 --gpu-bind=closest --gres=gpu:2 --gpus-per-node=3; do
  echo "$options"
  srun $options sh -c 'echo "$SLURM_PROCID $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES"' | sort
done
