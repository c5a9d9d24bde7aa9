"""Reads the queue and the rules that it is under, and has the planner make a pass over it."""

import time
from itertools import chain
from typing import NamedTuple

from django.conf import settings
from django.db.models import Q, QuerySet
from django.utils import timezone

from jobs.codes import State
from jobs.models import Job, ProjectPolicy
from jobs.scheduler.marks import CacheVersions
from jobs.scheduler.snapshot import ClusterSnapshot, RowCache, load_requests, read_snapshot
from planning.cluster_state import ClusterState
from planning.ordering import Ordering, PastUse, QueueRules, use_so_far
from planning.outlook import CyclePlan, plan_cycle
from planning.request import Request
from quotas.allocations import load_past_use
from quotas.models import QuotaRaise
from reservations.selectors import load_reservations
from resources.models import Cluster
from resources.snapshot import InventorySnapshot


class Pass(NamedTuple):
    marks: CacheVersions  # As they were when it began.
    jobs: list[Job]  # Those that are in line, oldest first.
    standing: ClusterSnapshot
    outlook: CyclePlan

    @property
    def is_large(self) -> bool:
        return bool(len(self.jobs) + len(self.standing.admitted_jobs) > settings.BERTH_FEW_JOBS)


class _Requests(NamedTuple):
    valid_for: object
    since: float
    by_job: dict[int, tuple[Job, Request]]


_LONGEST_KEPT_SECONDS = 60  # New run times reach the estimates of waiting jobs this late.
_UNPLANNED = (
    "name",
    "command",
    "env",
    "forecast",
    "reasons",
    "dependencies",
    "idempotency_key",
    "body_digest",
    "created_at",
)

_jobs_in_line = RowCache[Job]("waiting_since", "priority", "work_key", "not_before")
_requests: dict[int, _Requests] = {}


def jobs_in_line(cluster: Cluster) -> QuerySet[Job]:
    due = Q(not_before=None) | Q(not_before__lte=timezone.now())
    return Job.objects.filter(due, cluster=cluster, state=State.QUEUED, held=False, awaiting=False)


def make_pass(cluster: Cluster, marks: CacheVersions) -> Pass:
    queue = _jobs_in_line.read(cluster.pk, jobs_in_line(cluster).defer(*_UNPLANNED))
    standing = read_snapshot(cluster)
    queue = [job for job in queue if job.id not in standing.admitted_jobs]
    requests = _remembered_requests(cluster, queue, standing.inventory, marks)
    return Pass(marks, queue, standing, plan_cycle(standing.state, requests, _rules(cluster, standing.state)))


def arrived_in(cluster: Cluster, *, after: int, until: int) -> list[Job]:
    """Between these ids, the jobs that are in line or have been admitted."""
    # Asked by id alone, lest the database walk the whole queue by its state.
    jobs = Job.objects.filter(pk__gt=after, pk__lte=until).defer(*_UNPLANNED).order_by("pk")
    return [job for job in jobs if job.cluster_id == cluster.pk and not (job.finished or job.held or job.awaiting)]


def _remembered_requests(
    cluster: Cluster, queue: list[Job], inventory: InventorySnapshot, marks: CacheVersions
) -> list[Request]:
    if len(queue) <= settings.BERTH_FEW_JOBS:
        _requests.pop(cluster.pk, None)
        return load_requests(queue, inventory)
    raises = QuotaRaise.objects.filter(ends_at__gt=timezone.now()).count()  # Nothing is written when one lapses.
    valid_for = (marks.site, raises, [(name, pool.card_memory) for name, pool in inventory.snapshot.pools.items()])
    before = _requests.get(cluster.pk)
    if before is None or before.valid_for != valid_for or abs(time.time() - before.since) > _LONGEST_KEPT_SECONDS:
        before = _Requests(valid_for, time.time(), {})
    known = {job.id: pair for job in queue if (pair := before.by_job.get(job.id)) and pair[0] is job}
    new = [job for job in queue if job.id not in known]
    known |= {job.id: (job, request) for job, request in zip(new, load_requests(new, inventory), strict=True)}
    _requests[cluster.pk] = before._replace(by_job=known)
    return [known[job.id][1] for job in queue]


def _rules(cluster: Cluster, ledger: ClusterState) -> QueueRules:
    now, ordering = timezone.now(), Ordering(cluster.ordering)
    weights, past = {}, PastUse()
    if ordering == Ordering.FAIR_SHARE:
        weights = dict(ProjectPolicy.objects.values_list("project_id", "weight"))
        past = PastUse(chain(load_past_use(cluster, now), use_so_far(ledger, cluster.half_life_seconds)))
    return QueueRules(ordering, cluster.max_wait_seconds, weights, past, load_reservations(cluster, now))
