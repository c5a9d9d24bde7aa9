#!/bin/bash
#SBATCH --ntasks-per-node=2 --gres=gpu:2
for i in 1 2 3 4 5; do
  srun -n1 --exclusive --gpus=1 sh -c 'mkdir card$CUDA_VISIBLE_DEVICES && sleep 0.5 && rmdir card$CUDA_VISIBLE_DEVICES && echo alone' 2>/dev/null &
done
wait
