"""The same stand-ins against a real kube-apiserver."""

import pytest

from sandbox.scenery import make_node
from tests.sandbox.rig import JOBS, eventually, job, job_phase, log_of, pods_of, task
from tests.support.controlplane import ControlPlane


@pytest.mark.controlplane
def test_a_job_runs_to_its_end_and_its_log_is_read(tmp_path):
    script = "echo rank $RANK; echo done"
    with ControlPlane(tmp_path) as plane, plane.stand_ins():
        plane.api.load([make_node("n1", 8), make_node("n2", 8)])
        tasks = task("master", gpus=8, script=script), task(gpus=8, script=script)
        plane.api.post(JOBS, job("pt", *tasks, plugins={"pytorch": []}))

        assert eventually(lambda: job_phase(plane, "pt") == "Completed")
        assert log_of(plane, "pt-worker-0") == b"rank 1\ndone\n"
        assert log_of(plane, "pt-worker-0", "tailLines=1&timestamps=true").endswith(b"Z done\n")

        plane.api.delete(f"{JOBS}/pt")
        assert eventually(lambda: not pods_of(plane, "pt"))
