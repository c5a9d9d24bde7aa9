"""Writes a job's events, and single columns of its rows."""

from collections.abc import Iterable, Sequence
from typing import Any

from jobs.models import Attempt, Event, Job
from planning.reasons import Reason

Change = tuple[Job | Attempt, dict[str, Any]]  # A row, and new values for some of its columns.


def record(job: Job, what: Reason, **columns: Any) -> None:
    event_of(job.pk, what, **columns).save()


def record_for_each(job_ids: Iterable[int], what: Reason, **columns: Any) -> list[Event]:
    return record_all(event_of(pk, what, **columns) for pk in job_ids)


def event_of(job_id: int, what: Reason, **columns: Any) -> Event:
    """Not stored yet."""
    return Event(job_id=job_id, code=what.code, details=dict(what.details), **columns)


def record_all(events: Iterable[Event]) -> list[Event]:
    return Event.objects.bulk_create(events, batch_size=500)


def save(row: Job | Attempt, **changes: Any) -> None:
    for name, value in changes.items():
        setattr(row, name, value)
    row.save(update_fields=list(changes))


def save_all(changes: Sequence[Change]) -> None:
    """Like `save`, in a few queries, for rows of one model that all change in the same columns."""
    if not changes:
        return
    for row, values in changes:
        for name, value in values.items():
            setattr(row, name, value)
    rows, first = [row for row, _ in changes], changes[0][1]
    table: Any = type(rows[0]).objects
    # `bulk_update` is slow, so it gets only the columns that differ between the rows.
    differing = [name for name, value in first.items() if any(values[name] != value for _, values in changes)]
    if common := {name: value for name, value in first.items() if name not in differing}:
        table.filter(pk__in=[row.pk for row in rows]).update(**common)
    if differing:
        table.bulk_update(rows, differing, batch_size=500)
