#!/bin/bash
#SBATCH -N 2 --ntasks-per-node=2 --gres=gpu:2
scontrol show hostnames 'a,n[08-10,3],r[1-2]x[1-2]' | xargs
scontrol show hostname "$SLURM_NODELIST" | xargs
scontrol show hostnames | head -n 1
scontrol show job "$SLURM_JOB_ID" | grep -o 'NumNodes=[0-9]*'
srun true
