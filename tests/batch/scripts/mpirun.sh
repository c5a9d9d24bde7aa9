#!/bin/bash
#SBATCH -N 2 --ntasks-per-node=2 --gres=gpu:2
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 SHOWN=yes
mpirun --bind-to none sh -c 'echo "$OMPI_COMM_WORLD_RANK/$OMPI_COMM_WORLD_SIZE $(hostname) $SHOWN"' | sort
