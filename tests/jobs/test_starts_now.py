"""A submission that is answered `starts_now` has its nodes and its quota, whoever else submits at that moment."""

from collections import Counter
from functools import partial

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from accounts.models import Role
from core.tasks import Task
from jobs.forecasting.cache import forecast_cache
from jobs.forecasting.forecaster import Forecaster
from jobs.models import Attempt, Job, ProjectPolicy
from jobs.scheduler.cycle import ClusterScheduler
from jobs.scheduler.published import read_cluster_versions
from jobs.scheduler.snapshot import SnapshotReader
from quotas.models import Allocation
from reservations.models import Reservation
from resources.models import Cluster
from resources.pause import pause_begin
from tests.jobs.test_admission import at_once
from tests.support.cluster_objects import node, pod
from tests.support.lab import codes, job_body, stale_inventories
from tests.support.query_cost import measure_cost

USERS = [f"user{number}" for number in range(12)]


@pytest.fixture(params=["small", "large"])
def site(request, lab):
    """Node `a` is free. On a large site so many jobs wait for another type that the published plan may lag."""
    lab.load(node("a"), node("full", pool="V100"), pod("external", "full", gpu=8))
    if request.param == "large":
        lab.submit(8, deviceType="V100", arrayIndices="1-200", user="manager")
    lab.work("admit", "foresee")
    return lab


def add_crowd(lab, quota=64):
    lab.add_project("crowd", **dict.fromkeys(USERS, Role.MEMBER))
    lab.set_quota(quota, project="crowd")
    for user in USERS:
        lab.client(user)


def race(lab, path, devices=8, **fields):
    body = job_body(devices, project="crowd", **fields)
    return [reply.json() for reply in at_once(*(partial(lab.post, path, body, user) for user in USERS))]


def outcomes(replies):
    return Counter(each.get("code") or (each["forecast"]["verdict"], each["state"]) for each in replies)


def without_queueing(lab, devices=1, **fields):
    reply = lab.post("/jobs?mayQueue=false", job_body(devices, **fields))
    return reply.status_code, reply.json().get("code")


@pytest.fixture
def before_the_lock(monkeypatch):
    """Lets another request come between a submission's forecast and its lock."""

    def arrange(action):
        forecast = Forecaster.forecast

        def forecast_then_act(self):
            result = forecast(self)
            monkeypatch.setattr(Forecaster, "forecast", forecast)
            action()
            return result

        monkeypatch.setattr(Forecaster, "forecast", forecast_then_act)

    return arrange


@pytest.mark.django_db(transaction=True)
def test_of_twelve_users_at_once_one_gets_the_room(site):
    add_crowd(site)
    replies = race(site, "/jobs")
    assert outcomes(replies) == {("starts_now", "scheduling"): 1, ("will_queue", "queued"): 11}
    winner = next(each["id"] for each in replies if each["state"] == "scheduling")
    assert len(site.run_until(winner, "running")["attempts"]) == Attempt.objects.count() == 1


@pytest.mark.django_db(transaction=True)
def test_of_twelve_users_who_will_not_queue_eleven_are_turned_down(site):
    add_crowd(site)
    assert outcomes(race(site, "/jobs?mayQueue=false")) == {("starts_now", "scheduling"): 1, "would_queue": 11}
    assert Job.objects.filter(project__name="crowd").count() == 1


@pytest.mark.django_db(transaction=True)
def test_twelve_users_at_once_stay_within_their_projects_quota(site):
    add_crowd(site, quota=5)
    replies = race(site, "/jobs", devices=1)
    assert outcomes(replies) == {("starts_now", "scheduling"): 5, ("will_queue", "queued"): 7}
    assert {tuple(codes(each)) for each in replies if each["state"] == "queued"} == {("quota_in_use",)}


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("path", ["/jobs", "/jobs?mayQueue=false"])
def test_copies_of_one_request_all_get_the_job_that_took_the_room(site, path):
    site.client()
    replies = at_once(*[lambda: site.post(path, job_body(8), **{"Idempotency-Key": "once"})] * 6)
    assert {(each.status_code, each.json()["id"]) for each in replies} == {(201, Attempt.objects.get().job_id)}


def test_the_reply_has_the_attempt(site):
    job = site.post("/jobs", job_body(8)).json()
    assert [each["plannedNodes"] for each in job["attempts"]] == [["a"]]
    assert [event["code"] for event in job["events"]] == ["submitted", "admitted"]
    assert site.job(job["id"]) == job


def test_a_job_whose_room_goes_to_another_process_is_forecast_afresh(site, before_the_lock):
    def submit_in_another_process():
        ours = forecast_cache.plans.pop(site.cluster.pk)
        site.submit(4, user="teammate", timeLimitSeconds=600)
        forecast_cache.plans[site.cluster.pk] = ours

    before_the_lock(submit_in_another_process)
    job = site.post("/jobs", job_body(8)).json()
    assert (job["state"], job["forecast"]["verdict"], codes(job)) == ("queued", "will_queue", ["devices_busy"])
    assert job["forecast"]["alternatives"][0]["devicesPerNode"] == 4


def test_a_job_whose_room_goes_to_an_external_pod_waits(site, before_the_lock):
    before_the_lock(lambda: site.load(pod("another", "a", gpu=1)))
    assert without_queueing(site, 8) == (409, "would_queue")


def test_a_job_starts_on_another_node_if_only_its_first_choice_has_gone(site, before_the_lock):
    site.load(node("b"))
    before_the_lock(lambda: site.submit(8, user="teammate"))
    assert without_queueing(site, 8) == (201, None)
    assert sorted(each.assignments[0]["node"] for each in Attempt.objects.all()) == ["a", "b"]


def test_nothing_is_planned_under_the_lock(site, before_the_lock, monkeypatch):
    def submit_and_forbid_snapshots():
        site.submit(4, user="teammate")
        monkeypatch.delattr(SnapshotReader, "read")

    before_the_lock(submit_and_forbid_snapshots)
    assert without_queueing(site, 4) == (201, None)


def test_a_cycle_does_not_give_away_what_a_submission_took_while_it_planned(site):
    site.set_cluster(ordering="priority")
    site.work("admit")
    queued, scheduler = site.enqueue(8), ClusterScheduler()
    result = scheduler.plan(site.cluster, read_cluster_versions(site.cluster), to_commit=True)
    taker = site.submit(8, user="teammate", priority=1)
    scheduler.commit(result)
    assert site.states(queued, taker) == ["queued", "scheduling"]


def test_a_cycle_that_admits_many_jobs_reads_one_snapshot(lab, monkeypatch):
    lab.load(*(node(f"n{number}") for number in range(15)), limit=200)
    lab.enqueue(arrayIndices="1-120")
    reads, read = [], SnapshotReader.read
    monkeypatch.setattr(SnapshotReader, "read", lambda *arguments: reads.append(1) or read(*arguments))
    lab.work("admit")
    assert (Allocation.objects.count(), len(reads)) == (120, 1)


def test_a_released_job_is_ahead_at_once(site):
    held = site.enqueue(8)
    site.post(f"/jobs/{held}/hold")
    site.work("admit")
    assert site.forecast(8)["verdict"] == "starts_now"
    site.post(f"/jobs/{held}/release")
    assert "jobs_ahead" in codes(site.forecast(8))
    assert without_queueing(site, 8) == (409, "would_queue")
    site.work("admit")
    assert site.states(held) == ["scheduling"]


@pytest.mark.parametrize(("limit", "how"), [(None, "submit"), (3600, "submit"), (3600, "enqueue")])
def test_a_large_job_that_has_just_arrived_keeps_its_nodes(site, limit, how):
    """It gets a backfill reservation, a promise, or a booking."""
    site.start(4, timeLimitSeconds=limit, user="teammate")
    site.work("admit")
    getattr(site, how)(8)
    choices = site.get("/choices", project="vision", deviceType="T4").json()["regular"]["choices"]
    assert (codes(site.forecast(1)), choices[1]["verdict"]) == (["jobs_ahead"], "will_queue")
    assert without_queueing(site, 1) == (409, "would_queue")
    assert without_queueing(site, 1, timeLimitSeconds=60) == (201, None)


def test_the_queue_is_not_passed_just_after_the_cluster_answers_again(site):
    with stale_inventories():
        site.submit(8)
        site.work("admit")
    assert without_queueing(site, 8) == (409, "would_queue")


def test_a_new_reservation_counts_at_once(site):
    assert site.forecast(8)["verdict"] == "starts_now"
    Reservation.objects.create(name="repairs", cluster=site.cluster, nodes=["a"], starts_at=timezone.now())
    assert codes(site.forecast(8)) == ["nodes_reserved"]
    assert without_queueing(site, 8) == (409, "would_queue")


def test_a_paused_site_admits_nothing(site):
    site.forecast(8)
    pause_begin()
    job = site.post("/jobs", job_body(8)).json()
    assert (job["state"], codes(job), job["latestStart"]) == ("queued", ["site_paused"], None)


def test_a_forecast_counts_an_admission_and_then_makes_two_queries_again(site):
    site.submit(5)
    site.work("admit")
    assert [site.forecast(devices)["verdict"] for devices in (3, 4)] == ["starts_now", "will_queue"]
    with CaptureQueriesContext(connection) as queries:
        site.forecast(3)
    assert len(queries) == 2


def test_finding_new_admissions_takes_no_more_work_after_many_allocations(lab):
    def submit_twice():
        for _ in range(2):
            cost = measure_cost(lambda: lab.submit(1))
        return cost.steps

    lab.load(node("a"), node("full", pool="V100"), pod("external", "full", gpu=8))
    lab.submit(8, deviceType="V100", arrayIndices="1-100")
    Cluster.objects.create(name="unused")
    lab.work("admit")
    before, old = submit_twice(), Allocation.objects.values().first() | {"id": None, "closed_at": timezone.now()}
    Allocation.objects.bulk_create(Allocation(**old) for _ in range(2000))
    lab.work("admit")
    assert submit_twice() < before + 500


def test_on_a_large_cluster_only_a_submission_that_a_cycle_can_help_brings_one(lab, monkeypatch):
    def wakes_the_scheduler(devices, **fields):
        woken.clear()
        lab.submit(devices, **fields)
        return Task.ADMIT in woken

    woken = []
    monkeypatch.setattr("jobs.actions.submit.wake", lambda task, cluster_id: woken.append(task))
    lab.load(node("a"), node("full", pool="V100"), pod("external", "full", gpu=8))
    assert wakes_the_scheduler(8, deviceType="V100", arrayIndices="1-500")
    lab.work("admit")
    assert [wakes_the_scheduler(2), wakes_the_scheduler(8, deviceType="V100")] == [False, False]
    assert wakes_the_scheduler(2, arrayIndices="1-4")


def test_a_job_may_not_wait_for_a_stale_cluster_against_its_users_wish(site):
    with stale_inventories():
        assert without_queueing(site) == (409, "would_queue")


def test_a_job_may_not_wait_for_a_dependency_against_its_users_wish(site):
    assert without_queueing(site, dependencies=[{"job": site.submit()}]) == (409, "would_queue")


def test_a_job_may_not_wait_for_a_preemption_against_its_users_wish(site):
    ProjectPolicy.objects.create(project=site.project, allow_preemptible=True)
    victim = site.start(8, preemptible=True)
    assert without_queueing(site, 8) == (409, "would_queue")
    site.step()
    assert site.states(victim) == ["running"]


@pytest.mark.parametrize("path", ["/jobs", "/jobs?mayQueue=false"])
def test_an_array_that_fits_is_admitted_whole(site, path):
    job = site.post(path, job_body(2, arrayIndices="0-3")).json()
    assert job["array"]["states"] == {"scheduling": 4}
    assert "first_of_array" not in [note["code"] for note in job["forecast"]["notes"]]
    site.run_until(job["id"] + 3, "running")
    indices = [variable for each in site.pods(job["id"] + 3) for variable in each["spec"]["containers"][0]["env"]]
    assert {"name": "BERTH_ARRAY_INDEX", "value": "3"} in indices


@pytest.mark.parametrize("array", [{"arrayIndices": "0-4"}, {"arrayIndices": "0-3", "arrayMaxRunning": 3}])
def test_of_an_array_that_does_not_all_start_the_verdict_is_about_the_first_job(site, array):
    assert without_queueing(site, 2, **array) == (409, "would_queue")
    job = site.post("/jobs", job_body(2, **array)).json()
    assert (job["forecast"]["verdict"], job["state"], job["array"]["states"]["scheduling"]) == (
        "starts_now",
        "scheduling",
        1,
    )
    assert "first_of_array" in [note["code"] for note in job["forecast"]["notes"]]
