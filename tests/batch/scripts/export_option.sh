#!/bin/bash
#SBATCH -N 2 --ntasks-per-node=2 --gres=gpu:2
export A=1 B=2
for choice in ALL NONE A ALL,B=3,C=4 C=4; do
  srun -n 2 --export=$choice /bin/sh -c 'echo "${A-unset} ${B-unset} ${C-unset} $SLURM_NTASKS"' | uniq
done
