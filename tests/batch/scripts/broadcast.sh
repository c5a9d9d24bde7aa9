#!/bin/bash
#SBATCH -N 2 --ntasks-per-node=2 --gres=gpu:2
printf '#!/bin/sh\necho "copy on $(hostname)"\n' >tool
chmod +x tool
sbcast -f tool "$PWD/copy"
srun -n 2 ./copy | sort
