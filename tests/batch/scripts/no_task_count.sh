#!/bin/bash
#SBATCH -N 2 --gres=gpu:2
env | grep -E '^SLURM_(NTASKS|NPROCS|TASKS_PER_NODE)' | sort
srun sh -c 'env | grep -E "^SLURM_(NTASKS|NPROCS|TASKS_PER_NODE)"' | sort
