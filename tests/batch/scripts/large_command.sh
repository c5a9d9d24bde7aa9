#!/bin/bash
#SBATCH -N 2 --ntasks-per-node=2 --gres=gpu:2
export FIRST=$(seq -s, 15000) SECOND=$(seq -s: 15000)
srun -N1 -n1 -r1 sh -c 'echo $# ${#FIRST} ${#SECOND}' $(printf '/data/shards/train-%06d.tar ' $(seq 6000))
