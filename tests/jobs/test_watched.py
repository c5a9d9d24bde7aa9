"""While the cluster is watched, Berth reconciles only the attempts that an event names or whose timer is due."""

import pytest
import time_machine
from django.db import connection
from django.utils import timezone

from jobs.models import Attempt, Log, PendingCleanup
from jobs.reconciler import attempts, log_collector
from jobs.reconciler.garbage_collection import FULL_SCAN_INTERVAL
from jobs.reconciler.observation import due_attempts, is_watched
from kube.client import Connection
from kube.errors import NotFound, Unavailable
from resources.models import ReconcileRequest
from resources.reconcile_requests import ALL_ATTEMPTS, reconcile_requests_add, reconcile_requests_list
from tests.logs.helpers import fail, start
from tests.support.cluster_objects import node
from tests.support.lab import codes, later
from tests.support.query_cost import measure_cost


@pytest.fixture
def running(lab):
    """Returns a job's id and its program. No reconcile request is pending."""
    lab.load(node("a"), node("b", 64, cpu="720", memory="2560Gi"), limit=72)
    started = start(lab, timeLimitSeconds=3600)
    lab.work("track", "sweep")
    return started


def request_reconcile(lab, key):
    reconcile_requests_add(cluster_id=lab.cluster.pk, attempt_keys=[key, "-", "9" * 30])


def end(lab, program):
    program.exit()
    lab.controllers.settle()


def lose_events(lab):
    lab.collect()
    ReconcileRequest.objects.all().delete()


def test_the_lab_watches_its_cluster_unless_told_to_poll(lab):
    lab.collect()
    assert is_watched(lab.cluster)
    lab.stop_watching()
    assert not is_watched(lab.cluster)


def test_a_quiet_cluster_is_not_asked_and_an_event_takes_a_job_to_its_end(lab, running, monkeypatch):
    job_id, program = running
    end(lab, program)
    with monkeypatch.context() as patch:
        patch.setattr(Connection, "open", fail)
        lab.work("track", "sweep", collect=False)
    assert lab.states(job_id) == ["running"]
    lab.work("track", "sweep")
    assert (lab.states(job_id), job_id in lab.volcano_jobs()) == (["succeeded"], True)
    lab.work("keep_logs", "pack_logs", "sweep")
    lab.controllers.settle()
    lab.work("track", "sweep")
    assert (lab.volcano_jobs(), PendingCleanup.objects.count(), reconcile_requests_list(cluster_id=lab.cluster.pk)) == (
        {},
        0,
        {},
    )


def test_a_few_attempts_are_read_by_name_and_only_a_listing_says_that_one_is_gone(lab, running, monkeypatch):
    def deny(*arguments, **options):
        raise NotFound("a gateway's own page", status=404)

    job_id, program = running
    with monkeypatch.context() as patch:
        patch.setattr(Connection, "get", deny)
        request_reconcile(lab, f"{job_id}-1")
        lab.work("track")
    assert lab.states(job_id) == ["running"]
    end(lab, program)
    monkeypatch.setattr(Connection, "pages", fail)
    lab.work("track")
    assert lab.states(job_id) == ["succeeded"]


@pytest.mark.parametrize("relisted", [True, False])
def test_a_missed_change_is_found_after_a_relist_or_in_time(lab, running, relisted):
    job_id, program = running
    end(lab, program)
    lose_events(lab)
    lab.work("track", "sweep")
    assert lab.states(job_id) == ["running"]
    if relisted:
        request_reconcile(lab, ALL_ATTEMPTS)
    with later(0 if relisted else FULL_SCAN_INTERVAL.total_seconds() + 1):
        lab.work("track", "sweep", "track")
    assert (lab.states(job_id), reconcile_requests_list(cluster_id=lab.cluster.pk)) == (["succeeded"], {})


def test_a_reconcile_request_outlasts_a_failed_read_and_a_failed_step(lab, running, monkeypatch):
    def refuse(*arguments, **options):
        raise Unavailable("busy", status=503)

    job_id, program = running
    end(lab, program)
    for step in ("observe", "attempt_stop"):
        with monkeypatch.context() as patch:
            patch.setattr(attempts, step, refuse)
            lab.work("track")
        assert lab.states(job_id) == ["running"]
    lab.work("track")
    assert lab.states(job_id) == ["succeeded"]


def test_timers_expire_without_any_event(lab, running):
    unplaced = lab.submit()
    lab.work("admit", "track")
    with later(11):
        lab.work("track")
        assert codes(lab.job(unplaced)) == ["waiting_for_volcano"]
        assert not due_attempts(lab.cluster)
    with later(lab.cluster.placement_timeout_seconds + 1):
        lab.work("track")
    assert codes(lab.job(unplaced)) == ["not_placed"]
    with later(3601):
        lab.work("track")
    assert codes(lab.job(running[0])) == ["time_limit"]


@pytest.mark.parametrize("ids_in_bulk", [True, False])
def test_many_jobs_are_admitted_and_created_in_as_many_queries_as_few(lab, running, monkeypatch, ids_in_bulk):
    def queries_for(jobs):
        for _ in range(jobs):
            lab.submit()
        lab.work("track")  # This handles the events of the jobs that were created before.
        return measure_cost(lambda: lab.work("admit", "track", collect=False)).queries

    monkeypatch.setattr(type(connection.features), "can_return_rows_from_bulk_insert", ids_in_bulk)  # MySQL cannot.
    monkeypatch.setattr(attempts, "_CREATE_EVERY_SECONDS", 3600)
    with time_machine.travel(timezone.now(), tick=False):
        few, many = queries_for(2), queries_for(8)
    assert many <= few + (0 if ids_in_bulk else 2 * 6)
    assert dict(Attempt.objects.values_list("job", "uid")) == {
        job_id: job["metadata"]["uid"] for job_id, job in lab.volcano_jobs().items()
    }


def test_a_create_is_not_begun_long_after_its_time_was_stored(lab, running, monkeypatch):
    create, began = Connection.create, []

    def slowly(self, kind, body, **options):
        began.append(clock.shift(6))
        return create(self, kind, body, **options)

    first, second = lab.submit(), lab.submit()
    lab.work("admit")
    monkeypatch.setattr("jobs.reconciler.creation._CONCURRENT_CREATES", 1)
    monkeypatch.setattr(Connection, "create", slowly)
    with later(0) as clock:
        lab.work("track")
    noted = dict(Attempt.objects.values_list("job", "create_sent_at"))
    assert (len(began), noted[first] is None, noted[second] is None) == (1, False, True)


def test_too_many_logs_for_one_run_take_turns_and_an_ended_one_goes_first(lab, monkeypatch):
    lab.load(*(node(name) for name in "abcd"))
    (_, *_programs), (job_id, program) = start(lab, 3), start(lab)
    Log.objects.update(tried_at=None)
    monkeypatch.setattr(log_collector, "MAX_LOGS_PER_RUN", 1)
    end(lab, program)
    lab.work("track", "keep_logs")
    assert Log.objects.get(attempt__job=job_id).finished_at
    for tried in (1, 2, 3):
        assert Log.objects.filter(finished_at=None).exclude(tried_at=None).count() == tried
        lab.work("keep_logs")
