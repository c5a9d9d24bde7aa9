"""Forecasts on a busy cluster, where the published plan may be older than the inventory and the queue."""

from datetime import datetime, timedelta
from functools import partial

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from jobs.actions import submit
from jobs.forecasting.cache import forecast_cache
from jobs.models import Job, ProjectPolicy, Publication
from jobs.scheduler import cycle
from jobs.scheduler.cycle import ClusterScheduler
from jobs.scheduler.published import MAX_PLAN_AGE, SUMMARY, publish, read_cluster_versions
from tests.support.cluster_objects import node, pod
from tests.support.lab import codes, later


@pytest.fixture
def busy(lab):
    """Node `a` is taken for an hour, and 1,000 jobs wait for another device type."""
    lab.load(node("a"), node("b"), node("full", pool="V100"), pod("external", "full", gpu=8), rule="flexible")
    lab.running = lab.start(8, timeLimitSeconds=3600, nodeSelector={"kubernetes.io/hostname": "a"})
    lab.submit(8, deviceType="V100", arrayIndices="1-1000", user="manager")
    lab.work("admit", "foresee")
    return lab


@pytest.fixture
def plans(monkeypatch):
    """Lists each cluster that is planned from now on, whether by the scheduler or for a request."""
    planned, plan = [], ClusterScheduler.plan

    def record(self, cluster, versions, **options):
        planned.append(cluster)
        return plan(self, cluster, versions, **options)

    monkeypatch.setattr(ClusterScheduler, "plan", record)
    return planned


def count_queries(request):
    with CaptureQueriesContext(connection) as queries:
        request()
    return len([query for query in queries if "SAVEPOINT" not in query["sql"]])


def test_jobs_submitted_in_a_row_take_turns_with_others_before_the_next_cycle(busy, plans):
    busy.set_quota(16, project="speech")
    busy.start(8, user="outsider", project="speech", timeLimitSeconds=3600)
    busy.work("admit", "foresee")
    plans.clear()
    own = [busy.job(busy.submit(8, user="teammate"))["position"] for _ in range(5)]
    asked = {
        user: busy.forecast(8, user=user, project=project)["position"]
        for user, project in (("teammate", "vision"), ("owner", "vision"), ("outsider", "speech"))
    }
    assert (own, plans) == ([1, 2, 3, 4, 5], [])
    assert asked["outsider"] < asked["teammate"] == 6
    assert asked["owner"] < asked["teammate"]


def test_requests_make_few_queries_however_long_the_queue(busy, settings, monkeypatch):
    # Queued jobs are counted once many ids have been given out, and on MariaDB earlier tests' ids stay given out.
    settings.BERTH_QUEUED_JOBS_PER_USER = 10**12
    monkeypatch.setattr(submit, "queued_limit", submit.QueuedLimit())
    waiting = partial(busy.submit, 8, deviceType="V100")
    waiting()  # MariaDB leaves a gap in the ids after an array, and a gap is looked into once.
    busy.forecast(8, 2)

    asking = (lambda: busy.forecast(8, 2), lambda: busy.get("/choices", project="vision", deviceType="T4"))

    # The token and the cache versions, and for a job that waits also its row and its event.
    assert [count_queries(request) for request in (*asking, waiting, waiting)] == [2, 2, 4, 4]


def test_a_small_cluster_answers_from_the_published_plan_too(lab, plans):
    lab.load(node("a"))
    lab.start(8, timeLimitSeconds=3600)
    lab.work()
    plans.clear()

    assert lab.forecast(8)["estimateBasis"]["code"] == "time_limits"
    assert (count_queries(lambda: lab.forecast(8)), plans) == (2, [])


def test_a_small_cluster_never_answers_from_an_outdated_plan(lab):
    lab.load(node("a"))
    lab.start(4, timeLimitSeconds=3600)
    lab.work()
    large = lab.submit(8)
    assert codes(lab.forecast(1)) == ["jobs_ahead"]
    lab.post(f"/jobs/{large}/cancel")
    assert lab.forecast(1)["verdict"] == "starts_now"


def test_a_small_cluster_gives_a_new_node_to_the_queue_before_a_candidate(lab):
    lab.load(node("a"))
    ProjectPolicy.objects.create(project=lab.project, allow_preemptible=True)
    lab.start(8, preemptible=True, user="teammate")
    lab.submit(8)
    scheduler = cycle.schedulers[lab.cluster.pk]
    publish(lab.cluster, SUMMARY, scheduler.plan(lab.cluster, read_cluster_versions(lab.cluster)).summarize())
    lab.load(node("b"))
    assert lab.forecast(8, user="manager")["verdict"] == "will_queue"


def test_a_request_on_a_busy_cluster_leaves_planning_to_the_scheduler_after_a_quiet_spell(busy, plans):
    with later(40):
        busy.collect()
        busy.submit(8, timeLimitSeconds=600)
        assert (busy.forecast(8)["estimateBasis"]["code"], plans) == ("time_limits", [])


def test_a_request_does_not_simulate_a_queue_that_has_just_become_long(lab, plans):
    lab.load(node("a"))
    lab.start(8, timeLimitSeconds=3600)
    lab.work()
    lab.submit(8, arrayIndices="1-100")
    lab.work("admit")
    plans.clear()
    assert (lab.forecast(8)["position"], plans) == (101, [])


def test_a_dependency_that_ends_during_a_cycle_brings_another(lab, monkeypatch):
    lab.load(node("a"))
    first = lab.start(1)
    second = lab.submit(1, dependencies=[{"job": first}])
    resolve = cycle.dependencies_resolve

    def resolve_just_too_early(cluster):
        resolve(cluster)
        Job.objects.filter(pk=first, state="running").update(state="succeeded")

    monkeypatch.setattr(cycle, "dependencies_resolve", resolve_just_too_early)
    lab.work("admit")
    lab.work("admit")
    assert lab.states(second) == ["scheduling"]


def test_a_pod_shows_before_the_next_cycle(busy, plans):
    assert busy.forecast(8)["verdict"] == "starts_now"
    busy.load(pod("another", "b", gpu=1))
    assert (codes(busy.forecast(8)), plans) == (["devices_busy"], [])


@pytest.mark.parametrize("in_another_process", [False, True])
def test_two_people_are_not_offered_one_node(busy, plans, in_another_process):
    busy.submit(8)
    if in_another_process:
        forecast_cache.plans.clear()
    assert (codes(busy.forecast(8, user="teammate")), plans) == (["devices_busy"], [])
    busy.work("admit")
    assert busy.forecast(8, user="teammate")["verdict"] == "will_queue"


def test_quotas_and_memberships_count_at_once(busy, plans):
    assert busy.forecast(8)["verdict"] == "starts_now"
    busy.set_quota(12, user="owner")
    assert (codes(busy.forecast(8)), plans) == (["quota_in_use"], [])
    busy.user().memberships.all().delete()
    assert busy.post("/forecast", {"project": "vision", "deviceType": "T4", "devicesPerNode": 1}).status_code == 400


def test_queued_jobs_and_candidates_get_reasons_and_starts(busy):
    waiting = busy.submit(8, 2, timeLimitSeconds=600)
    Job.objects.filter(pk=waiting).update(reasons=[])
    with later(30):
        busy.work()
        job, candidate = busy.job(waiting), busy.forecast(8, 2)

    def seconds_until(reply):
        return (datetime.fromisoformat(reply["estimatedStart"]) - Job.objects.get(pk=busy.running).started_at).seconds

    assert (codes(job), job["position"], seconds_until(job)) == (["devices_busy"], 1, 3600)
    assert (candidate["position"], seconds_until(candidate)) == (2, 4200)


def test_a_stale_cluster_is_unknown_although_the_cycle_knew_it(busy):
    with later(61):
        assert busy.forecast(1)["verdict"] == "unknown"


@pytest.mark.parametrize("problem", ["unreadable", "old"])
def test_without_a_usable_publication_a_web_process_plans_once_for_itself(busy, plans, problem):
    busy.post(f"/jobs/{busy.running}/cancel")
    while busy.states(busy.running) != ["cancelled"]:
        busy.work("track")
        busy.controllers.settle()
        busy.collect()
    if problem == "unreadable":
        Publication.objects.update(version="other", content=b"of another release")
    with later(MAX_PLAN_AGE if problem == "old" else 0):
        busy.collect()
        used = [busy.get("/choices", project="vision", deviceType="T4").json()["quota"]["used"] for _ in range(2)]
    assert (used, len(plans)) == ([0, 0], 1)


def runs_a_cycle(lab):
    before = Publication.objects.get(kind=SUMMARY).version
    lab.collect()
    lab.work("admit")
    return Publication.objects.get(kind=SUMMARY).version != before


def test_cycles_are_skipped_until_devices_come_free(busy, monkeypatch):
    # The intervals are multiples of a cycle's CPU time, which is too short here to rely on.
    monkeypatch.setattr(cycle, "_INTERVAL_WHILE_QUIET", 10**6)
    monkeypatch.setattr(cycle, "_INTERVAL_WHILE_CHANGING", 10**6)
    busy.submit(8, 2)
    busy.load(pod("with-a-gpu", "b", gpu=1))
    assert runs_a_cycle(busy)
    assert not runs_a_cycle(busy)
    busy.load(pod("without-gpus", "b", cpu=1))
    assert not runs_a_cycle(busy)
    busy.api.delete("/api/v1/namespaces/others/pods/with-a-gpu", {"gracePeriodSeconds": 0})
    assert runs_a_cycle(busy)


def test_an_idle_cluster_republishes_only_now_and_then(lab):
    lab.load(node("a"))
    lab.work("admit")
    assert not runs_a_cycle(lab)
    with later(31):
        assert runs_a_cycle(lab)


def test_a_cached_job_is_read_again_when_it_changes(busy):
    busy.set_cluster(ordering="priority")
    first, second = busy.submit(8, 2), busy.submit(8, 2)
    busy.work("admit")
    busy.post(f"/jobs/{second}/priority", {"priority": 5})
    busy.post(f"/jobs/{busy.running}/cancel")

    busy.run_until(second, "running")
    assert busy.states(first) == ["queued"]


def test_a_job_that_is_committed_after_one_with_a_higher_id_brings_a_cycle(busy, monkeypatch):
    monkeypatch.setattr(cycle, "_INTERVAL_WHILE_QUIET", 10**6)
    early = busy.enqueue(1, timeLimitSeconds=60)
    busy.submit(8, 2, timeLimitSeconds=600)
    late = Job.objects.get(pk=early)
    Job.objects.filter(pk=early).delete()
    busy.work("admit")
    late.save(force_insert=True)
    busy.work("admit")
    assert busy.states(early) == ["scheduling"]


def test_the_query_and_the_property_agree_on_which_jobs_are_eligible(lab):
    lab.load(node("a"))
    hour, now = timedelta(hours=1), timezone.now()
    changes = [{}, {"not_before": now - hour}, {"not_before": now + hour}, {"held": True}, {"awaiting": True}]
    ids = [lab.enqueue() for _ in range(6)]
    for pk, change in zip(ids, [*changes, {"state": "running"}], strict=True):
        Job.objects.filter(pk=pk).update(priority=0, **change)
    jobs = Job.objects.order_by("pk")
    assert [job.pk for job in jobs.eligible()] == [job.pk for job in jobs if job.is_eligible] == ids[:2]
