"""Reads the same thousands of rows pass after pass, fetching in full only those that have changed."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, Generic, NamedTuple, TypeVar

from django.conf import settings
from django.db.models import CharField, Count, Model, Q, QuerySet
from django.db.models.functions import Cast
from django.utils import timezone
from more_itertools import chunked

from accounts.models import Project
from jobs.codes import RunCode
from jobs.lifecycle.run_history import RunHistories
from jobs.models import Attempt, Job
from jobs.policy import Policies
from jobs.spec import build_request
from jobs.spec.shares import resolve_share
from planning.bulletin import Promise
from planning.cluster_state import AdmittedJob, ClusterState
from planning.devices import DeviceMatcher, is_synthetic, unreported_card_use
from planning.free_resources import PodAssignment, split_counted_pods
from planning.index import get_index
from planning.quota import Charge
from planning.reasons import Reason, reason
from planning.request import Request
from planning.runtimes import History
from planning.shape import avoiding
from planning.snapshot import Amounts
from quotas.allocations import load_usage
from quotas.selectors import QuotaLimits
from resources.models import Cluster, DeviceType
from resources.pause import pause_cause
from resources.snapshot import InventorySnapshot, load_inventory, load_inventory_snapshot

M = TypeVar("M", bound=Model)

_AT_ONCE = 2000


class RowCache(Generic[M]):
    """An unchanged row comes back as the same object, which several threads may hold. Nobody may change it."""

    def __init__(self, *changing: str) -> None:
        """Besides the key, these columns must tell one state of a row from any other."""
        self._changing = [Cast(name, CharField()) for name in changing]  # As text, no moment needs parsing.
        self._rows: dict[object, dict[tuple[Any, ...], M]] = {}

    def read(self, shelf: object, rows: QuerySet[M]) -> list[M]:
        """In the order of their keys. `shelf` names the query."""
        known = self._rows.get(shelf, {})
        signs = sorted(rows.order_by().values_list("pk", *self._changing))
        if len(signs) <= settings.BERTH_FEW_JOBS:
            self._rows.pop(shelf, None)
            return list(rows.order_by("pk")) if signs else []
        wanted = (sign[0] for sign in signs if sign not in known)
        fetched: dict[int, M] = {}
        for keys in chunked(wanted, _AT_ONCE):
            fetched |= {row.pk: row for row in rows.filter(pk__in=keys)}
        found = {sign: row for sign in signs if (row := known.get(sign) or fetched.get(sign[0]))}
        self._rows[shelf] = found
        return list(found.values())


# The cluster as it stands, for the planner: inventory, quota in use, and what each of Berth's jobs holds.


# Allows for the clocks of the tracker's and the collector's hosts.
_CLOCK_SLACK = timedelta(seconds=5)
_COLUMNS = (
    *(
        "number",
        "bound_at",
        "assignments",
        "started_at",
        "stopping_since",
        "ended_at",
        "exit_code",
        "time_limit_seconds",
    ),
    *("job__project", "job__user", "job__nodes", "job__devices_per_node", "job__array", "job__work_key"),
    *("allocation__milli_devices", "allocation__cpu_millis", "allocation__memory_bytes", "allocation__borrowed"),
    *("allocation__device_type", "allocation__card_memory_mib"),
)
_LONGEST_KEPT = timedelta(seconds=60)  # New run times reach the estimates of running jobs this late.


@dataclass(frozen=True)
class ClusterSnapshot:
    """`holds` and `promises` together are what the ledger holds beyond its snapshot."""

    inventory: InventorySnapshot
    state: ClusterState
    admitted_jobs: frozenset[int]
    holds: Sequence[PodAssignment] = ()
    promises: Sequence[Promise] = ()


class _Settled(NamedTuple):
    """Tenants that stay the same for as long as their attempt and their pods do. Most are such."""

    since: datetime
    types: Mapping[str, DeviceType]
    by_attempt: dict[int, tuple[Attempt, str, Amounts, AdmittedJob]]


_open_attempts = RowCache[Attempt]("admitted_at", "bound_at", "started_at", "stopping_since", "exit_code")
_settled: dict[int, _Settled] = {}


def read_snapshot(cluster: Cluster) -> ClusterSnapshot:
    """Needs no lock. Each read is at least as new as the one before, so a job that moves on is counted once."""
    attempts = _open_attempts.read(cluster.pk, _attempts(cluster).filter(ended_at=None))
    newest = max((attempt.allocation_id for attempt in attempts), default=0)
    usage = load_usage(leave_out=Q(cluster=cluster, pk__gt=newest))
    inventory_row = load_inventory(cluster)
    inventory, read_at, now = load_inventory_snapshot(inventory_row), inventory_row.collected_at, timezone.now()

    # Until the next reading, the pods of a job that has just ended would pass for a stranger's, which may never end.
    ended = _attempts(cluster).filter(ended_at__gte=(read_at or now) - _CLOCK_SLACK)
    still_open = {attempt.id for attempt in attempts}
    lingering = [each for each in ended if each.pk not in still_open and each.key in inventory.counted_pods]
    settled, others = _sort_out(cluster, attempts, inventory, now)
    admitted = [known[-1] for known in settled.by_attempt.values()]
    maker, index = _TenantMaker([*others, *lingering], inventory, now), get_index(inventory.snapshot)
    unseen: list[PodAssignment] = []
    promised: list[PodAssignment] = []
    promises, whereabouts = [], DeviceMatcher(index)
    for attempt in sorted((*others, *lingering), key=_size_of_a_part, reverse=True):
        planned, pods = (
            tuple(PodAssignment(**hold) for hold in attempt.assignments),
            inventory.counted_pods.get(attempt.key, {}),
        )
        counted, awaited = split_counted_pods(planned, pods)
        # Where the inventory was read after the pods were bound, any that it lacks have ended.
        if attempt.ended_at or (attempt.bound_at and read_at and attempt.bound_at + _CLOCK_SLACK < read_at):
            awaited = []
        counted = [replace(hold, needs=whereabouts.locate(hold.node, hold.needs)) for hold in counted]
        (promised if awaited else unseen).extend([*awaited, *unreported_card_use(counted, index)])
        admitted.append(tenant := maker.tenant(attempt, (*counted, *awaited)))
        if awaited:
            promises.append(Promise(attempt.job_id, attempt.number, planned))
        elif attempt.started_at and not attempt.ended_at and not _size_of_a_part(attempt):
            settled.by_attempt[attempt.pk] = attempt, attempt.key, pods, tenant
    _settled[cluster.pk] = settled
    ledger = ClusterState(
        inventory.snapshot,
        now=now.timestamp(),
        usage=usage,
        pods=[*unseen, *promised],
        admitted=admitted,
        unbound_jobs=sum(attempt.bound_at is None for attempt in attempts),
        stale=inventory_row.stale,
        obstacles=_obstacles(cluster),
    )
    ledger.in_arrays.update(arrays_elsewhere(cluster))
    return ClusterSnapshot(inventory, ledger, frozenset(attempt.job_id for attempt in attempts), unseen, promises)


def _obstacles(cluster: Cluster) -> dict[int, Reason]:
    if pause_cause():
        return dict.fromkeys(Project.objects.values_list("pk", flat=True), reason(RunCode.SITE_PAUSED))
    return {project: Reason(**why) for project, why in cluster.admission_blocks.values_list("project_id", "reason")}


def _sort_out(
    cluster: Cluster, attempts: list[Attempt], inventory: InventorySnapshot, now: datetime
) -> tuple[_Settled, list[Attempt]]:
    """Those whose tenants are known already, and the others."""
    before = _settled.get(cluster.pk)
    if before is None or abs(now - before.since) > _LONGEST_KEPT or before.types is not inventory.types:
        return _Settled(now, inventory.types, {}), attempts
    same, others = {}, []
    for attempt in attempts:
        known = before.by_attempt.get(attempt.id)
        if known and known[0] is attempt and known[2] == inventory.counted_pods.get(known[1], {}):
            same[attempt.id] = known
        else:
            others.append(attempt)
    return before._replace(by_attempt=same), others


def arrays_elsewhere(cluster: Cluster) -> dict[int, int]:
    """How many jobs of each capped array other clusters run. The cap holds over them all."""
    others = Cluster.objects.exclude(pk=cluster.pk)
    running = Attempt.objects.filter(ended_at=None, cluster__in=others, job__array_max_running__isnull=False)
    return dict(running.order_by().values_list("job__array").annotate(Count("pk")))


def _size_of_a_part(attempt: Attempt) -> int:
    needs = attempt.assignments[-1]["needs"]
    return max((int(amount) for name, amount in needs.items() if is_synthetic(name)), default=0)


def _attempts(cluster: Cluster) -> QuerySet[Attempt]:
    return Attempt.objects.filter(cluster=cluster).select_related("job", "allocation").only(*_COLUMNS).order_by()


class _TenantMaker:
    def __init__(self, attempts: list[Attempt], inventory: InventorySnapshot, now: datetime) -> None:
        self._now = now
        self._type_names = inventory.type_names
        self._policies = Policies({attempt.job.owner for attempt in attempts})
        self._histories = RunHistories(((each.job.project_id, each.job.work_key) for each in attempts), self._policies)

    def tenant(self, attempt: Attempt, holds: tuple[PodAssignment, ...]) -> AdmittedJob:
        job, allocation, limit = attempt.job, attempt.allocation, attempt.time_limit_seconds
        device_type = self._type_names[allocation.device_type_id]
        charge = Charge(
            allocation.milli_devices,
            allocation.cpu_millis,
            allocation.memory_bytes,
            card_memory=allocation.card_memory_mib,
        )
        grace = self._policies.policy(job.project_id).grace_seconds
        gone_by = attempt.ended_at or attempt.stopping_since
        if gone_by and not attempt.ended_at and attempt.exit_code is None:
            gone_by += timedelta(seconds=grace)
        return AdmittedJob(
            id=job.pk,
            owner=job.owner,
            device_type=device_type,
            pods=holds,
            charge=None if allocation.borrowed or attempt.ended_at else charge,
            since=(attempt.started_at or self._now).timestamp(),
            limit=limit,
            estimate=self._histories.get(job.work_key).estimate(device_type, job.devices, limit),
            preemptible=allocation.borrowed,
            grace=grace,
            gone_by=gone_by.timestamp() if gone_by else None,
            array=None if attempt.ended_at else job.array_id,
        )


# Stored jobs as the planner's requests.


def load_requests(jobs: Sequence[Job], inventory: InventorySnapshot, policies: Policies | None = None) -> list[Request]:
    if not jobs:
        return []
    owners = {job.owner for job in jobs}
    limits, policies = QuotaLimits(owners), policies or Policies(owners)
    histories = RunHistories(((job.project_id, job.work_key) for job in jobs), policies)
    return [request_in_line(job, inventory, limits, policies, histories.get(job.work_key)) for job in jobs]


def request_in_line(
    job: Job, inventory: InventorySnapshot, limits: QuotaLimits, policies: Policies, history: History
) -> Request:
    owner, device_type = job.owner, inventory.type_names.get(job.device_type_id) or job.device_type.name
    request = build_request(
        job,
        owner=owner,
        device_type=device_type,
        limits=limits.limits(owner, device_type),
        objection=policies.objection(job, owner, device_type),
        terms=resolve_share(job.share, device_type, inventory),
        id=job.pk,
        waiting_since=job.waiting_since.timestamp(),
        time_limit=policies.time_limit(job, job.project_id),
        history=history,
        grace=policies.policy(job.project_id).grace_seconds,
        array=job.array_id,
        failed_on=frozenset(job.failed_nodes),
    )
    refusing = {name for name, until in job.failed_nodes.items() if until > time.time()}
    if refusing and (pool := inventory.snapshot.pools.get(device_type)):
        return avoiding(refusing, request, pool, get_index(inventory.snapshot))
    return request
