"""Maintains the running totals behind the metrics and the usage page, so that a scrape never counts finished jobs.

Each total is increased just after the commit. Inside the transaction, all of a cluster's jobs would wait for the lock
of one row.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any

from django.db import transaction
from django.db.models import F, Model
from django.utils import timezone

from core.database import without_flushing
from jobs.codes import RunCode, Trait
from jobs.models import ArrayRole, Attempt, Event, Job, MetricCounter, OutcomeCount
from planning.reasons import Verdict

WAIT_BUCKETS = ("5.0", "30.0", "120.0", "600.0", "1800.0", "7200.0", "21600.0", "86400.0", "259200.0", "+Inf")
STARTS_NOW_WITHIN = timedelta(seconds=30)  # From submission to admission, and again from admission to placement.
PROMISE_KEPT = "kept"  # Any other outcome of a promise is the cause that broke it.


class CounterTopic(StrEnum):
    ADMISSIONS = "admissions"
    WAITS = "waits"
    FORECASTS = "forecasts"
    PROMISES = "promises"
    ENDINGS = "endings"
    UNKNOWN = "unknown"  # This is a gauge: the number of unknown Volcano Jobs in the last full scan.


class ForecastOutcome(StrEnum):
    """How a "starts now" forecast turned out. A job has at most one outcome."""

    RIGHT = "right"
    WAITED = "waited"
    NOT_PLACED = "not_placed"


def count_admissions(attempts: Sequence[Attempt]) -> None:
    """Counts attempts that were admitted together to one cluster."""
    cluster_id, now = attempts[0].cluster_id, attempts[0].admitted_at
    _add(cluster_id, CounterTopic.ADMISSIONS, count=len(attempts))
    new_jobs = [attempt.job for attempt in attempts if attempt.number == 1]
    buckets = defaultdict(list)
    for job in new_jobs:
        waited = max(0, (now - job.waiting_since).total_seconds())
        buckets[next(bound for bound in WAIT_BUCKETS if waited <= float(bound))].append(waited)
    for bound, waits in buckets.items():
        _add(cluster_id, CounterTopic.WAITS, bound, count=len(waits), seconds=sum(waits))
    _count_waited([job for job in new_jobs if _was_forecast_to_start(job) and _is_late(job, now)])


def count_start(attempt: Attempt) -> None:
    """Counts the forecast's outcome when an attempt has just begun to run, or has ended without running."""
    job = attempt.job
    if attempt.number > 1 or not _was_forecast_to_start(job) or _is_late(job, attempt.admitted_at):
        return
    # Berth may have seen the placement late, but it cannot have come after the start.
    placed_at = min(filter(None, (attempt.bound_at, attempt.started_at)), default=attempt.ended_at)
    if not attempt.started_at and attempt.cause and Trait.FAILED_PLACEMENT in attempt.cause.traits:
        _count_outcomes(CounterTopic.FORECASTS, {job: ForecastOutcome.NOT_PLACED})
    elif placed_at and placed_at - attempt.admitted_at > STARTS_NOW_WITHIN:
        _count_outcomes(CounterTopic.FORECASTS, {job: ForecastOutcome.WAITED})
    elif attempt.started_at:
        _count_outcomes(CounterTopic.FORECASTS, {job: ForecastOutcome.RIGHT})


def count_promises(outcomes: Mapping[Job, str]) -> None:
    _count_outcomes(CounterTopic.PROMISES, outcomes)


def count_finished(jobs: Sequence[Job]) -> None:
    for (cluster_id, state), count in Counter((job.cluster_id, job.state) for job in jobs).items():
        _add(cluster_id, CounterTopic.ENDINGS, state, count=count)
    unstarted = [job for job in jobs if not job.started_at and _was_forecast_to_start(job)]
    if late := [job for job in unstarted if job.finished_at and _is_late(job, job.finished_at)]:
        admitted = set(Attempt.objects.filter(job__in=late).values_list("job", flat=True))
        _count_waited(job for job in late if job.pk not in admitted)  # Their owners gave up waiting.


def unknown_jobs_record(*, cluster_id: int, count: int) -> bool:
    """Stores the number of Volcano Jobs that the database does not know. Returns whether the number changed."""
    counter = MetricCounter.objects.get_or_create(cluster_id=cluster_id, topic=CounterTopic.UNKNOWN, label="")[0]
    return counter.count != count and bool(MetricCounter.objects.filter(pk=counter.pk).update(count=count))


def _was_forecast_to_start(job: Job) -> bool:
    """An array's forecast applies only to its first job."""
    return job.array_role != ArrayRole.LATER and job.forecast.get("verdict") == Verdict.STARTS_NOW


def _is_late(job: Job, moment: datetime) -> bool:
    return moment - job.created_at > STARTS_NOW_WITHIN


def _count_waited(jobs: Iterable[Job]) -> None:
    """Counts a wrong forecast for each job, unless the job waited because someone held it."""
    if not (by_id := {job.pk: job for job in jobs}):
        return
    held = set(Event.objects.filter(job__in=by_id, code=RunCode.HELD).values_list("job", flat=True))
    _count_outcomes(CounterTopic.FORECASTS, {by_id[pk]: ForecastOutcome.WAITED for pk in by_id.keys() - held})


def _count_outcomes(topic: CounterTopic, outcomes: Mapping[Job, str]) -> None:
    hour = timezone.now().replace(minute=0, second=0, microsecond=0)
    counts = Counter((job.cluster_id, job.device_type_id, outcome) for job, outcome in outcomes.items())
    for (cluster_id, device_type_id, label), count in counts.items():
        _add(cluster_id, topic, label, count=count)
        key = {"cluster_id": cluster_id, "hour": hour, "device_type_id": device_type_id, "topic": topic, "label": label}
        _increase(OutcomeCount, key, count=count)


def _add(cluster_id: int, topic: CounterTopic, label: str = "", *, count: int = 1, seconds: float = 0) -> None:
    _increase(MetricCounter, {"cluster_id": cluster_id, "topic": topic, "label": label}, count=count, seconds=seconds)


def _increase(table: type[Model], key: dict[str, Any], **amounts: float) -> None:
    @without_flushing()
    def write() -> None:
        rows = table._default_manager
        while not rows.filter(**key).update(**{name: F(name) + amount for name, amount in amounts.items()}):
            rows.get_or_create(**key)

    transaction.on_commit(write, robust=True)
