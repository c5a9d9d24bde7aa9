#!/bin/bash
#SBATCH -N 2 --ntasks-per-node=2 --gres=gpu:2
srun --cpu-bind=none --mpi=none -u --jobid "$SLURM_JOB_ID" -J inner --mem=0 -c 1 --quiet --time 5 --cpu_bind none -Qul -n2 echo ran 2>/dev/null | sort
srun --kill --ntasks-per-n 2 --unbuf echo shortened
