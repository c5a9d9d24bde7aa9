#!/bin/bash
#SBATCH -N 2 --ntasks-per-node=2 --gres=gpu:2
srun sh -c 'printf "%s " $SLURM_PROCID; sleep 0.3; echo $SLURM_PROCID; seq 20000' >lines
grep ' ' lines | sort
sort lines | uniq -c | awk '$1 == 4' | wc -l
