#!/bin/bash
#SBATCH -N 2 --ntasks-per-node=2 --gres=gpu:2
last=$(scontrol show hostnames | tail -n 1)
srun -N 1 -n 1 -w "$last" bash -c 'for name in NODEID NNODES JOB_NUM_NODES NTASKS NTASKS_PER_NODE TASKS_PER_NODE STEP_NODELIST; do
  name=SLURM_$name
  echo "$name=${!name-unset}"
done
scontrol show hostnames "$SLURM_NODELIST" | xargs
scontrol show hostnames "$SLURM_JOB_NODELIST" | xargs'
