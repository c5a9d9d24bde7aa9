"""A promise is stored under the cluster's lock, by a submission or by a cycle, and never for another's room."""

from datetime import datetime
from itertools import pairwise

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from jobs.forecasting.cache import forecast_cache
from jobs.models import PromiseRevision, StartPromise
from jobs.scheduler.cycle import ClusterScheduler
from jobs.scheduler.published import SUMMARY, publish, read_cluster_versions
from resources.models import Node
from tests.jobs.test_starts_now import USERS, add_crowd, race, site  # noqa: F401
from tests.support.cluster_objects import node, pod
from tests.support.lab import job_body

HOUR = 3600


@pytest.fixture
def full(site):  # noqa: F811
    """Node `a` is taken for an hour."""
    site.running = site.start(8, timeLimitSeconds=HOUR, user="manager")
    site.work("admit", "foresee")
    return site


def latest_start(job_id):
    return StartPromise.objects.get(job=job_id).latest_start


def assert_one_after_another():
    bookings = sorted((each.booking["start"], each.booking["end"]) for each in StartPromise.objects.all())
    assert all(end <= start for (_, end), (start, _) in pairwise(bookings))


def plan(lab):
    return ClusterScheduler().plan(lab.cluster, read_cluster_versions(lab.cluster), to_commit=True)


def end_the_running_job(lab):
    """Runs no cycle."""
    lab.post(f"/jobs/{lab.running}/cancel", user="manager")
    while lab.states(lab.running) != ["cancelled"]:
        lab.work("track")
        lab.controllers.settle()
    lab.collect()


def test_the_latest_start_in_the_reply_is_stored_before_any_cycle(full):
    job = full.post("/jobs", job_body(8, timeLimitSeconds=HOUR)).json()
    assert datetime.fromisoformat(job["latestStart"]) == latest_start(job["id"])
    assert job["forecast"]["latestStart"] == job["latestStart"]


@pytest.mark.parametrize("in_another_process", [False, True])
def test_the_next_user_is_promised_the_room_after_that(full, in_another_process):
    first = full.submit(8, timeLimitSeconds=HOUR)
    if in_another_process:
        forecast_cache.plans.clear()
    told = full.forecast(8, timeLimitSeconds=HOUR, user="teammate")["latestStart"]
    assert (datetime.fromisoformat(told) - latest_start(first)).total_seconds() > HOUR


@pytest.mark.django_db(transaction=True)
def test_twelve_users_at_once_are_promised_twelve_turns(full):
    add_crowd(full)
    replies = race(full, "/jobs", timeLimitSeconds=HOUR)
    told = {each["id"]: datetime.fromisoformat(each["latestStart"]) for each in replies}
    assert len(set(told.values())) == len(USERS)
    assert_one_after_another()
    full.work("admit")
    assert all(latest_start(job) <= moment for job, moment in told.items())
    assert_one_after_another()


def test_a_cycle_does_not_promise_the_room_that_a_submission_was_promised_while_it_planned(full):
    queued = full.enqueue(8, timeLimitSeconds=HOUR, user="manager")
    result = plan(full)
    assert [step.request.id for step in result.plan.steps if step.promise] == [queued]
    full.submit(8, timeLimitSeconds=HOUR, user="teammate")
    ClusterScheduler().commit(result)
    assert_one_after_another()
    full.work("admit")
    assert StartPromise.objects.count() == 2
    assert_one_after_another()


def test_a_published_move_frees_no_room_until_it_is_committed(full):
    first, second = (full.submit(8, timeLimitSeconds=HOUR, user=user) for user in ("owner", "teammate"))
    full.post(f"/jobs/{first}/cancel")
    result = plan(full)
    assert [step.request.id for step in result.plan.steps if step.promise] == [second]
    publish(full.cluster, SUMMARY, result.summarize())
    full.submit(8, timeLimitSeconds=3 * HOUR, user="manager")
    assert StartPromise.objects.count() == 2
    assert_one_after_another()


def test_a_published_start_frees_no_promised_room_until_it_is_committed(full):
    full.submit(8, timeLimitSeconds=HOUR // 2)
    end_the_running_job(full)
    publish(full.cluster, SUMMARY, plan(full).summarize())
    full.submit(8, timeLimitSeconds=3 * HOUR, user="teammate")
    assert StartPromise.objects.count() == 2
    assert_one_after_another()


def test_a_slow_cycle_does_not_move_a_promise_back(full):
    first, second, third = (full.submit(8, timeLimitSeconds=HOUR, user=it) for it in ("owner", "teammate", "manager"))
    full.post(f"/jobs/{second}/cancel", user="teammate")
    slow = plan(full)
    full.post(f"/jobs/{first}/cancel")
    full.work("admit")
    earliest = latest_start(third)
    ClusterScheduler().commit(slow)
    assert latest_start(third) == earliest


def test_a_repair_does_not_restore_a_promise_that_was_removed_meanwhile(full):
    job = full.submit(8, timeLimitSeconds=HOUR)
    full.load(node("b"))
    full.api.delete("/api/v1/nodes/a")
    full.load(pod("in-the-way", "b", gpu=1))
    assert not Node.objects.filter(name="a").exists()
    result = plan(full)
    assert job in result.plan.broken
    full.post(f"/jobs/{job}/hold")
    ClusterScheduler().commit(result)
    assert "promise_broken" not in [event["code"] for event in full.job(job)["events"]]


def test_moved_promises_take_few_queries_and_bring_no_further_cycle(full):
    add_crowd(full)
    first, *others = (full.submit(8, project="crowd", user=user, timeLimitSeconds=HOUR) for user in USERS)
    before = {job: latest_start(job) for job in others}
    full.post(f"/jobs/{first}/cancel", user=USERS[0])
    result = plan(full)
    with CaptureQueriesContext(connection) as queries:
        ClusterScheduler().commit(result)
    assert all(latest_start(job) < moment for job, moment in before.items())
    assert len(queries) < 15

    full.work("admit")
    revision, versions = PromiseRevision.objects.get().revision, read_cluster_versions(full.cluster)
    full.work("admit")
    assert PromiseRevision.objects.get().revision == revision
    assert read_cluster_versions(full.cluster).same_jobs_and_settings(versions)
