"""Writes a job's events, and single columns of its rows."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

from django.db import transaction

from jobs.models import Event, Job
from planning.reasons import Reason


def event_record(job: Job, what: Reason, **columns: Any) -> None:
    build_event(job.pk, what, **columns).save()


def events_record(job_ids: Iterable[int], what: Reason, **columns: Any) -> list[Event]:
    return events_save(build_event(pk, what, **columns) for pk in job_ids)


def build_event(job_id: int, what: Reason, **columns: Any) -> Event:
    """Not stored yet."""
    return Event(job_id=job_id, code=what.code, details=dict(what.details), **columns)


def events_save(events: Iterable[Event]) -> list[Event]:
    return Event.objects.bulk_create(events, batch_size=500)


# A line in Berth's own log for each change of a job's state.


logger = logging.getLogger("berth.jobs")


def log_state_change(
    job_ids: Iterable[int], state: str, *, reasons: Sequence[dict[str, Any]] = (), attempt: int | None = None
) -> None:
    """Once it is committed. Of a reason only its code: the details can quote what the job printed."""
    facts = {"state": str(state), "attempt": attempt, "reason": reasons[0]["code"] if reasons else None}
    ids = list(job_ids)

    def write() -> None:
        for job_id in ids:
            logger.info("Job changed state", extra={"job_id": job_id, **facts})

    transaction.on_commit(write, robust=True)
