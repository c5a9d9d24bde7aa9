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
from planning.outlook import Outlook
from planning.reasons import Basis
from planning.starts import starts_of
from resources.models import Cluster

_UNTIL_FIRST_PASS = timedelta(seconds=10)


@dataclass(frozen=True, slots=True)
class Place:
    position: int | None
    start: datetime | None
    basis: str
    kept: bool = False  # Nodes are being kept for it.
    device_type: str = ""

    @property
    def explained(self) -> dict[str, Any]:
        return explain([{"code": self.basis, "details": {}}])[0]


_places: dict[int, tuple[str, dict[int, Place]]] = {}


def moment_of(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(ceil(seconds), UTC)


def plan_publish(*, cluster: Cluster, outlook: Outlook) -> None:
    starts = starts_of(outlook)
    kept = {keep.request.id for keep in outlook.board.node_keeps.values()}
    entries = [
        [request.id, request.device_type, start.position, start.at and ceil(start.at), start.basis, request.id in kept]
        for request, _ in outlook.in_order
        if (start := starts[request.id]).position
    ]
    stored = QueuePlan.objects.filter(cluster=cluster)
    if stored.values_list("entries", flat=True).first() != entries:
        fresh = {"version": secrets.token_hex(8), "entries": entries}
        if not stored.update(**fresh):
            QueuePlan.objects.get_or_create(cluster=cluster, defaults=fresh)


def places_in(cluster_id: int) -> dict[int, Place]:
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
                job: Place(position, moment_of(start), basis, kept, device_type)
                for job, device_type, position, start, basis, kept in plan.entries
            },
        )
    return _places[cluster_id][1]


class PlaceBook:
    """For the jobs of one page or reply."""

    def __init__(self, *, before_any_pass: int | None = None) -> None:
        """`before_any_pass` is a cluster none of whose passes has seen these jobs."""
        self._clusters: dict[int, dict[int, Place]] = {before_any_pass: {}} if before_any_pass else {}

    def of(self, job: Job) -> Place | None:
        """None for a job that is not queued."""
        if job.state != State.QUEUED:
            return None
        if job.held or job.awaiting or (job.not_before and job.not_before > timezone.now()):
            return Place(None, None, Basis.NOT_IN_LINE)
        if job.cluster_id not in self._clusters:
            self._clusters[job.cluster_id] = places_in(job.cluster_id)
        return self._clusters[job.cluster_id].get(job.pk) or _as_forecast(job)


def _as_forecast(job: Job) -> Place:
    """Until a pass has seen a new job, its forecast speaks for it."""
    if timezone.now() - job.created_at > _UNTIL_FIRST_PASS or (job.array_id and not job.leads_array):
        return Place(None, None, Basis.NOT_IN_LINE)
    told = job.forecast
    start = told["estimatedStart"] and datetime.fromisoformat(told["estimatedStart"])
    return Place(told["position"], start, told["estimateBasis"]["code"])
