#!/bin/bash
#SBATCH -N 2 --ntasks-per-node=2 --gres=gpu:2
srun sh -c 'trap "echo got; exit 3" USR1; echo ready; for i in $(seq 600); do sleep 0.1; done' >seen 2>/dev/null &
until [ "$(grep -c ready seen)" = 4 ]; do sleep 0.1; done 2>/dev/null
kill -USR1 $!
wait $!
echo "status $?"
sort seen
