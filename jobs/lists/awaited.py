"""Lists the jobs that a waiting job waits for, as one user may see them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from accounts.models import User
from jobs.models import Attempt, Job
from jobs.scheduler.positions import QueuePosition

MAX_NAMED = 5


@dataclass(frozen=True)
class AwaitedJob:
    """Another project's job shows only its size and times."""

    job: Job | None
    nodes: int
    devices_per_node: int
    share: dict[str, Any] | None
    device_kind: str
    started_at: datetime | None
    ends_by: datetime | None  # When it reaches its time limit.


@dataclass(frozen=True)
class AwaitedJobs:
    jobs: Sequence[AwaitedJob]
    more: bool


def load_awaited(viewer: User, waits_for: Mapping[int, Sequence[int]]) -> dict[int, AwaitedJobs]:
    """Takes and returns the awaited jobs by waiting job. Those that have ended since the last cycle are left out."""
    named = {each for ids in waits_for.values() for each in ids[:MAX_NAMED]}
    found = _load(viewer, named) if named else {}
    return {
        job: AwaitedJobs(listed, len(ids) > MAX_NAMED)
        for job, ids in waits_for.items()
        if (listed := [found[each] for each in ids[:MAX_NAMED] if each in found])
    }


def load_awaited_by(viewer: User, job: Job, position: QueuePosition | None) -> AwaitedJobs | None:
    return load_awaited(viewer, {job.pk: position.waits_for}).get(job.pk) if position else None


def _load(viewer: User, ids: set[int]) -> dict[int, AwaitedJob]:
    jobs = Job.objects.filter(finished_at=None).order_by().select_related("user", "project", "device_type").slim()
    attempts = Attempt.objects.filter(job__in=ids, ended_at=None).order_by()
    runs = {job: (at, limit) for job, at, limit in attempts.values_list("job", "started_at", "time_limit_seconds")}
    ours = set(viewer.memberships.values_list("project_id", flat=True))
    found = {}
    for job in jobs.filter(pk__in=ids):
        started_at, limit = runs.get(job.pk, (None, None))
        found[job.pk] = AwaitedJob(
            job=job if viewer.is_superuser or job.project_id in ours else None,
            nodes=job.nodes,
            devices_per_node=job.devices_per_node,
            share=job.share,
            device_kind=job.device_type.kind,
            started_at=started_at,
            ends_by=started_at + timedelta(seconds=limit) if started_at and limit else None,
        )
    return found
