"""A batch script starts its tasks on the local demo's nodes too."""

import pytest

from tests.support.cluster_objects import node

pytestmark = pytest.mark.linux

SCRIPT = """#!/bin/bash
#SBATCH -N 2 --ntasks-per-node=2 --gres=gpu:1
greet() { echo "$SLURM_PROCID of $SLURM_NTASKS on $BERTH_NODE_RANK"; }
export -f greet
srun bash -c greet | sort
echo in | srun -N1 -n1 -r1 sh -c 'cat; exit 3' 2>/dev/null
"""


def test_srun_reaches_every_pod(local_lab):
    local_lab.load(node("a"), node("b"), rule="flexible")
    found = local_lab.post("/scripts/parse", {"script": SCRIPT}).json()["job"]
    job = local_lab.run_until(local_lab.submit(1, 2, command=SCRIPT, batch=found["batch"]), "failed")
    log = local_lab.get(f"/jobs/{job['id']}/logs").json()["text"]
    assert (log, job["exitCode"]) == ("0 of 4 on 0\n1 of 4 on 0\n2 of 4 on 1\n3 of 4 on 1\nin\n", 3)
