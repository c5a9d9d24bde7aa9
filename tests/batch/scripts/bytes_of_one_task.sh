#!/bin/bash
#SBATCH -N 2 --ntasks-per-node=2 --gres=gpu:2
last=$(scontrol show hostnames | tail -n 1)
srun -N1 -n1 printf 'a\0b\377' | od -An -tx1
srun -N1 -n1 -w "$last" printf 'a\0b\377' | od -An -tx1
