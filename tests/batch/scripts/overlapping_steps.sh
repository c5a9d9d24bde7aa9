#!/bin/bash
#SBATCH --ntasks-per-node=2 --gres=gpu:2
srun sh -c 'touch began; until [ -e done ]; do sleep 0.1; done' &
until [ -e began ]; do sleep 0.1; done
srun --overlap -n1 touch done
wait $!
