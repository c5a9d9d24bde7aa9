#!/bin/bash
#SBATCH --ntasks-per-node=2 --gres=gpu:2 -J files
srun -o both.txt sh -c 'echo out; echo err >&2' >/dev/null 2>&1
sort both.txt
srun --output=task-%t-%3s.txt --error=errors-%n.txt sh -c 'echo out $SLURM_PROCID; echo err >&2' >/dev/null 2>&1
grep . task-* errors-*
srun -n1 -o again.txt echo 1 >/dev/null
srun -n1 -o again.txt echo 2 >/dev/null
srun -n1 -o again.txt --open-mode=append echo 3 >/dev/null
cat again.txt
srun -o none echo lost
srun -o /dev/null echo lost
