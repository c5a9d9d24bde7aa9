#!/bin/bash
#SBATCH -N 2 --ntasks-per-node=2 --gres=gpu:2
SLURM_NNODES=1 SLURM_JOB_NUM_NODES=1 SLURM_NTASKS=2 srun hostname
TMPDIR=$PWD/made-for-tasks srun -n 2 sh -c '[ -d "$TMPDIR" ] && echo there'
srun -N 2 -n 2 --gpus=1 true 2>/dev/null
