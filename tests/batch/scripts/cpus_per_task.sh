#!/bin/bash
#SBATCH --ntasks-per-node=2 -c 3 --mem=2G --gres=gpu:1
echo "$SLURM_CPUS_PER_TASK $SLURM_CPUS_ON_NODE $SLURM_JOB_CPUS_PER_NODE $SLURM_MEM_PER_NODE"
srun -c 2 sh -c 'echo $SLURM_CPUS_PER_TASK'
