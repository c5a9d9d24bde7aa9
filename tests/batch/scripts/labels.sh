#!/bin/bash
#SBATCH -N 2 --ntasks-per-node=2 --gres=gpu:2
srun -l sh -c 'echo out; echo err >&2' 2>&1 | sort
srun --label -N1 -n1 printf 'a\nb\n'
