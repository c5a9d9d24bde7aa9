"""A line in Berth's own log for each change of a job's state."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

from django.db import transaction

logger = logging.getLogger("berth.jobs")


def states_log(
    job_ids: Iterable[int], state: str, *, reasons: Sequence[dict[str, Any]] = (), attempt: int | None = None
) -> None:
    """Once it is committed. Of a reason only its code: the details can quote what the job printed."""
    facts = {"state": str(state), "attempt": attempt, "reason": reasons[0]["code"] if reasons else None}
    ids = list(job_ids)

    def write() -> None:
        for job_id in ids:
            logger.info("Job changed state", extra={"job_id": job_id, **facts})

    transaction.on_commit(write, robust=True)
