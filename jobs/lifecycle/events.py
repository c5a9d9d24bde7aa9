"""Records what happens to jobs: events in their timelines, and state changes in Berth's own log."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

from django.db import transaction

from jobs.models import Attempt, Event
from planning.reasons import Reason

logger = logging.getLogger("berth.jobs")


def build_event(job_id: int, what: Reason, **columns: Any) -> Event:
    return Event(job_id=job_id, code=what.code, details=dict(what.details), **columns)


def events_save(events: Iterable[Event]) -> list[Event]:
    return Event.objects.bulk_create(events, batch_size=500)


def events_record(job_ids: Iterable[int], what: Reason, **columns: Any) -> list[Event]:
    """Adds the same event to the timeline of each job."""
    return events_save(build_event(pk, what, **columns) for pk in job_ids)


def attempt_events_record(attempts: Iterable[Attempt], what: Reason, **columns: Any) -> None:
    """Adds the same event to the timeline of each attempt's job, under the attempt's number."""
    events_save(build_event(each.job_id, what, attempt=each.number, **columns) for each in attempts)


def log_state_change(
    job_ids: Iterable[int], state: str, *, reasons: Sequence[dict[str, Any]] = (), attempt: int | None = None
) -> None:
    """Logs the change after the commit. A reason's details are left out, as they can quote the job's output."""
    facts = {"state": str(state), "attempt": attempt, "reason": reasons[0]["code"] if reasons else None}
    ids = list(job_ids)

    def write() -> None:
        for job_id in ids:
            logger.info("Job changed state", extra={"job_id": job_id, **facts})

    transaction.on_commit(write, robust=True)
