#!/bin/bash
#SBATCH --gpus=2 --ntasks-per-gpu=2
srun sh -c 'echo "$SLURMD_NODENAME"' | sort | uniq -c | xargs
