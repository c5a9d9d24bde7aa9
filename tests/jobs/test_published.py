"""A cluster with many jobs, whose web processes answer from the published pass."""

from datetime import datetime

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from jobs.actions import submit
from jobs.forecasting import outlook_cache
from jobs.models import Job, Publication
from jobs.scheduler import pacing
from tests.support.cluster_objects import node, pod
from tests.support.lab import codes, later

pytestmark = pytest.mark.slow


@pytest.fixture
def busy(lab, settings, monkeypatch):
    """Node `a` is taken for an hour. A pass in a request fails the test."""
    settings.BERTH_FEW_JOBS = 0
    lab.load(node("a"), node("b"), rule="flexible")
    lab.running = lab.start(8, timeLimitSeconds=3600, nodeSelector={"kubernetes.io/hostname": "a"})
    lab.work()
    monkeypatch.setattr(outlook_cache, "make_pass", lambda *_: pytest.fail("A request made a pass."))
    return lab


def queries_of(request):
    with CaptureQueriesContext(connection) as queries:
        request()
    return [query["sql"] for query in queries if "SAVEPOINT" not in query["sql"]]


def test_requests_make_the_same_few_queries_however_long_the_queue(busy, settings, monkeypatch):
    # Queued jobs are counted once many ids have been given out, and on MariaDB earlier tests' ids stay given out.
    settings.BERTH_QUEUED_JOBS_PER_USER = 10**12
    monkeypatch.setattr(submit, "_census", submit._Census(0, {}))

    def counts():
        busy.submit()  # MariaDB leaves a gap in the ids after an array, and a gap is looked into once.
        busy.work()
        busy.forecast(1)
        asking = (lambda: busy.forecast(8, 2), lambda: busy.get("/choices", project="vision", deviceType="T4"))
        return [len(queries_of(request)) for request in (*asking, busy.submit, busy.submit)]

    # The token and the marks; for a submission also its row and its event.
    assert counts() == [2, 2, 4, 4]
    busy.submit(8, arrayIndices="1-60")
    assert counts() == [2, 2, 4, 4]


def test_a_pod_shows_before_the_next_pass(busy):
    assert busy.forecast(8)["verdict"] == "starts_now"
    busy.load(pod("stranger", "b", gpu=1))
    assert codes(busy.forecast(8)) == ["devices_busy"]


@pytest.mark.parametrize("elsewhere", [False, True])
def test_two_people_are_not_promised_one_node(busy, elsewhere):
    busy.submit(8)
    if elsewhere:
        outlook_cache._caches.clear()
    assert codes(busy.forecast(8, user="teammate")) == ["jobs_ahead", "devices_busy"]
    busy.work("admit")
    assert busy.forecast(8, user="teammate")["verdict"] == "will_queue"


def test_quotas_and_memberships_count_at_once(busy):
    assert busy.forecast(8)["verdict"] == "starts_now"
    busy.set_quota(12, user="owner")
    assert codes(busy.forecast(8)) == ["quota_in_use"]
    busy.user().memberships.all().delete()
    assert busy.post("/forecast", {"project": "vision", "deviceType": "T4", "devicesPerNode": 1}).status_code == 400


def test_waiting_jobs_and_newcomers_are_told_why_and_when(busy):
    waiting = busy.submit(8, 2, timeLimitSeconds=600)
    Job.objects.filter(pk=waiting).update(reasons=[])
    with later(30):
        busy.work()
        job, newcomer = busy.job(waiting), busy.forecast(8, 2)

    def seconds_until(told):
        return (datetime.fromisoformat(told["estimatedStart"]) - Job.objects.get(pk=busy.running).started_at).seconds

    assert (codes(job), job["position"], seconds_until(job)) == (["devices_busy"], 1, 3600)
    assert (newcomer["position"], seconds_until(newcomer)) == (2, 4200)


def test_a_silent_cluster_is_unknown_although_the_pass_knew_it(busy):
    with later(61):
        assert busy.forecast(1)["verdict"] == "unknown"


@pytest.mark.parametrize("fault", ["unreadable", "old"])
def test_without_a_usable_publication_a_request_makes_its_own_pass(busy, monkeypatch, fault):
    monkeypatch.undo()
    busy.post(f"/jobs/{busy.running}/cancel")
    while busy.states(busy.running) != ["cancelled"]:
        busy.work("track")
        busy.controllers.settle()
    if fault == "unreadable":
        Publication.objects.update(version="other", content=b"of another release")
    with later(130 if fault == "old" else 0):
        busy.collect()
        assert busy.get("/choices", project="vision", deviceType="T4").json()["quota"]["used"] == 0


def test_passes_rest_until_devices_come_free_and_publications_go_with_the_jobs(busy, monkeypatch):
    def passes_again():
        before = Publication.objects.get(kind="bulletin").version
        busy.work("collect", "admit")
        return Publication.objects.get(kind="bulletin").version != before

    monkeypatch.setattr(pacing, "_REST_WHILE_QUIET", 10**6)
    monkeypatch.setattr(pacing, "_REST_WHILE_PODS_CHURN", 10**6)
    waiting = busy.submit(8, 2)
    busy.load(pod("stranger", "b", gpu=1))
    assert passes_again()
    assert not passes_again()
    busy.load(pod("another", "b", cpu=1))
    assert not passes_again()
    busy.api.delete("/api/v1/namespaces/others/pods/stranger", {"gracePeriodSeconds": 0})
    assert passes_again()

    busy.post(f"/jobs/{busy.running}/cancel")
    busy.run_until(waiting, "running")
    busy.post(f"/jobs/{waiting}/cancel")
    busy.run_until(waiting, "cancelled")
    busy.work("admit")
    assert not Publication.objects.exists()


def test_a_remembered_job_is_read_again_when_it_changes(busy):
    busy.set_cluster(ordering="priority")
    first, second = busy.submit(8, 2), busy.submit(8, 2)
    busy.work("admit")
    busy.post(f"/jobs/{second}/priority", {"priority": 5})
    busy.post(f"/jobs/{busy.running}/cancel")

    busy.run_until(second, "running")
    assert busy.states(first) == ["queued"]


def test_a_job_that_is_committed_after_one_with_a_higher_id_ends_the_rest(busy, monkeypatch):
    monkeypatch.setattr(pacing, "_REST_WHILE_QUIET", 10**6)
    early = busy.submit(1)
    busy.submit(8, 2, timeLimitSeconds=600)
    late = Job.objects.get(pk=early)
    Job.objects.filter(pk=early).delete()
    busy.work("admit")
    late.save(force_insert=True)
    busy.work("admit")
    assert busy.states(early) == ["scheduling"]
