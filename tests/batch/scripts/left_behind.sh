#!/bin/bash
#SBATCH -N 2 --ntasks-per-node=2 --gres=gpu:2
srun sh -c 'sleep 60 & env -i sleep 60 & echo started' 2>/dev/null
echo "status $? after $((SECONDS / 30)) half minutes"
