#!/bin/bash
#SBATCH -N 2 --ntasks-per-node=2 --gres=gpu:2
seq 300000 | srun -i 2 sh -c '[ $SLURM_PROCID != 2 ] || wc -l'
