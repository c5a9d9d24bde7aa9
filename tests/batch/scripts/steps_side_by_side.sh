#!/bin/bash
#SBATCH -N 2 --ntasks-per-node=2 --gres=gpu:2
for i in 1 2 3 4; do
  srun -N1 -n1 --exact --gres=gpu:1 sh -c 'echo "$SLURMD_NODENAME $CUDA_VISIBLE_DEVICES"; sleep 4' >step$i &
done
wait
sort step?
