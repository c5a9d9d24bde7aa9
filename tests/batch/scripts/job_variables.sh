#!/bin/bash
#SBATCH -N 2 --ntasks-per-node=2 --gres=gpu:2 -J trial
for name in JOB_NAME NNODES JOB_NUM_NODES NTASKS NPROCS NTASKS_PER_NODE TASKS_PER_NODE GPUS_ON_NODE GTIDS STEP_ID; do
  name=SLURM_$name
  echo "$name=${!name-unset}"
done
echo "cards $CUDA_VISIBLE_DEVICES"
[ "$SLURM_JOB_ID" = "$SLURM_JOBID" ] && [ "$SLURM_SUBMIT_DIR" = "$PWD" ] && [ -d "$TMPDIR" ] && srun true
