"""Writes a job's events, and single columns of its rows."""

from collections.abc import Iterable
from typing import Any

from jobs.models import Attempt, Event, Job
from planning.reasons import Reason


def record(job: Job, what: Reason, **columns: Any) -> None:
    Event.objects.create(job=job, code=what.code, details=dict(what.details), **columns)


def record_for_each(job_ids: Iterable[int], what: Reason, **columns: Any) -> list[Event]:
    events = [Event(job_id=pk, code=what.code, details=dict(what.details), **columns) for pk in job_ids]
    return Event.objects.bulk_create(events, batch_size=500)


def save(row: Job | Attempt, **changes: Any) -> None:
    for name, value in changes.items():
        setattr(row, name, value)
    row.save(update_fields=list(changes))
