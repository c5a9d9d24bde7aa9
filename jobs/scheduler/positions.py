"""Where each waiting job stands, as the last pass left it. Reading it plans nothing."""

import secrets
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from math import ceil
from typing import Any

from django.utils import timezone

from jobs.codes import State
from jobs.messages import explain
from jobs.models import Job, QueuePlan
from planning.outlook import CyclePlan
from planning.reasons import Basis
from planning.simulation import estimate_starts
from resources.models import Cluster

_UNTIL_FIRST_PASS = timedelta(seconds=10)


@dataclass(frozen=True, slots=True)
class QueuePosition:
    position: int | None
    start: datetime | None
    basis: str
    nodes_reserved: bool = False  # Nodes are being kept for it.
    device_type: str = ""

    @property
    def explained(self) -> dict[str, Any]:
        return explain([{"code": self.basis, "details": {}}])[0]


_places: dict[int, tuple[str, dict[int, QueuePosition]]] = {}


def moment_of(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(ceil(seconds), UTC)


def plan_publish(*, cluster: Cluster, outlook: CyclePlan) -> None:
    starts = estimate_starts(outlook)
    nodes_reserved = {keep.request.id for keep in outlook.board.node_keeps.values()}
    entries = [
        [
            request.id,
            request.device_type,
            start.position,
            start.at and ceil(start.at),
            start.basis,
            request.id in nodes_reserved,
        ]
        for request, _ in outlook.in_order
        if (start := starts[request.id]).position
    ]
    stored = QueuePlan.objects.filter(cluster=cluster)
    if stored.values_list("entries", flat=True).first() != entries:
        fresh = {"version": secrets.token_hex(8), "entries": entries}
        if not stored.update(**fresh):
            QueuePlan.objects.get_or_create(cluster=cluster, defaults=fresh)


def load_positions(cluster_id: int) -> dict[int, QueuePosition]:
    """By job, in the order of the line. Each process keeps them until they change."""
    stored = QueuePlan.objects.filter(cluster_id=cluster_id)
    version = stored.values_list("version", flat=True).first()
    if version is None:
        return {}
    if cluster_id not in _places or _places[cluster_id][0] != version:
        plan = stored.get()
        _places[cluster_id] = (
            plan.version,
            {
                job: QueuePosition(position, moment_of(start), basis, nodes_reserved, device_type)
                for job, device_type, position, start, basis, nodes_reserved in plan.entries
            },
        )
    return _places[cluster_id][1]


class QueuePositions:
    """For the jobs of one page or reply."""

    def __init__(self, *, before_any_pass: int | None = None) -> None:
        """`before_any_pass` is a cluster none of whose passes has seen these jobs."""
        self._clusters: dict[int, dict[int, QueuePosition]] = {before_any_pass: {}} if before_any_pass else {}

    def of(self, job: Job) -> QueuePosition | None:
        """None for a job that is not queued."""
        if job.state != State.QUEUED:
            return None
        if job.held or job.awaiting or (job.not_before and job.not_before > timezone.now()):
            return QueuePosition(None, None, Basis.NOT_IN_LINE)
        if job.cluster_id not in self._clusters:
            self._clusters[job.cluster_id] = load_positions(job.cluster_id)
        return self._clusters[job.cluster_id].get(job.pk) or _as_forecast(job)


def _as_forecast(job: Job) -> QueuePosition:
    """Until a pass has seen a new job, its forecast speaks for it."""
    if timezone.now() - job.created_at > _UNTIL_FIRST_PASS or (job.array_id and not job.leads_array):
        return QueuePosition(None, None, Basis.NOT_IN_LINE)
    told = job.forecast
    start = told["estimatedStart"] and datetime.fromisoformat(told["estimatedStart"])
    return QueuePosition(told["position"], start, told["estimateBasis"]["code"])
