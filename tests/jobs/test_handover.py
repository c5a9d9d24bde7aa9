"""The way from the end of a job's pods to its successor's Volcano Job has no timer and no needless work on it."""

from contextlib import contextmanager
from unittest.mock import patch

import pytest

from core.tasks import Task, wake_requested
from jobs.models import Log
from kube.client import Connection
from quotas.models import Allocation
from sandbox import Outcome, Scripted
from tests.support.cluster_objects import node
from tests.support.lab import QUEUES, object_path

ON_THE_WAY = {Task.TRACK, Task.ADMIT, Task.FORESEE, Task.COLLECT, Task.KEEP_LOGS}


@pytest.fixture
def woken(django_capture_on_commit_callbacks):
    @contextmanager
    def record():
        tasks = set()

        def receive(task, **_):
            tasks.update({task} & ON_THE_WAY)

        wake_requested.connect(receive)
        with django_capture_on_commit_callbacks(execute=True):
            yield tasks
        wake_requested.disconnect(receive)

    return record


@pytest.fixture
def end(lab):
    """Ends a worker's command. Only the kubelet takes a step, so Volcano has not noticed yet."""
    processes = {}

    def start(launch):
        return processes.setdefault(launch.pod["metadata"]["name"], Scripted(launch, [(0, b"last words")]))

    def end_worker(job_id, worker=0, exit_code=0):
        process = processes[lab.pods(job_id)[worker]["metadata"]["name"]]
        process.outcome = lambda: Outcome(exit_code)
        lab.controllers.kubelet.step()

    lab.runtime.start = start
    return end_worker


@pytest.mark.parametrize(("exit_code", "state"), [(0, "succeeded"), (3, "failed")])
@pytest.mark.parametrize("nodes", [["a"], ["a", "b"]], ids=["for the cards", "for the quota"])
def test_each_step_wakes_the_next_and_none_waits_for_volcano_or_the_log(lab, end, woken, nodes, exit_code, state):
    lab.load(*map(node, nodes), limit=8)
    first, second = lab.start(8), lab.submit(8)
    lab.step()
    end(first, exit_code=exit_code)
    with woken() as tasks:
        lab.collect()
    assert tasks == {Task.TRACK}
    with woken() as tasks:
        lab.work("track")
    assert (lab.states(first), tasks - {Task.TRACK}) == ([state], {Task.ADMIT})
    with woken() as tasks:
        lab.work("admit")
    assert tasks == {Task.TRACK}
    with woken() as tasks:
        lab.work("track")
    assert (set(lab.volcano_jobs()), tasks) == ({first, second}, {Task.FORESEE})

    lab.work("sweep")  # The ended pod stays until its log is stored.
    assert len(lab.pods(first)) == 1
    lab.run_until(second, "running")
    lab.step(2)
    assert "last words" in lab.get(f"/jobs/{first}/logs").text
    assert (list(lab.volcano_jobs()), Allocation.objects.filter(closed_at=None).count()) == ([second], 1)


def test_quota_stays_in_use_while_one_worker_runs_but_the_ended_ones_node_brings_a_cycle(lab, end, woken):
    lab.load(node("a"), node("b"), limit=16)
    first, second = lab.start(8, 2), lab.submit(8)
    lab.step()
    end(first, worker=1)
    lab.collect()
    with woken() as tasks:
        lab.work("track")
    lab.work("admit")
    assert (tasks, lab.states(first, second)) == ({Task.ADMIT}, ["running", "queued"])


def test_a_job_that_is_kept_for_a_log_has_it_read_at_once(lab, end, woken):
    lab.load(node("a"), node("b"))
    job_id = lab.start(8, 2)
    end(job_id, worker=1, exit_code=1)
    with woken() as tasks:
        lab.work("track")
    assert (lab.states(job_id), Task.KEEP_LOGS in tasks) == (["stopping"], True)
    with woken() as tasks:
        lab.work("keep_logs")
    assert (Log.objects.exclude(finished_at=None).count(), tasks) == (1, {Task.TRACK})


@pytest.mark.parametrize(("used", "then"), [("0", []), ("8", [("GET", "pods")])])
def test_a_projects_pods_are_listed_only_if_it_seems_at_its_quota_and_after_the_create(lab, end, used, then):
    lab.load(node("a", disk="1Ti"), limit=8)
    first, _second = lab.start(8), lab.submit(8)
    end(first)
    (quota,) = lab.api.list("/api/v1/resourcequotas")
    lab.api.patch(f"{object_path(quota)}/status", {"status": {"used": {"requests.nvidia.com/gpu": used}}})
    lab.api.patch(f"{QUEUES}/berth-vision/status", {"status": {"allocated": None}})
    lab.work("track", "admit")
    with patch.object(Connection, "open", autospec=True, side_effect=Connection.open) as opened:
        lab.work("track", collect=False)
    calls = [(call.args[1], call.args[2].rpartition("/")[2]) for call in opened.call_args_list]
    assert [each for each in calls if each in (("POST", "jobs"), ("GET", "pods"))] == [("POST", "jobs"), *then]
