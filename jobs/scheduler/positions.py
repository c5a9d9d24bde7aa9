"""Saves and reads each queued job's reasons, queue position and estimated start."""

import json
import secrets
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from math import ceil
from typing import Any

from django.utils import timezone
from more_itertools import chunked

from jobs.codes import State
from jobs.messages import explain
from jobs.models import Job, QueuePlan
from planning.cycle import CyclePlan
from planning.reasons import Basis, Verdict
from planning.simulation import estimate_starts
from resources.models import Cluster

_BATCH_SIZE = 500
_UNTIL_FIRST_CYCLE = timedelta(seconds=10)


@dataclass(frozen=True, slots=True)
class QueuePosition:
    position: int | None  # A job that has been ruled out since its submission is stored without one.
    start: datetime | None
    basis: str
    nodes_reserved: bool = False  # The job has a backfill reservation.
    device_type: str = ""

    @property
    def explained(self) -> dict[str, Any]:
        return explain([{"code": self.basis, "details": {}}])[0]


_NO_POSITION = QueuePosition(None, None, Basis.NOT_ELIGIBLE)


def to_datetime(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(ceil(seconds), UTC)


def pending_reasons_save(*, cluster: Cluster, plan: CyclePlan) -> bool:
    """Returns whether any job's reasons have changed."""
    eligible = Job.objects.filter(cluster=cluster).eligible()
    stored = dict(eligible.values_list("pk", "reasons")) if plan.decisions else {}
    changed = defaultdict(list)
    for request, decision in plan.decisions:
        reasons = [each.as_json() for each in decision.reasons]
        if not decision.placement and reasons != stored.get(request.id, reasons):
            changed[json.dumps(reasons)].append(request.id)
    for encoded, job_ids in changed.items():
        for batch in chunked(job_ids, _BATCH_SIZE):
            eligible.filter(pk__in=batch).update(reasons=json.loads(encoded))
    return bool(changed)


def positions_save(*, cluster: Cluster, plan: CyclePlan) -> None:
    starts = estimate_starts(plan)
    reserved = {each.job for each in plan.after.node_reservations.values()}
    entries = [
        [job.id, job.device_type, start.position, start.at and ceil(start.at), start.basis, job.id in reserved]
        for job, decision in plan.decisions
        if (start := starts[job.id]).position or decision.verdict == Verdict.REFUSED
    ]
    stored = QueuePlan.objects.filter(cluster=cluster)
    if stored.values_list("entries", flat=True).first() != entries:
        row = {"version": secrets.token_hex(8), "entries": entries}
        if not stored.update(**row):
            QueuePlan.objects.get_or_create(cluster=cluster, defaults=row)


def load_positions(cluster_id: int) -> dict[int, QueuePosition]:
    """Returns the saved positions by job, in queue order. Callers share the result, so they must not modify it."""
    version = QueuePlan.objects.filter(cluster_id=cluster_id).values_list("version", flat=True).first()
    return _load_version(cluster_id, version) if version else {}


@lru_cache(maxsize=8)
def _load_version(cluster_id: int, version: str) -> dict[int, QueuePosition]:
    """`version` is only the cache's key. The entries may be newer."""
    return {
        job: QueuePosition(position, to_datetime(start), basis, reserved, device_type)
        for job, device_type, position, start, basis, reserved in QueuePlan.objects.get(cluster_id=cluster_id).entries
    }


class QueuePositions:
    """Looks up the jobs of one page or reply, loading each cluster's positions once."""

    def __init__(self, *, just_submitted_to: int | None = None) -> None:
        """`just_submitted_to` spares the query for a cluster whose scheduler cannot have seen the jobs yet."""
        self._clusters: dict[int, dict[int, QueuePosition]] = {just_submitted_to: {}} if just_submitted_to else {}

    def get(self, job: Job) -> QueuePosition | None:
        """Returns None for a job that is not queued."""
        if not job.is_eligible:
            return _NO_POSITION if job.state == State.QUEUED else None
        if job.cluster_id not in self._clusters:
            self._clusters[job.cluster_id] = load_positions(job.cluster_id)
        return self._clusters[job.cluster_id].get(job.pk) or _from_forecast(job)


def _from_forecast(job: Job) -> QueuePosition:
    """Until a cycle has seen a new job, its position is the one in its forecast."""
    if timezone.now() - job.created_at > _UNTIL_FIRST_CYCLE or (job.array_id and not job.leads_array):
        return _NO_POSITION
    forecast = job.forecast
    start = forecast["estimatedStart"] and datetime.fromisoformat(forecast["estimatedStart"])
    return QueuePosition(forecast["position"], start, forecast["estimateBasis"]["code"])
