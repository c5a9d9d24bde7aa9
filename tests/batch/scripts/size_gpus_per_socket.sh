#!/bin/bash
#SBATCH -N 1 -n 2 --sockets-per-node=2 --gpus-per-socket=1
srun sh -c 'echo "$SLURMD_NODENAME"' | sort | uniq -c | xargs
