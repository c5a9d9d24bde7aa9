#!/bin/bash
#SBATCH -N 2 --ntasks-per-node=2 --gres=gpu:2
srun sh -c 'echo out; echo err >&2' 2>/dev/null
echo then
srun sh -c 'echo out; echo err >&2' 2>&1 >/dev/null
