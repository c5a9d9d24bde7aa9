#!/bin/bash
#SBATCH -N 2 --ntasks-per-node=1 --gres=gpu:1
srun -l --overcommit -n 12 --ntasks-per-node=6 echo hi | sort
