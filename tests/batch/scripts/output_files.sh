#!/bin/bash
#SBATCH --ntasks-per-node=2 --gres=gpu:2 -J files
# Berth's log has a copy of each file, so the lines that begin with # are not compared.
srun -o both.txt sh -c 'echo "# out"; echo "# err" >&2'
sort both.txt | xargs echo both
srun --output=task-%t-%3s.txt --error=errors-%n.txt sh -c 'echo "# out $SLURM_PROCID"; echo "# err" >&2'
grep . task-* errors-*
echo "captured [$(srun -n1 -o again.txt echo "# 1")]"
srun -n1 -o again.txt echo "# 2"
srun -n1 -o again.txt --open-mode=append echo "# 3"
xargs echo again <again.txt
srun -o none echo lost
srun -o /dev/null echo lost
