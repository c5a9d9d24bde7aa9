#!/bin/bash
#SBATCH -N 1 --ntasks-per-node=2 --ntasks-per-socket=1 --gres=gpu:2
srun sh -c 'echo "$SLURMD_NODENAME"' | sort | uniq -c | xargs
