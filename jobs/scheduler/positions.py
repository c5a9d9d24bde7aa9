"""Saves and reads each queued job's reasons, queue position and estimated start."""

import json
import secrets
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from math import ceil
from typing import Any

from django.db.models import Q
from django.utils import timezone
from more_itertools import chunked

from jobs.codes import RunCode, State
from jobs.messages import explain
from jobs.models import Job, QueuePlan
from jobs.scheduler.published import SIMULATION, Published, load_published
from jobs.scheduler.snapshot import load_requests
from planning.cycle import CyclePlan
from planning.estimator import NEVER, DelayedJob, ExpectedEnd, SimulatedSchedule
from planning.reasons import Basis, Verdict
from planning.simulation import MAX_NAMED_JOBS, Simulation
from resources.models import Cluster
from resources.snapshot import InventorySnapshot

_BATCH_SIZE = 500
_UNTIL_FIRST_CYCLE = timedelta(seconds=10)


@dataclass(frozen=True, slots=True)
class QueuePosition:
    position: int | None  # None for a job that is not eligible yet, or has been ruled out.
    start: datetime | None
    basis: str
    nodes_reserved: bool = False  # The job has a promise or a backfill reservation.
    device_type: str = ""
    waits_for: tuple[int, ...] = ()  # The ids of some jobs that must end, or start, first.

    @property
    def ruled_out(self) -> bool:
        """Whether a change since its submission means that the job would be refused."""
        return not self.position and self.basis == Basis.NOT_ELIGIBLE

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


def load_delayed_jobs(
    cluster: Cluster, inventory: InventorySnapshot
) -> tuple[list[DelayedJob], dict[int, ExpectedEnd]]:
    """Returns the jobs that wait for others or for a retry, and the ends of the parents that no cycle here sees."""
    queued = Job.objects.filter(cluster=cluster, state=State.QUEUED).order_by()
    jobs = list(queued.filter(Q(awaiting=True) | Q(not_before__gt=timezone.now()), held=False).defer("forecast"))
    delayed = [
        DelayedJob(request, _pending_parents(job), job.not_before.timestamp() if job.not_before else 0)
        for job, request in zip(jobs, load_requests(jobs, inventory), strict=True)
    ]
    ends: dict[int, ExpectedEnd] = {}
    if parents := {parent for job in delayed for parent in job.parents}:
        for other in Cluster.objects.exclude(pk=cluster.pk).values_list("pk", flat=True):
            if published := load_published(other, SIMULATION, Published[SimulatedSchedule])[1]:
                ends |= {job: end for job, end in published.content.ends.of_own_jobs().items() if job in parents}
        held = Job.objects.filter(state=State.QUEUED, held=True).order_by().values_list("pk", "array")
        ends |= {named: NEVER for row in held for named in row if named in parents}
    return delayed, ends


def _pending_parents(job: Job) -> list[int]:
    pending = (each["details"]["jobs"] for each in job.reasons if each["code"] == RunCode.DEPENDENCIES_PENDING)
    return next(pending, [each["job"] for each in job.dependencies] if job.awaiting else [])


def positions_save(*, cluster: Cluster, plan: CyclePlan, simulation: Simulation) -> None:
    # A booking that is not a promise may move in every cycle, so it does not count as reserved.
    reserved = {*plan.after.promises, *(each.job for each in plan.after.reservations.of_nodes.values())}
    listed = [job for job, decision in plan.decisions if decision.waits or decision.verdict == Verdict.REFUSED]
    entries = []
    for job in (*listed, *(each.request for each in simulation.delayed)):
        start = simulation.starts[job.id]
        at, waits_for = start.at and ceil(start.at), start.waits_for[:MAX_NAMED_JOBS]
        entries.append([job.id, job.device_type, start.position, at, start.basis, job.id in reserved, *waits_for])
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
    entries = QueuePlan.objects.get(cluster_id=cluster_id).entries
    return {
        job: QueuePosition(position, to_datetime(start), basis, reserved, device_type, tuple(waits_for))
        for job, device_type, position, start, basis, reserved, *waits_for in entries
    }


class QueuePositions:
    """Looks up the jobs of one page or reply, loading each cluster's positions once."""

    def __init__(self, *, just_submitted_to: int | None = None) -> None:
        """`just_submitted_to` spares the query for a cluster whose scheduler cannot have seen the jobs yet."""
        self._clusters: dict[int, dict[int, QueuePosition]] = {just_submitted_to: {}} if just_submitted_to else {}

    def get(self, job: Job) -> QueuePosition | None:
        """Returns None for a job that is not queued."""
        if job.state != State.QUEUED or job.held:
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
