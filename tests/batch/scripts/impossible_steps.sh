#!/bin/bash
#SBATCH -N 2 --ntasks-per-node=2 --gres=gpu:2
for options in "-N 3" "-w elsewhere" "-n1 -N1 --gres=gpu:3" "-n 0" "-n many" "--no-such-option" "-N1 -n1 -r 2"; do
  srun $options echo ran 2>/dev/null
  echo "$options: $?"
done
srun 2>/dev/null
echo "nothing: $?"
