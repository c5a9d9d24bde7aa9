"""Ordering, backfill, preemption and start times, from the API to the cluster."""

from datetime import datetime, timedelta

import pytest
from django.utils import timezone

from jobs.models import Attempt, Image, Job, ProjectPolicy
from reservations.models import Reservation
from resources.models import DEFAULT_MAX_WAIT_SECONDS, DeviceType
from tests.support.cluster_objects import NPU, node, pod
from tests.support.lab import codes, job_body, later


def seconds_until(reply):
    return (datetime.fromisoformat(reply["estimatedStart"]) - timezone.now()).total_seconds()


def finish(lab, job_id):
    lab.post(f"/jobs/{job_id}/cancel", user="admin")
    lab.run_until(job_id, "cancelled")


def next_to_run(lab, blocker, *waiting):
    finish(lab, blocker)
    lab.step(3)
    return [job_id for job_id, state in zip(waiting, lab.states(*waiting), strict=True) if state != "queued"]


def test_a_job_is_told_its_position_and_start_before_and_after_it_is_submitted(lab):
    lab.load(node("a"))
    lab.start(8, timeLimitSeconds=3600)
    lab.submit(8, timeLimitSeconds=1800)
    asked = lab.forecast(8)
    job_id = lab.submit(8)
    at_once = lab.job(job_id)
    lab.work("admit", "foresee")
    for reply in (asked, at_once, lab.job(job_id), lab.get("/queue").json()["results"][1]):
        assert (reply["position"], reply["estimateBasis"]["code"]) == (2, "time_limits")
        assert seconds_until(reply) == pytest.approx(5400, abs=120)
    lab.post(f"/jobs/{job_id}/hold")
    assert (lab.job(job_id)["position"], lab.job(job_id)["estimateBasis"]["code"]) == (None, "not_in_line")


def test_an_estimate_learns_from_similar_jobs_that_succeeded(lab):
    lab.load(node("a"))
    first = lab.start(8, command="sleep 1")
    Attempt.objects.filter(job=first).update(started_at=timezone.now() - timedelta(hours=2))
    lab.run_until(first, "succeeded")
    lab.collect()
    again = lab.enqueue(8, command="sleep 1")
    assert seconds_until(lab.forecast(8)) == pytest.approx(7200, abs=120)
    assert lab.forecast(8)["estimateBasis"]["code"] == "past_runs"
    lab.client().patch(f"/api/v1/jobs/{again}", {"command": "something else"})
    assert (lab.forecast(8)["estimatedStart"], lab.forecast(8)["estimateBasis"]["code"]) == (None, "run_times_unknown")
    ProjectPolicy.objects.create(project=lab.project, default_run_seconds=600)
    assert lab.forecast(8)["estimateBasis"]["code"] == "project_defaults"


def test_reserved_nodes_stay_reserved_between_a_jobs_end_and_the_next_collection(lab):
    lab.load(node("a"))
    first = lab.start(4)
    lab.collect()
    large, small = lab.submit(8), lab.submit(1)
    lab.post(f"/jobs/{first}/cancel")
    while lab.states(first) != ["cancelled"]:
        lab.work("track", collect=False)
        lab.controllers.settle()
    lab.work("admit", "foresee")
    assert (lab.states(large, small), codes(lab.job(small))) == (["queued", "queued"], ["jobs_ahead"])
    lab.run_until(large, "running")


def test_a_wait_for_one_type_leaves_another_its_own_reservation(lab):
    lab.load(node("a"), node("b", pool="A100"))
    for name in ("T4", "A100"):
        lab.start(4, deviceType=name)
        lab.submit(8, deviceType=name)
    assert [codes(lab.forecast(1, deviceType=name)) for name in ("T4", "A100")] == [["jobs_ahead"]] * 2


def test_sjf_admits_the_shortest_and_a_maximum_wait_overrules_it(lab):
    lab.load(node("a"))
    lab.set_cluster(ordering="sjf", max_wait_seconds=3600)
    blocker = lab.start(8)
    long, short, shortest = (lab.submit(8, timeLimitSeconds=limit) for limit in (9000, 900, 90))
    assert next_to_run(lab, blocker, long, short, shortest) == [shortest]
    Job.objects.filter(pk=long).update(waiting_since=timezone.now() - timedelta(hours=2))
    assert next_to_run(lab, shortest, long, short) == [long]


def test_priority_has_a_maximum_for_members_that_a_manager_can_lift(lab):
    lab.load(node("a"))
    assert "priority_unused" in [note["code"] for note in lab.forecast(1, priority=1)["notes"]]
    lab.set_cluster(ordering="priority")
    ProjectPolicy.objects.create(project=lab.project, max_priority=5)
    assert lab.post("/jobs", job_body(priority=6)).json()["errors"][0]["field"] == "priority"
    blocker = lab.start(8)
    low, high = lab.submit(8), lab.submit(8, priority=5)
    assert lab.forecast(8, priority=6, user="manager")["position"] == 1
    assert [lab.post(f"/jobs/{low}/priority", {"priority": 9}, user).status_code for user in CAST] == [
        400,
        403,
        404,
        200,
    ]
    assert next_to_run(lab, blocker, low, high) == [low]


CAST = ("owner", "teammate", "outsider", "manager")


def test_fair_share_remembers_who_had_the_cluster(lab):
    lab.load(node("a"))
    lab.set_quota(8, project="speech")
    blocker = lab.start(8)
    mine, teammates = lab.submit(8), lab.submit(8, user="teammate")
    theirs = lab.submit(8, user="outsider", project="speech")
    assert next_to_run(lab, blocker, mine, teammates, theirs) == [theirs]
    assert next_to_run(lab, theirs, mine, teammates) == [teammates]


def test_by_default_an_array_of_200_does_not_put_another_groups_job_behind_it(lab):
    lab.load(node("a"))
    lab.set_quota(8, project="speech")
    array = lab.start(2, arrayIndices="0-199")
    assert lab.forecast(2, user="outsider", project="speech")["position"] == 1
    theirs = lab.submit(2, user="outsider", project="speech")
    lab.work("admit", "foresee")
    assert lab.job(theirs)["position"] == 1
    lab.post(f"/jobs/{array}/cancel?alone=true")
    lab.run_until(theirs, "running")


def test_by_default_a_job_that_has_waited_for_days_goes_before_those_of_lighter_users(lab):
    lab.load(node("a"))
    blocker = lab.start(8)
    old, lighter = lab.submit(8), lab.submit(8, user="teammate")
    Job.objects.filter(pk=old).update(waiting_since=timezone.now() - timedelta(seconds=DEFAULT_MAX_WAIT_SECONDS))
    assert next_to_run(lab, blocker, old, lighter) == [old]


def test_a_preemptible_job_runs_beyond_quota_and_is_preempted(lab):
    lab.load(node("a"), limit=2)
    assert lab.post("/jobs", job_body(8, preemptible=True)).json()["errors"][0]["field"] == "preemptible"
    ProjectPolicy.objects.create(project=lab.project, allow_preemptible=True)
    older, younger = lab.start(4, preemptible=True), lab.start(4, preemptible=True)
    Attempt.objects.filter(job=older).update(started_at=timezone.now() - timedelta(minutes=5))
    assert lab.get("/choices", project="vision", deviceType="T4").json()["quota"]["used"] == 0
    assert codes(lab.forecast(2)) == ["preempting"]

    ordinary = lab.start(2)
    assert lab.states(older, younger) == ["running", "queued"]
    assert lab.job(younger)["attempts"][0]["reasons"][0]["code"] == "preempted"
    finish(lab, ordinary)
    assert len(lab.run_until(younger, "running")["attempts"]) == 2


def test_a_preemptible_job_that_had_just_finished_is_not_run_again(lab):
    lab.load(node("a"), limit=2)
    ProjectPolicy.objects.create(project=lab.project, allow_preemptible=True)
    preemptible = lab.start(8, preemptible=True, command="sleep 20")
    lab.submit(2)
    with later(21):
        lab.controllers.settle()
        lab.work("admit", "foresee")
        assert codes(lab.job(preemptible)) == ["preempted"]
        job = lab.run_until(preemptible, "succeeded", "queued")
    assert (job["state"], job["exitCode"], job["reasons"]) == ("succeeded", 0, [])


def test_a_closed_type_stays_closed_to_preemptible_jobs(lab):
    lab.load(node("a"))
    ProjectPolicy.objects.create(project=lab.user("outsider").memberships.get().project, allow_preemptible=True)
    assert codes(lab.forecast(1, user="outsider", project="speech", preemptible=True)) == ["device_type_not_allowed"]


@pytest.fixture
def mixed(lab):
    others = [
        node("b", pool="A100"),
        node("c", pool="Ascend", resource=NPU),
        node("d", pool="GH200", labels={"kubernetes.io/arch": "arm64"}),
    ]
    lab.load(node("a"), pod("x", "a", gpu=5), *others)


def test_only_types_that_can_run_the_image_are_alternatives_and_each_starts(lab, mixed):
    def offered(**fields):
        alternatives = lab.forecast(4, **fields)["alternatives"]
        assert {lab.forecast(4, **fields, **each)["verdict"] for each in alternatives} == {"starts_now"}
        return [(each["deviceType"], each["devicesPerNode"]) for each in alternatives]

    assert offered() == [("T4", 3), ("A100", 4)]
    Image.objects.create(reference="multi").device_types.set(DeviceType.objects.exclude(name="A100"))
    assert offered(image="multi") == [("T4", 3), ("GH200", 4)]


def test_no_alternative_has_less_memory_than_the_jobs_shared_memory(lab, mixed):
    memory = lab.forecast(4)["memory"]
    assert [each["deviceType"] for each in lab.forecast(4, sharedMemory=memory)["alternatives"]] == ["A100"]


def test_the_shorter_limit_that_is_offered_backfills_when_submitted_a_minute_later(lab):
    lab.load(node("a"))
    lab.start(4, timeLimitSeconds=7200)
    large = lab.submit(8)
    (offer,) = lab.forecast(1)["alternatives"]
    with later(55):
        lab.start(1, **offer)
    assert lab.states(large) == ["queued"]


def test_the_queue_tells_outsiders_only_sizes_and_positions(lab):
    lab.load(node("a"))
    lab.start(8)
    lab.submit(8, name="hush")
    lab.work("admit", "foresee")
    assert lab.get("/queue", "outsider").json()["results"] == []
    lab.set_quota(8, project="speech")
    (theirs,), (ours,) = (lab.get("/queue", user).json()["results"] for user in ("outsider", "teammate"))
    assert (theirs["job"], theirs["reasons"], theirs["devicesPerNode"], theirs["nodesKept"]) == (None, [], 8, True)
    assert (ours["job"]["name"], codes(ours)) == ("hush", ["devices_busy"])
    assert lab.get("/queue", deviceType="A100").json()["count"] == 0


def test_the_queue_comes_by_the_page(lab):
    lab.load(node("a"))
    lab.start(8)
    waiting = [lab.submit(8) for _ in range(3)]
    lab.work("admit", "foresee")
    first, last, beyond = (lab.get("/queue", limit=2, page=page).json() for page in (1, 2, 3))
    assert [entry["job"]["id"] for entry in first["results"] + last["results"]] == waiting
    assert (first["count"], first["previous"], last["next"], beyond["results"]) == (3, None, None, [])
    assert first["next"].endswith("/queue?limit=2&page=2")
    assert last["previous"].endswith("/queue?limit=2&page=1")


def test_a_caller_can_decline_to_queue(lab):
    lab.load(node("a"))
    replies = [lab.post("/jobs?mayQueue=false", job_body(8)) for _ in range(2)]
    assert (replies[0].status_code, replies[1].json()["code"], Job.objects.count()) == (201, "would_queue", 1)


def test_the_map_shows_nodes_as_reserved_to_other_projects(lab):
    lab.load(node("a"))
    lab.set_quota(8, project="speech")
    Reservation.objects.create(name="ours", cluster=lab.cluster, project=lab.project, nodes=["a"])
    seen = [lab.get("/cluster-map/main/nodes/a", user).json()["deviceTypes"][0] for user in ("owner", "outsider")]
    assert [(each["devices"]["free"], each["devices"]["reserved"]) for each in seen] == [(8, 0), (0, 8)]
    assert seen[1]["unavailable"]["code"] == "reserved"
