#!/bin/bash
#SBATCH -N 2 --ntasks-per-node=2 --gres=gpu:2
srun --wait=1 sh -c '[ $SLURM_PROCID = 0 ] || { sleep 60; echo finished; }' 2>/dev/null
echo "status $?"
