"""Reads the queue and the rules that it is under, and has the planner make a pass over it."""

import time
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from django.conf import settings
from django.db.models import Q, QuerySet
from django.utils import timezone

from jobs.histories import HistoryBook
from jobs.marks import Marks, marks_of
from jobs.models import Job, ProjectPolicy
from jobs.policy import PolicyBook
from jobs.remembering import RowMemory
from jobs.shares import terms_of
from jobs.spec import request_of
from jobs.standing import Standing, read_standing
from jobs.states import State
from planning.fair_share import PastUse, use_so_far
from planning.ledger import Ledger
from planning.ordering import Ordering, QueueRules
from planning.queue import Outlook, plan_pass
from planning.request import Request
from planning.runtimes import History
from quotas.limits import LimitBook
from quotas.models import QuotaRaise
from quotas.past_use import recorded_use
from reservations.bookings import bookings_of
from resources.models import Cluster
from resources.snapshot import Picture


class PlannedQueue(NamedTuple):
    jobs: list[Job]  # Those that are in line, oldest first.
    outlook: Outlook
    picture: Picture


class Pass(NamedTuple):
    marks: Marks  # As they were when it began.
    jobs: list[Job]
    standing: Standing
    outlook: Outlook

    @property
    def is_large(self) -> bool:
        return bool(len(self.jobs) + len(self.standing.admitted_jobs) > settings.BERTH_FEW_JOBS)


class _Requests(NamedTuple):
    valid_for: object
    since: float
    by_job: dict[int, tuple[Job, Request]]


_LONGEST_KEPT_SECONDS = 60  # New run times reach the estimates of waiting jobs this late.
_UNPLANNED = ("name", "command", "env", "forecast", "reasons", "dependencies", "idempotency_key", "created_at")

_jobs_in_line = RowMemory[Job]("waiting_since", "priority", "work_key")
_requests: dict[int, _Requests] = {}


def plan_queue(cluster: Cluster) -> PlannedQueue:
    made = make_pass(cluster, marks_of(cluster))
    return PlannedQueue(made.jobs, made.outlook, made.standing.picture)


def jobs_in_line(cluster: Cluster) -> QuerySet[Job]:
    due = Q(not_before=None) | Q(not_before__lte=timezone.now())
    return Job.objects.filter(due, cluster=cluster, state=State.QUEUED, held=False, awaiting=False)


def make_pass(cluster: Cluster, marks: Marks) -> Pass:
    queue = _jobs_in_line.read(cluster.pk, jobs_in_line(cluster).defer(*_UNPLANNED))
    standing = read_standing(cluster)
    queue = [job for job in queue if job.id not in standing.admitted_jobs]
    requests = _remembered_requests(cluster, queue, standing.picture, marks)
    return Pass(marks, queue, standing, plan_pass(standing.ledger, requests, _rules(cluster, standing.ledger)))


def arrived_in(cluster: Cluster, *, after: int, until: int) -> list[Job]:
    """Between these ids, the jobs that are in line or have been admitted."""
    # Asked by id alone, lest the database walk the whole queue by its state.
    jobs = Job.objects.filter(pk__gt=after, pk__lte=until).defer(*_UNPLANNED).order_by("pk")
    return [job for job in jobs if job.cluster_id == cluster.pk and not (job.finished or job.held or job.awaiting)]


def requests_of(jobs: Sequence[Job], picture: Picture, policies: PolicyBook | None = None) -> list[Request]:
    if not jobs:
        return []
    owners = {job.owner for job in jobs}
    limits, policies = LimitBook(owners), policies or PolicyBook(owners)
    histories = HistoryBook(((job.project_id, job.work_key) for job in jobs), policies)
    return [request_in_line(job, picture, limits, policies, histories.of(job.work_key)) for job in jobs]


def request_in_line(job: Job, picture: Picture, limits: LimitBook, policies: PolicyBook, history: History) -> Request:
    owner, device_type = job.owner, picture.type_names.get(job.device_type_id) or job.device_type.name
    return request_of(
        job,
        owner=owner,
        device_type=device_type,
        limits=limits.limits(owner, device_type),
        objection=policies.objection(job, owner, device_type),
        terms=terms_of(job.share, device_type, picture),
        id=job.pk,
        waiting_since=job.waiting_since.timestamp(),
        time_limit=policies.time_limit(job, job.project_id),
        history=history,
        grace=policies.policy(job.project_id).grace_seconds,
        array=job.array_id,
    )


def _remembered_requests(cluster: Cluster, queue: list[Job], picture: Picture, marks: Marks) -> list[Request]:
    if len(queue) <= settings.BERTH_FEW_JOBS:
        _requests.pop(cluster.pk, None)
        return requests_of(queue, picture)
    raises = QuotaRaise.objects.filter(ends_at__gt=timezone.now()).count()  # Nothing is written when one lapses.
    valid_for = (marks.site, raises, [(name, pool.card_memory) for name, pool in picture.snapshot.pools.items()])
    before = _requests.get(cluster.pk)
    if before is None or before.valid_for != valid_for or abs(time.time() - before.since) > _LONGEST_KEPT_SECONDS:
        before = _Requests(valid_for, time.time(), {})
    known = {job.id: pair for job in queue if (pair := before.by_job.get(job.id)) and pair[0] is job}
    new = [job for job in queue if job.id not in known]
    known |= {job.id: (job, request) for job, request in zip(new, requests_of(new, picture), strict=True)}
    _requests[cluster.pk] = before._replace(by_job=known)
    return [known[job.id][1] for job in queue]


def _rules(cluster: Cluster, ledger: Ledger) -> QueueRules:
    now, ordering = timezone.now(), Ordering(cluster.ordering)
    weights, past = {}, PastUse()
    if ordering == Ordering.FAIR_SHARE:
        weights = dict(ProjectPolicy.objects.values_list("project_id", "weight"))
        past = PastUse(chain(recorded_use(cluster, now), use_so_far(ledger, cluster.half_life_seconds)))
    return QueueRules(ordering, cluster.max_wait_seconds, weights, past, bookings_of(cluster, now))
