#!/bin/bash
#SBATCH -n 4 --ntasks-per-gpu=2 --gres=gpu:2
srun sh -c 'echo "$SLURMD_NODENAME"' | sort | uniq -c | xargs
