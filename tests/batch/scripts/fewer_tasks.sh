#!/bin/bash
#SBATCH -N 2 --ntasks-per-node=2 --gres=gpu:2
for options in "-n 1" "-n 2" "-n 3" "-N 1 -n 2" "-N2 -n2" "--ntasks-per-node=1 -n 2"; do
  echo "$options"
  srun $options sh -c 'echo "$SLURM_PROCID $SLURM_LOCALID $SLURM_NODEID $SLURMD_NODENAME"' 2>/dev/null | sort
done
