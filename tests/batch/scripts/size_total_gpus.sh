#!/bin/bash
#SBATCH --gpus=8 -n 2
srun sh -c 'echo "$SLURMD_NODENAME"' | sort | uniq -c | xargs
