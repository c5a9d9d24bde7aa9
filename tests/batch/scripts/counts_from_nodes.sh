#!/bin/bash
#SBATCH -N 2 --gres=gpu:2 -c 2
for options in "" "-N 1" "-n 1" "--ntasks-per-node=2 -c 1" "-N 1 --ntasks-per-node 2 -c 1" "-n 4 -c 1" "--nodes=1-2"; do
  echo "options $options"
  srun $options sh -c 'echo "$SLURM_PROCID $SLURM_LOCALID $SLURM_NODEID $SLURMD_NODENAME"' 2>/dev/null | sort
done
