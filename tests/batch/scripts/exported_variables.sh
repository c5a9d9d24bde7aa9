#!/bin/bash
#SBATCH -N 2 --ntasks-per-node=2 --gres=gpu:2
export SHOWN=$'a "b" \'c\' $(d) \\ *\nsecond line' EMPTY=
HIDDEN=1
greet() { echo "hello $1"; }
export -f greet
unset HOME
ONCE=1 srun -n 2 bash -c 'echo "$SHOWN|${EMPTY-unset}|${HIDDEN-unset}|$ONCE|$(env | grep -c ^HOME=)"; greet you' | sort
