#!/bin/bash
#SBATCH -N 2 --exclusive
srun sh -c 'echo "$SLURMD_NODENAME"' | sort | uniq -c | xargs
