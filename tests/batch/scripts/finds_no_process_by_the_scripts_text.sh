#!/bin/bash
#SBATCH -N 2 --ntasks-per-node=2 --gres=gpu:2
grep -l 'my_[s]erver.py' /proc/[0-9]*/cmdline || echo "none runs my_server.py"
srun grep -l 'my_[s]erver.py' /proc/1/cmdline 2>/dev/null
