"""Reads what the planner needs from the database: the queue, the admitted jobs, quota in use and the queue's rules."""

import hashlib
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import chain
from typing import Any, Generic, NamedTuple, TypeVar

from django.conf import settings
from django.db.models import CharField, Model, Q, QuerySet
from django.db.models.functions import Cast
from django.utils import timezone
from more_itertools import chunked

from accounts.models import Project
from jobs.codes import EventCode, RunCode
from jobs.lifecycle.promises import load_promises
from jobs.lifecycle.run_history import load_run_histories
from jobs.models import Attempt, Event, Job, ProjectPolicy, StartPromise
from jobs.policy import Policies, stop_seconds
from jobs.scheduler.budgets import with_budgets
from jobs.scheduler.limit_use import add_limit_use, attempt_limit_charges
from jobs.scheduler.published import CacheVersions, Watermark, Watermarks, allowed_lag, read_cluster_versions
from jobs.spec import build_request
from jobs.spec.shares import resolve_share
from planning.cluster_state import AdmittedJob, ClusterState, Timing, sum_usage
from planning.devices import DeviceMatcher, is_synthetic, unreported_card_use
from planning.free_resources import PodAssignment, split_counted_pods
from planning.index import get_index
from planning.ordering import Ordering, PastUse, QueueRules, use_so_far
from planning.published import AssumedPods
from planning.reasons import Reason, reason
from planning.request import Request
from planning.runtimes import History
from planning.shape import avoiding
from planning.snapshot import Amounts
from quotas.allocations import load_past_use
from quotas.models import ProjectCluster, QuotaRaise
from quotas.selectors import QuotaLimits
from reservations.models import Reservation
from reservations.selectors import load_reservations
from resources.limits import load_links_key
from resources.models import Cluster
from resources.pause import pause_cause
from resources.set_aside import SetAsideRules
from resources.snapshot import InventorySnapshot, load_inventory, load_inventory_snapshot

M = TypeVar("M", bound=Model)
T = TypeVar("T")

STOP_ALLOWANCE_SECONDS = 30

_BATCH_SIZE = 2000
_MAX_CACHE_SECONDS = 60  # A finished run can take this long to affect other jobs' estimates.
_CLOCK_SKEW = timedelta(seconds=5)  # Between the hosts of the reconciler and the collector.
_BECOMING_ELIGIBLE = (EventCode.RELEASED, EventCode.DEPENDENCIES_MET, EventCode.OVERFLOWED, EventCode.RETURNED)
_UNPLANNED_COLUMNS = (
    *("name", "command", "setup", "requirements", "sweep", "forecast", "reasons", "dependencies"),
    *("idempotency_key", "body_digest", "created_at"),
)
_ATTEMPT_COLUMNS = (
    *("number", "assignments", "exit_code", "time_limit_seconds", "output_folder"),
    *("admitted_at", "bound_at", "started_at", "stopping_since", "ended_at"),
    *("job__project", "job__user", "job__nodes", "job__devices_per_node", "job__array", "job__work_key"),
    *("job__framework", "job__env", "job__secrets", "job__git_secret"),
    "job__image_secret",
    *("allocation__milli_devices", "allocation__cpu_millis", "allocation__memory_bytes", "allocation__borrowed"),
    *("allocation__device_type", "allocation__card_memory_mib", "allocation__cpu_worth", "allocation__memory_worth"),
)


@dataclass(frozen=True)
class ClusterSnapshot:
    inventory: InventorySnapshot
    state: ClusterState
    admitted_jobs: frozenset[int]  # The ids of the jobs with an open attempt.
    watermarks: Watermarks  # `state` counts all the commitments up to these, and no later admission.
    # Besides the inventory, `state` counts these two.
    assumed: Sequence[AssumedPods]
    unreported: Sequence[PodAssignment]


class _RunningJob(NamedTuple):
    attempt: Attempt
    key: str
    counted_pods: Amounts
    job: AdmittedJob


class SnapshotReader:
    """Reads one cluster cycle after cycle, and fetches or converts only the jobs that have changed.

    Threads may share a reader without a lock, because each read replaces a cache as a whole.
    """

    def __init__(self) -> None:
        limits = ("time_limit_seconds", "total_time_seconds", "budget_limit_seconds")
        self._queued_rows = _RowCache[Job](
            "waiting_since", "priority", "work_key", "image_secret", "not_before", *limits
        )
        changing = ("admitted_at", "bound_at", "started_at", "stopping_since", "exit_code", "time_limit_seconds")
        self._attempt_rows, self._rows_elsewhere = _RowCache[Attempt](*changing), _RowCache[Attempt](*changing)
        self._requests = _ExpiringCache[tuple[Job, Request]]()  # By job.
        self._running = _ExpiringCache[_RunningJob]()  # By attempt.

    def read_with_queue(self, cluster: Cluster, versions: CacheVersions) -> tuple[ClusterSnapshot, list[Request]]:
        """The queue is read first. A job that is admitted meanwhile is then in both, and is dropped from the queue."""
        jobs = self._queued_rows.read(Job.objects.filter(cluster=cluster).eligible().defer(*_UNPLANNED_COLUMNS))
        snapshot = self.read(cluster, versions)
        jobs = [job for job in jobs if job.id not in snapshot.admitted_jobs]
        return snapshot, with_budgets(self._build_requests(jobs, snapshot.inventory, versions)) if jobs else []

    def read(self, cluster: Cluster, versions: CacheVersions | None = None) -> ClusterSnapshot:
        """Needs no lock. Each query is at least as new as the one before, so a job that moves on is counted once.

        The inventory comes first, so that every pod of Berth's that it counts belongs to an attempt that is read.
        """
        watermarks = dict((versions or read_cluster_versions(cluster)).watermarks)
        inventory_row = load_inventory(cluster)
        inventory, collected_at = load_inventory_snapshot(inventory_row), inventory_row.collected_at
        promises = load_promises(StartPromise.objects.all())
        attempts = self._attempt_rows.read(_attempts().filter(cluster=cluster, ended_at=None))
        admitted_jobs = frozenset(each.job_id for each in attempts)
        promises = [(where, each) for where, each in promises if each.job not in admitted_jobs]
        own = watermarks.get(cluster.pk, Watermark())
        watermarks[cluster.pk] = own._replace(allocation=max([own.allocation, *(it.allocation_id for it in attempts)]))
        now, index = timezone.now(), get_index(inventory.snapshot)
        elsewhere = self._read_elsewhere(cluster, watermarks, inventory, now)

        # The inventory may still count the pods of a job that has just ended. They must not be taken for external pods.
        ended = _attempts().filter(cluster=cluster, ended_at__gte=(collected_at or now) - _CLOCK_SKEW)
        still_open = {attempt.id for attempt in attempts}
        just_ended = [each for each in ended if each.pk not in still_open]
        changed = [each for each in just_ended if each.key in inventory.counted_pods]

        cached, running = self._running.get(key := (inventory.types, inventory.limits)), {}
        for attempt in attempts:
            known = cached.get(attempt.id)
            if known and known.attempt is attempt and known.counted_pods == inventory.counted_pods.get(known.key, {}):
                running[attempt.id] = known
            else:
                changed.append(attempt)

        admitted = [each.job for each in running.values()]
        builder, matcher = _AdmittedJobBuilder(changed, inventory, now), DeviceMatcher(index)
        assumed: list[AssumedPods] = []
        uncounted: list[PodAssignment] = []
        unreported: list[PodAssignment] = []
        for attempt in sorted(changed, key=_largest_device_need, reverse=True):
            planned = tuple(PodAssignment(**pod) for pod in attempt.assignments)
            counted = inventory.counted_pods.get(attempt.key, {})
            found, missing = split_counted_pods(planned, counted)
            # If the inventory was collected after the pods were bound, the pods that it lacks have ended.
            if attempt.ended_at or (
                attempt.bound_at and collected_at and attempt.bound_at + _CLOCK_SKEW < collected_at
            ):
                missing = []
            found = [replace(pod, needs=matcher.locate(pod.node, pod.needs)) for pod in found]
            admitted.append(job := builder.build(attempt, (*found, *missing)))
            (uncounted if missing else unreported).extend([*missing, *unreported_card_use(found, index)])
            if missing:
                assumed.append(AssumedPods(attempt.job_id, attempt.number, planned))
            elif attempt.started_at and not attempt.ended_at and not _largest_device_need(attempt):
                running[attempt.pk] = _RunningJob(attempt, attempt.key, counted, job)
        self._running.replace(key, cached, running)

        # The usage comes from the same rows as the jobs. A second query might lack a job whose end is still counted on.
        usage = sum_usage([*admitted, *elsewhere])
        gone = (each for each in just_ended if each.key not in inventory.counted_pods)
        add_limit_use(usage, cluster.pk, inventory, admitted, unseen={each.job for each in assumed}, just_ended=gone)
        state = ClusterState(
            inventory.snapshot,
            now=now.timestamp(),
            usage=usage,
            assumed=[*unreported, *uncounted],
            admitted=admitted,
            admitted_elsewhere=elsewhere,
            unbound_jobs=sum(attempt.bound_at is None for attempt in attempts),
            stale=inventory_row.stale,
            blocked_projects=load_blocked_projects(cluster) | inventory.limits.blocked_projects,
            promises=[each for where, each in promises if where == cluster.pk],
            promises_elsewhere=[each for where, each in promises if where != cluster.pk],
            timing=get_timing(),
        )
        return ClusterSnapshot(inventory, state, admitted_jobs, watermarks, assumed, unreported)

    def _read_elsewhere(
        self, cluster: Cluster, watermarks: Watermarks, inventory: InventorySnapshot, now: datetime
    ) -> list[AdmittedJob]:
        """Returns the jobs that this cluster's projects have in other clusters, where they use the same quotas."""
        known = [Q(cluster=pk, allocation__lte=each.allocation) for pk, each in watermarks.items() if pk != cluster.pk]
        if not known:
            return []
        projects = ProjectCluster.objects.filter(cluster=cluster).values("project")
        rows = _attempts().filter(Q(*known, _connector=Q.OR), ended_at=None, job__project__in=projects)
        attempts = self._rows_elsewhere.read(rows)
        builder = _AdmittedJobBuilder(attempts, inventory, now)
        return [builder.build(attempt, (), here=False) for attempt in attempts]

    def _build_requests(self, jobs: list[Job], inventory: InventorySnapshot, versions: CacheVersions) -> list[Request]:
        # No version changes when a quota increase expires.
        increases = QuotaRaise.objects.filter(ends_at__gt=timezone.now()).count()
        card_sizes = [(name, pool.card_memory) for name, pool in inventory.snapshot.pools.items()]
        cached = self._requests.get(key := (versions.site, increases, card_sizes))
        known = {job.id: pair for job in jobs if (pair := cached.get(job.id)) and pair[0] is job}
        new = [job for job in jobs if job.id not in known]
        known |= {job.id: (job, request) for job, request in zip(new, load_requests(new, inventory), strict=True)}
        self._requests.replace(key, cached, known)
        return [known[job.id][1] for job in jobs]


class _RowCache(Generic[M]):
    """Caches one query's rows. An unchanged row is returned as the same object, so callers must not modify it."""

    def __init__(self, *changing: str) -> None:
        """Any change to a row that matters to the caller must change one of these columns."""
        self._changing = [Cast(name, CharField()) for name in changing]  # As text, timestamps need no parsing.
        self._rows: dict[tuple[Any, ...], M] = {}

    def read(self, rows: QuerySet[M]) -> list[M]:
        """Returns the rows in the order of their primary keys."""
        known, fingerprints = self._rows, sorted(rows.order_by().values_list("pk", *self._changing))
        fetched: dict[int, M] = {}
        for keys in chunked((each[0] for each in fingerprints if each not in known), _BATCH_SIZE):
            fetched |= {row.pk: row for row in rows.filter(pk__in=keys)}
        self._rows = found = {each: row for each in fingerprints if (row := known.get(each) or fetched.get(each[0]))}
        return list(found.values())


class _ExpiringCache(Generic[T]):
    """Entries by id that are all dropped together, when the key changes or the oldest is too old."""

    def __init__(self) -> None:
        self._content: tuple[object, float, dict[int, T]] = None, 0, {}

    def get(self, key: object) -> dict[int, T]:
        stored_key, since, entries = self._content
        max_age = min(_MAX_CACHE_SECONDS, allowed_lag(len(entries)))
        return entries if stored_key == key and abs(time.time() - since) < max_age else {}

    def replace(self, key: object, reused: dict[int, T], entries: dict[int, T]) -> None:
        """`reused` is what `get` returned."""
        self._content = key, self._content[1] if reused else time.time(), entries


class _AdmittedJobBuilder:
    def __init__(self, attempts: list[Attempt], inventory: InventorySnapshot, now: datetime) -> None:
        self._now, self._inventory = now, inventory
        self._policies = Policies({attempt.job.owner for attempt in attempts})
        self._histories = load_run_histories(
            ((each.job.project_id, each.job.work_key) for each in attempts), self._policies
        )

    def build(self, attempt: Attempt, pods: tuple[PodAssignment, ...], *, here: bool = True) -> AdmittedJob:
        job, allocation, limit = attempt.job, attempt.allocation, attempt.time_limit_seconds
        device_type = self._inventory.type_names.get(allocation.device_type_id) or allocation.device_type.name
        charged = not (allocation.borrowed or attempt.ended_at)
        policy = self._policies.policy(job.project_id)
        grace = stop_seconds(policy, collects_results=not attempt.output_folder)
        terminates_at = attempt.ended_at or attempt.stopping_since
        if terminates_at and not attempt.ended_at:  # A command that has exited leaves only its results to wait for.
            terminates_at += timedelta(seconds=grace if attempt.exit_code is None else grace - policy.grace_seconds)
        return AdmittedJob(
            id=job.pk,
            owner=job.owner,
            device_type=device_type,
            pods=pods,
            charge=allocation.charge if charged else None,
            started_at=(attempt.started_at or self._now).timestamp(),
            limit=limit,
            history=self._histories[job.work_key],
            preemptible=allocation.borrowed,
            grace=grace,
            terminates_at=terminates_at.timestamp() if terminates_at else None,
            array=None if attempt.ended_at else job.array_id,
            limit_charges=attempt_limit_charges(attempt, self._inventory) if here else {},
            devices=job.devices,
            starts_by=None if attempt.started_at else attempt.admitted_at.timestamp() + get_timing().start,
        )


def get_timing() -> Timing:
    return Timing(settings.BERTH_START_ALLOWANCE_SECONDS, STOP_ALLOWANCE_SECONDS, settings.BERTH_SHORT_JOB_SECONDS)


def _attempts() -> QuerySet[Attempt]:
    return Attempt.objects.select_related("job", "allocation").only(*_ATTEMPT_COLUMNS).order_by()


def _largest_device_need(attempt: Attempt) -> int:
    """Returns the most that a worker needs of one card or ring, which is 0 for whole devices without rings."""
    needs = attempt.assignments[-1]["needs"]
    return max((int(amount) for name, amount in needs.items() if is_synthetic(name)), default=0)


def load_blocked_projects(cluster: Cluster) -> dict[int, Reason]:
    if pause_cause():
        return dict.fromkeys(Project.objects.values_list("pk", flat=True), reason(RunCode.SITE_PAUSED))
    return {project: Reason(**why) for project, why in cluster.admission_blocks.values_list("project_id", "reason")}


def load_rules(cluster: Cluster, state: ClusterState) -> QueueRules:
    now, ordering = timezone.now(), Ordering(cluster.ordering)
    weights, past = {}, PastUse()
    if ordering == Ordering.FAIR_SHARE:
        weights = load_weights()
        past = PastUse(chain(load_past_use(cluster, now), use_so_far(state, cluster.half_life_seconds)))
    return QueueRules(ordering, cluster.max_wait_seconds, weights, past, load_reservations(cluster, now))


def load_restrictions_digest(cluster: Cluster) -> str:
    """Returns a value that changes with the administrators' reservations and drains, and with the cluster's limits."""
    rows = list(Reservation.objects.filter(cluster=cluster).order_by("pk").values_list())
    limits = load_inventory(cluster).limits_version, load_links_key(cluster), SetAsideRules.load(cluster)
    return hashlib.sha256(repr((rows, limits)).encode()).hexdigest()


def load_weights() -> dict[int, int]:
    return dict(ProjectPolicy.objects.values_list("project_id", "weight"))


def load_new_jobs(cluster: Cluster, *, after: int, until: int) -> list[Job]:
    """Returns the eligible jobs between these ids."""
    return _only_eligible(Job.objects.filter(pk__gt=after, pk__lte=until), cluster)


def load_released_jobs(cluster: Cluster, *, after: int, until: int) -> list[Job]:
    """Returns the older jobs that the events between these ids have made eligible here, such as by ending a hold."""
    events = Event.objects.filter(pk__gt=after, pk__lte=until, code__in=_BECOMING_ELIGIBLE).order_by()
    batches = chunked(sorted(set(events.values_list("job", flat=True))), _BATCH_SIZE)
    return [job for ids in batches for job in _only_eligible(Job.objects.filter(pk__in=ids), cluster)]


def _only_eligible(by_id: QuerySet[Job], cluster: Cluster) -> list[Job]:
    # The query filters by id alone. Given a state too, the database might scan the whole queue.
    jobs = by_id.defer(*_UNPLANNED_COLUMNS).order_by("pk")
    return [job for job in jobs if job.cluster_id == cluster.pk and job.is_eligible]


def load_requests(jobs: Sequence[Job], inventory: InventorySnapshot, policies: Policies | None = None) -> list[Request]:
    """The requests lack their budgets, which change with every admission. `with_budgets` adds them."""
    if not jobs:
        return []
    owners = {job.owner for job in jobs}
    limits, policies = QuotaLimits(owners), policies or Policies(owners)
    histories = load_run_histories(((job.project_id, job.work_key) for job in jobs), policies)
    requests = [build_queued_request(job, inventory, limits, policies, histories[job.work_key]) for job in jobs]
    # A larger default may be what kept an attempt off its nodes, as when a webhook adds a large sidecar.
    requeued = [job.pk for job in jobs if job.not_before]
    unplaced = set(Attempt.objects.filter(job__in=requeued, bound_at=None).values_list("job", flat=True))
    return [each.replace(grows=False) if each.id in unplaced else each for each in requests]


def build_queued_request(
    job: Job, inventory: InventorySnapshot, limits: QuotaLimits, policies: Policies, history: History
) -> Request:
    owner, device_type = job.owner, inventory.type_names.get(job.device_type_id) or job.device_type.name
    request = build_request(
        job,
        owner=owner,
        device_type=device_type,
        limits=limits.limits(owner, device_type),
        violation=policies.find_violation(job, owner, device_type),
        share=resolve_share(job.share, device_type, inventory),
        id=job.pk,
        waiting_since=job.waiting_since.timestamp(),
        time_limit=policies.time_limit(job, owner),
        history=history,
        grace=policies.stop_seconds(job, job.project_id),
        array=job.array_id,
        failed_on=frozenset(job.failed_nodes),
    )
    if policies.has_budget(owner) and (job.budget_limit_seconds or not job.time_limit_seconds):
        request = request.replace(default_limit=policies.unshortened_time_limit(job, owner))
    refusing = {name for name, until in job.failed_nodes.items() if until > time.time()}
    if refusing and (pool := inventory.snapshot.pools.get(device_type)):
        return avoiding(refusing, request, pool, get_index(inventory.snapshot))
    return request
