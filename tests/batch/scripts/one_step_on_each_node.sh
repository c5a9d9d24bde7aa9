#!/bin/bash
#SBATCH -N 2 --ntasks-per-node=1 --gres=gpu:1
for i in 1 2; do srun -N1 -n1 sh -c 'hostname; sleep 3' >step$i & done
wait
sort step?
