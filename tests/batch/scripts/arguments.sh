#!/bin/bash
#SBATCH -N 2 --ntasks-per-node=2 --gres=gpu:2
srun -N1 -n1 -r1 printf '[%s]\n' 'a b' '' '$HOME' "it's" '*' -n $'x\ny' '\\'
srun -n1 -N1 -- echo -n --label
echo
