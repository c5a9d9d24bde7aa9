"""Promises, backfill reservations and preemption treat the cluster's own limits like quota."""

import pytest

from jobs.models import Event, ProjectPolicy
from tests.cluster_limits.objects import GPUS, NAMESPACE, move, neighbour, quota
from tests.support.cluster_objects import node
from tests.support.lab import codes

HOUR = 3600
SPEECH = {"user": "outsider", "project": "speech"}


@pytest.fixture
def shared(lab):
    """Two projects share a quota of 8 GPUs, on nodes that have 16."""
    lab.load(node("a"), node("b"), quota({GPUS: 8}))
    lab.set_quota(8, project="speech")
    move("speech", namespace=NAMESPACE)
    ProjectPolicy.objects.create(project=lab.project, allow_preemptible=True)
    return lab


def plan(lab):
    lab.work("admit", "foresee")


def test_a_promise_holds_its_part_against_another_project(shared):
    shared.start(4, timeLimitSeconds=HOUR)
    waiting = shared.submit(8, timeLimitSeconds=HOUR)
    plan(shared)
    assert shared.job(waiting)["latestStart"]
    assert codes(shared.forecast(1, timeLimitSeconds=2 * HOUR, **SPEECH)) == ["jobs_ahead"]
    assert shared.forecast(4, timeLimitSeconds=HOUR // 2, **SPEECH)["verdict"] == "starts_now"


@pytest.mark.parametrize(
    ("change", "cause"),
    [(neighbour("p", "b", gpu=1), "external_pods"), (quota({GPUS: 7}, "tighter"), "quota_lowered")],
)
def test_the_owner_is_told_what_took_the_promised_part(shared, change, cause):
    shared.start(4, timeLimitSeconds=HOUR)
    waiting = shared.submit(8, timeLimitSeconds=HOUR)
    plan(shared)
    shared.load(change)
    plan(shared)
    assert Event.objects.get(job=waiting, code="promise_broken").details["cause"] == cause


def test_small_jobs_do_not_starve_one_whose_start_is_unknown(shared):
    shared.set_cluster(ordering="fifo")
    running, large = shared.start(4), shared.submit(6)
    plan(shared)
    assert [shared.forecast(count, **SPEECH)["verdict"] for count in (2, 3)] == ["starts_now", "will_queue"]
    assert shared.forecast(4, timeLimitSeconds=HOUR, **SPEECH)["verdict"] == "starts_now"
    small = shared.submit(3, **SPEECH)
    plan(shared)
    shared.post(f"/jobs/{running}/cancel")
    shared.run_until(large, "running")
    assert shared.states(small) == ["queued"]


def test_nothing_is_reserved_for_a_job_that_external_pods_keep_out(shared):
    shared.set_cluster(ordering="fifo")
    shared.load(neighbour("p", "a", gpu=4))
    assert shared.forecast(6)["estimateBasis"]["code"] == "blocked_from_outside"
    shared.submit(6)
    plan(shared)
    assert shared.forecast(4)["verdict"] == "starts_now"


@pytest.mark.parametrize("nodes_are_full", [True, False])
def test_preemptible_jobs_are_stopped_for_a_job_that_needs_their_part(shared, nodes_are_full):
    if nodes_are_full:
        shared.load(neighbour("p", "b", namespace="others", gpu=8))
    older, younger = shared.start(4, preemptible=True), shared.start(4, preemptible=True)
    assert codes(shared.forecast(4, **SPEECH)) == ["preempting"]
    shared.start(4, **SPEECH)
    assert shared.states(older, younger) == ["running", "queued"]


def test_none_is_stopped_if_that_would_not_be_enough(shared):
    shared.start(4, **SPEECH)
    borrower = shared.start(4, preemptible=True)
    waiting = shared.submit(5)
    shared.step(2)
    assert (shared.states(borrower, waiting), codes(shared.job(waiting))) == (["running", "queued"], ["quota_in_use"])
