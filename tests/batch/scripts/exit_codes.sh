#!/bin/bash
#SBATCH -N 2 --ntasks-per-node=2 --gres=gpu:2
srun sh -c 'exit $SLURM_PROCID' 2>/dev/null
echo "highest $?"
srun sh -c '[ $SLURM_PROCID != 2 ] || kill -SEGV $$' 2>/dev/null
echo "crashed $?"
srun sh -c '[ $SLURM_PROCID != 2 ] || kill -KILL $$; exit 200' 2>/dev/null
echo "both $?"
srun no-such-program 2>/dev/null
echo "missing $?"
srun /etc/passwd 2>/dev/null
echo "not a program $?"
srun sh -c 'exit 7' 2>/dev/null
