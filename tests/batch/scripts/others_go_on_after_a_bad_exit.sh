#!/bin/bash
#SBATCH -N 2 --ntasks-per-node=2 --gres=gpu:2
srun sh -c '[ $SLURM_PROCID != 3 ] || exit 5; sleep 1; echo finished' 2>/dev/null
echo "status $?"
