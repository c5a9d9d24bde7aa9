#!/bin/bash
#SBATCH -N 2 --ntasks-per-node=2 --gres=gpu:2
srun sh -c 'echo ready; sleep 60; echo finished' >seen 2>/dev/null &
until [ "$(grep -c ready seen)" = 4 ]; do sleep 0.1; done 2>/dev/null
kill $!
wait $!
echo "status $?"
sort seen
