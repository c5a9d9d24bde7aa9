#!/bin/bash
#SBATCH -N 2 --ntasks-per-node=2 --gres=gpu:2
nodes=($(scontrol show hostnames "$SLURM_JOB_NODELIST"))
srun -N1 -n1 -w "${nodes[1]}" sh -c 'echo "$SLURM_PROCID $SLURM_LOCALID $SLURM_NODEID $SLURMD_NODENAME"'
srun --nodes=1 --ntasks=2 --exclude="${nodes[0]}" sh -c 'echo "$SLURM_PROCID $SLURM_LOCALID $SLURM_NODEID $SLURMD_NODENAME"' | sort
srun -N1 -n1 --relative=1 sh -c 'echo "$SLURM_PROCID $SLURM_LOCALID $SLURM_NODEID $SLURMD_NODENAME"'
srun -n 2 --nodelist "${nodes[1]},${nodes[0]}" sh -c 'echo "$SLURM_PROCID $SLURM_LOCALID $SLURM_NODEID $SLURMD_NODENAME"' | sort
