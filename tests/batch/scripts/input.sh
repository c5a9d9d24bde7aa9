#!/bin/bash
#SBATCH -N 2 --ntasks-per-node=2 --gres=gpu:2
printf 'a\nb\n' | srun wc -l
echo c | srun --input=none wc -l
seq 100000 | srun -N1 -n1 -r1 tail -n 1
srun -n 2 --input none echo closed <&-
echo d >text
srun -i text -n 2 cat
