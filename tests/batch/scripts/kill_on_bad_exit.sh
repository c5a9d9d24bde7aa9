#!/bin/bash
#SBATCH -N 2 --ntasks-per-node=2 --gres=gpu:2
srun --kill-on-bad-exit=1 sh -c '[ $SLURM_PROCID != 3 ] || { sleep 1; exit 5; }; sleep 60; echo finished' 2>/dev/null
echo "status $?"
SLURM_KILL_BAD_EXIT=1 srun sh -c '[ $SLURM_PROCID != 0 ] || { sleep 1; exit 5; }; sleep 60; echo finished' 2>/dev/null
echo "status $?"
srun -K0 sh -c '[ $SLURM_PROCID != 0 ] || exit 5; sleep 1; echo finished' 2>/dev/null
