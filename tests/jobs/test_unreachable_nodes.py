"""Nodes that stop answering, on a clock that the tests move. tests/nodes/test_lost_nodes.py has real ones."""

from math import inf

import pytest

from sandbox import Scripted
from tests.support.cluster_objects import node
from tests.support.lab import codes, later


@pytest.fixture(autouse=True, params=["watched", "polled"])
def four_nodes(lab, request):
    if request.param == "polled":
        lab.stop_watching()
    lab.load(*map(node, "abcd"), rule="flexible")


def set_ready(lab, status, names):
    for name in names:
        lab.api.patch(f"/api/v1/nodes/{name}/status", {"status": {"conditions": [{"type": "Ready", "status": status}]}})


def after(lab, seconds, job_id):
    """Reconciles at a later time, and returns the job's state and reason codes."""
    with later(seconds):
        lab.collect()
        for _ in range(3):
            lab.work("track")
            lab.controllers.settle()
    job = lab.job(job_id)
    return job["state"], *codes(job)


def start(lab, nodes=1, **fields):
    job_id = lab.start(8, nodes, **fields)
    lab.collect()
    assert after(lab, 0, job_id) == ("running",)
    return job_id, lab.pods(job_id)[-1]["spec"]["nodeName"]


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_job_with_retries_left_is_told_at_once_and_moves_after_a_minute(lab, nodes):
    job_id, host = start(lab, nodes, retries=1)
    set_ready(lab, "Unknown", host)
    assert [after(lab, seconds, job_id) for seconds in (1, 55)] == [("running", "node_silent")] * 2
    assert lab.job(job_id)["reasons"][0]["message"].endswith("back within 1 min, the job is tried again elsewhere.")
    assert after(lab, 65, job_id) == ("queued", "node_lost", "pods_stuck")
    with later(66):
        job = lab.run_until(job_id, "running")
    assert host not in [worker["node"] for worker in job["attempts"][1]["workers"]]
    assert lab.get(f"/jobs/{job_id}/logs", attempt=1, worker=nodes - 1).json()["complete"]


def test_a_node_that_is_back_in_time_costs_nothing_and_the_time_limit_still_holds(lab):
    job_id, host = start(lab, retries=1, timeLimitSeconds=600)
    set_ready(lab, "Unknown", host)
    assert after(lab, 1, job_id) == ("running", "node_silent")
    set_ready(lab, "True", host)
    assert [after(lab, seconds, job_id) for seconds in (2, 500)] == [("running",)] * 2
    assert [event["code"] for event in lab.job(job_id)["events"]][-2:] == ["node_silent", "node_answers"]
    assert after(lab, 601, job_id)[1] == "time_limit"


def test_a_job_without_retries_waits_for_kubernetes(lab):
    job_id, host = start(lab)
    set_ready(lab, "Unknown", host)
    assert [after(lab, seconds, job_id) for seconds in (1, 3600)] == [("running", "node_silent")] * 2
    assert "left to run" in lab.job(job_id)["reasons"][0]["message"]


def test_a_job_that_has_used_its_retries_waits_too(lab):
    lab.runtime.start = lambda launch: Scripted(
        launch, seconds=0 if launch.env["BERTH_ATTEMPT"] == "1" else inf, exit_code=1
    )
    job_id = lab.submit(retries=1)
    lab.run_until(job_id, "scheduling")
    lab.run_until(job_id, "queued")
    with later(11):
        host = lab.run_until(job_id, "running")["attempts"][1]["workers"][0]["node"]
    set_ready(lab, "Unknown", host)
    assert [after(lab, seconds, job_id) for seconds in (12, 3600)] == [("running", "node_silent")] * 2


def test_a_node_that_reports_a_problem_is_not_unreachable(lab):
    job_id, host = start(lab, retries=1)
    set_ready(lab, "False", host)
    assert [after(lab, seconds, job_id) for seconds in (1, 100)] == [("running",)] * 2


def test_nothing_is_done_while_most_nodes_are_unreachable_and_the_wait_begins_again_afterwards(lab):
    job_id, host = start(lab, retries=1)
    others = "abcd".replace(host, "")
    set_ready(lab, "Unknown", host + others[:2])
    assert [after(lab, seconds, job_id) for seconds in (1, 1000)] == [("running", "node_silent")] * 2
    assert "more than half" in lab.job(job_id)["reasons"][0]["message"]
    set_ready(lab, "True", others[0])  # Exactly half are unreachable now.
    assert [after(lab, seconds, job_id)[0] for seconds in (1010, 1060, 1075)] == ["running", "running", "queued"]
