#!/bin/bash
#SBATCH -N 2 --ntasks-per-node=2 --gres=gpu:2
srun -N1 -n2 sh -c 'echo first; sleep 0.5; echo second; sleep 0.5; seq 50000; touch went-on' 2>/dev/null | head -n 1
echo "status ${PIPESTATUS[0]}"
ls went-on
