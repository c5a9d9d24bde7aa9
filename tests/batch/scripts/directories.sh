#!/bin/bash
#SBATCH -N 2 --ntasks-per-node=2 --gres=gpu:2
cd /etc
srun pwd | uniq -c | xargs
srun --chdir=/tmp pwd | uniq -c | xargs
srun -D /usr sh -c 'echo $PWD' | uniq -c | xargs
