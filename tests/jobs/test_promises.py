"""Promised starts with default settings, from the API to the cluster: that they are kept, and each way to break one."""

from datetime import datetime, timedelta

import pytest
from django.utils import timezone

from jobs.models import ProjectPolicy
from reservations.models import Reservation
from sandbox import Scripted
from tests.support.cluster_objects import node, pod
from tests.support.lab import job_body, later
from tests.support.query_cost import measure_cost

HOUR = 3600


def promise(lab, job_id):
    latest = lab.job(job_id)["latestStart"]
    return latest and datetime.fromisoformat(latest)


def basis(reply):
    return reply["promiseBasis"] and reply["promiseBasis"]["code"]


def breaks(lab, job_id):
    return [event["details"] for event in lab.job(job_id)["events"] if event["code"] == "promise_broken"]


def causes(lab, job_id):
    return [each["cause"] for each in breaks(lab, job_id)]


def past(moment, seconds=20):
    return later((moment - timezone.now()).total_seconds() + seconds)


@pytest.fixture
def running(lab):
    lab.load(node("a"))
    return lab.start(8, user="teammate", timeLimitSeconds=HOUR)


@pytest.fixture
def waiting(lab, running):
    job_id = lab.submit(8, timeLimitSeconds=HOUR)
    lab.step()
    assert promise(lab, job_id)
    return job_id


def test_a_later_small_job_with_a_long_limit_does_not_delay_the_job_in_second_place(lab):
    lab.load(node("a"), node("b"))
    lab.set_quota(8, project="speech")
    lab.start(8, user="manager", timeLimitSeconds=HOUR)
    lab.start(7, user="manager", timeLimitSeconds=2 * HOUR)
    first, second = lab.submit(8, user="teammate", timeLimitSeconds=8 * HOUR), lab.submit(8, timeLimitSeconds=HOUR)
    lab.step()
    promised = promise(lab, second)
    assert lab.job(second)["position"] == 2
    assert promised < timezone.now() + timedelta(hours=2, minutes=15)

    small = lab.submit(1, user="outsider", project="speech", timeLimitSeconds=12 * HOUR)
    lab.step(2)
    assert (lab.states(small), promise(lab, second)) == (["queued"], promised)
    with later(HOUR + 5):
        lab.run_until(first, "running")
        assert promise(lab, second) <= promised
    with later(2 * HOUR + 5):
        started = lab.run_until(second, "running")
    assert datetime.fromisoformat(started["startedAt"]) <= promised
    assert (started["latestStart"], breaks(lab, first), breaks(lab, second)) == (None, [], [])


def test_the_forecast_the_job_its_list_and_the_queue_agree(lab, running):
    asked = lab.forecast(8)
    submitted = lab.post("/jobs", job_body(8)).json()
    lab.step()
    replies = [asked, submitted, lab.job(submitted["id"]), lab.get("/jobs").json()["results"][0]]
    assert {basis(each) for each in replies} == {"promised"}
    assert "includes 5 min" in asked["promiseBasis"]["message"]
    assert {each["latestStart"] for each in (*replies, *lab.get("/queue").json()["results"])} == {asked["latestStart"]}
    assert asked["estimatedStart"] < asked["latestStart"]


def test_a_job_without_a_promise_is_told_why(lab, running, waiting):
    ProjectPolicy.objects.create(project=lab.project, allow_preemptible=True)
    lab.load(node("b", pool="A100"), node("c", pool="H100"), pod("x", "c", gpu=8))
    lab.start(8, deviceType="A100")
    cases = {
        "not_oldest": {},
        "preemptible": {"preemptible": True, "user": "manager"},
        "no_time_limits": {"deviceType": "A100"},
        "outside_berth": {"deviceType": "H100"},
    }
    for code, fields in cases.items():
        asked, job_id = lab.forecast(8, **fields), lab.submit(8, **fields)
        lab.step()
        assert [(each["latestStart"], basis(each)) for each in (asked, lab.job(job_id))] == [(None, code)] * 2
    assert basis(lab.job(running)) is None


def test_a_job_behind_a_dependency_is_not_told_that_time_limits_are_missing(lab, running):
    after = {"dependencies": [{"job": running, "after": "any"}]}
    asked, job_id = lab.forecast(8, **after), lab.submit(8, **after)
    lab.step()
    for each in (asked, lab.job(job_id)):
        assert (bool(each["estimatedStart"]), each["latestStart"], basis(each)) == (True, None, None)


def test_a_list_makes_no_query_for_each_promise(lab, waiting):
    def queries():
        lab.step()
        lab.get("/jobs"), lab.get("/queue")
        return [measure_cost(lambda path=path: lab.get(path)).queries for path in ("/jobs", "/queue")]

    few = queries()
    for user in ("teammate", "manager", "owner"):
        lab.submit(8, user=user, timeLimitSeconds=HOUR)
    assert queries() == few


def reserve(lab):
    now = timezone.now()
    window = {"starts_at": now + timedelta(minutes=30), "ends_at": now + timedelta(hours=5)}
    Reservation.objects.create(name="repair", cluster=lab.cluster, nodes=["a"], **window)


@pytest.mark.parametrize(
    ("cause", "change"),
    [
        ("reservation", reserve),
        ("quota_lowered", lambda lab: lab.set_quota(4, user="owner")),
        ("external_pods", lambda lab: lab.load(pod("stranger", "a", gpu=1))),
        ("nodes_unavailable", lambda lab: lab.api.patch("/api/v1/nodes/a", {"spec": {"unschedulable": True}})),
        ("job_blocked", lambda lab: ProjectPolicy.objects.create(project=lab.project, catalogue_only=True)),
    ],
)
def test_a_change_breaks_the_promise_once_and_says_why(lab, waiting, cause, change):
    before = lab.job(waiting)["latestStart"]
    change(lab)
    lab.step(3)
    after = lab.job(waiting)["latestStart"]
    assert breaks(lab, waiting) == [{"cause": cause, "promisedStart": before, "latestStart": after}]
    assert after is None or after > before


def test_a_higher_priority_breaks_it_only_under_that_ordering(lab, waiting):
    lab.submit(8, user="manager", priority=5, timeLimitSeconds=HOUR)
    lab.step(2)
    assert breaks(lab, waiting) == []
    lab.set_cluster(ordering="priority")
    lab.submit(8, user="teammate", priority=9, timeLimitSeconds=HOUR)
    lab.step(2)
    assert set(causes(lab, waiting)) == {"higher_priority"}


def test_pods_that_do_not_stop_are_an_overrun(lab, running, waiting):
    promised = promise(lab, waiting)
    with later(HOUR + 1):
        lab.work()  # The kubelet is not stepped, so the pods stay.
        assert lab.states(running) == ["stopping"]
    with past(promised):
        lab.work("collect", "admit", "check_promises")
        assert causes(lab, waiting) == ["overrun"]


def test_a_stopped_scheduler_is_reported_without_it_and_only_once(lab, running, waiting):
    with past(promise(lab, waiting)):
        lab.work("check_promises", "check_promises")
        assert (causes(lab, waiting), promise(lab, waiting)) == (["scheduler_stopped"], None)
        lab.run_until(waiting, "running")
        assert causes(lab, waiting) == ["scheduler_stopped"]


def test_a_cluster_that_does_not_answer_is_the_cause(lab, waiting):
    with past(promise(lab, waiting)):
        lab.work("admit", "check_promises")
        assert causes(lab, waiting) == ["cluster_unreachable"]


@pytest.fixture
def admitted(lab, running, waiting):
    """The job's Volcano Job exists, and Volcano has not seen it yet."""
    lab.post(f"/jobs/{running}/cancel", user="admin")
    while lab.states(waiting) == ["queued"]:
        lab.controllers.settle()
        lab.work()
    return waiting


def test_a_job_that_is_not_placed_loses_its_promise_with_a_word(lab, admitted):
    lab.api.load([pod("stranger", "a", gpu=1)])
    lab.step()
    with later(130):
        lab.run_until(admitted, "queued")
    assert causes(lab, admitted) == ["not_placed"]


def test_a_slow_start_is_reported_while_the_job_still_waits(lab, running):
    job_id = lab.submit(8, gitRepository="https://example.com/slow.git")
    lab.runtime.start = Scripted  # The checkout never ends.
    with later(HOUR + 1):
        lab.run_until(job_id, "starting")
        promised = promise(lab, job_id)
    with past(promised):
        lab.step(2)
        assert (lab.states(job_id), causes(lab, job_id)) == (["starting"], ["slow_start"])


def test_a_start_in_time_that_berth_sees_late_keeps_the_promise(lab, admitted):
    lab.controllers.settle()
    with past(promise(lab, admitted)):
        lab.work("check_promises")
        lab.work()
        assert (lab.states(admitted), breaks(lab, admitted)) == (["running"], [])


@pytest.mark.parametrize("action", ["hold", "cancel", "correct"])
def test_the_owners_own_change_breaks_no_promise(lab, waiting, action):
    promised = promise(lab, waiting)
    if action == "correct":
        lab.client().patch(f"/api/v1/jobs/{waiting}", {"command": "other"})
    else:
        lab.post(f"/jobs/{waiting}/{action}")
    with past(promised):
        lab.work("check_promises")
    assert breaks(lab, waiting) == []
