"""Tests the sandbox as the demo uses it: with threads, demo data and a saved state."""

import signal
import subprocess
import sys
import threading

import pytest

from sandbox import Api, Sandbox
from sandbox.controllers.external_pods import ExternalPods
from sandbox.controllers.placement import ClusterView
from sandbox.demo_data import EXTERNAL_POD_LABEL, GPU, NPU, SHARED_NODES, demo_items, make_node
from sandbox.objects import get_node_name
from tests.sandbox.helpers import JOBS, job, job_phase, read_log, stepped, submit, task
from tests.support.processes import wait_until


def free_devices(box):
    view = ClusterView(box.api.list("/api/v1/nodes"), box.api.list("/api/v1/pods"))
    return {name: sum(h.size[r] - h.used[r] for r in (GPU, NPU)) // 1000 for name, h in view.hosts.items()}


def test_external_pods_move_only_on_shared_nodes_and_only_where_they_fit(tmp_path):
    with stepped(tmp_path, demo_items()) as box:
        external_pods, start, moved = ExternalPods(box.api, threading.Lock()), free_devices(box), set()
        assert [start[name] for name in ("atlas01", "atlas02", "gtx-01", "gtx-02")] == [3, 6, 5, 3]
        for _ in range(30):
            external_pods.move()
            box.controllers.kubelet.step()
            free = free_devices(box)
            assert min(free.values()) >= 0
            moved |= {name for name in free if free[name] != start[name]}
        assert moved
        assert moved <= set(SHARED_NODES)


def test_external_pods_avoid_nodes_that_a_waiting_job_could_use(tmp_path):
    wanted, other = SHARED_NODES[:2]
    with stepped(tmp_path, [make_node(wanted, 8), make_node(other, 8)]) as box:
        box.api.post(JOBS, job("a", task(nodeSelector={"kubernetes.io/hostname": wanted})))
        external_pods, visited = ExternalPods(box.api, threading.Lock()), set()
        for _ in range(15):
            external_pods.move()
            visited.update(map(get_node_name, box.api.list(f"/api/v1/pods?labelSelector={EXTERNAL_POD_LABEL}")))
        assert visited == {other}


def test_a_restart_keeps_jobs_and_their_logs(tmp_path):
    with stepped(tmp_path, persist=True) as box:
        submit(box, "ended", task(script="echo bye; exit 1"))
        submit(box, "running", task(script="echo hello; sleep 600"))
        logs = [read_log(box, f"{name}-worker-0", "timestamps=true") for name in ("ended", "running")]
    with Sandbox(tmp_path, items=[make_node("ignored")], persist=True) as box:
        assert [read_log(box, f"{name}-worker-0", "timestamps=true") for name in ("ended", "running")] == logs
        assert (job_phase(box, "ended"), job_phase(box, "running")) == ("Failed", "Running")
        assert box.api.find("/api/v1/nodes/ignored") is None


def test_a_damaged_state_file_is_named_and_left_alone(tmp_path):
    (tmp_path / "state.json").write_text("{")
    with pytest.raises(ValueError, match=r"state\.json"), Sandbox(tmp_path, persist=True):
        pass
    assert (tmp_path / "state.json").read_text() == "{"


def test_the_threads_outlive_a_failing_step(tmp_path, monkeypatch):
    with Sandbox(tmp_path, items=[make_node("n1", 8)]) as box:

        def fail_once():
            monkeypatch.undo()
            raise RuntimeError("once")

        monkeypatch.setattr(box.controllers.scheduler, "reconcile", fail_once)
        box.api.post(JOBS, job("a", task(script="sleep 0.2")))
        assert wait_until(lambda: job_phase(box, "a") == "Completed", 30, pause=0.02)


def test_it_runs_by_itself_until_told_to_stop(tmp_path):
    command = [sys.executable, "-m", "sandbox", "--folder", str(tmp_path)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert "http://127.0.0.1:" in process.stdout.readline()
            assert len(Api(tmp_path / "kubeconfig").list("/api/v1/nodes")) == 27
        finally:
            process.send_signal(signal.SIGTERM)
        assert process.wait(10) == 0
    assert (tmp_path / "state.json").exists()
