#!/bin/bash
#SBATCH -N 2 --ntasks-per-node=2 --gres=gpu:2 -J steps
srun true
srun bash -c 'for name in STEP_ID STEPID STEP_NUM_NODES STEP_NUM_TASKS STEP_TASKS_PER_NODE NNODES NTASKS NPROCS GTIDS; do
  name=SLURM_$name
  echo -n "$name=${!name-unset} "
done
[ "$SLURM_TASK_PID" = $$ ] && scontrol show hostnames "$SLURM_STEP_NODELIST" | xargs' | sort
