"""Reads the queue and the rules that it is under, and has the planner make a pass over it."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from django.db.models import Q
from django.utils import timezone

from jobs.histories import HistoryBook
from jobs.models import Job, ProjectPolicy
from jobs.policy import PolicyBook
from jobs.shares import terms_of
from jobs.spec import request_of
from jobs.standing import read_standing
from jobs.states import State
from planning.fair_share import PastUse, use_so_far
from planning.ledger import Ledger
from planning.ordering import Ordering, QueueRules
from planning.queue import Outlook, plan_pass
from planning.request import Request
from quotas.limits import LimitBook
from quotas.past_use import recorded_use
from reservations.bookings import bookings_of
from resources.models import Cluster
from resources.snapshot import Picture


class PlannedQueue(NamedTuple):
    jobs: list[Job]  # Those that are in line, oldest first.
    outlook: Outlook
    picture: Picture


def plan_queue(cluster: Cluster) -> PlannedQueue:
    due = Q(not_before=None) | Q(not_before__lte=timezone.now())
    waiting = Job.objects.filter(due, cluster=cluster, state=State.QUEUED, held=False, awaiting=False)
    queue = list(waiting.select_related("device_type").defer("command", "env", "forecast").order_by("pk"))
    standing = read_standing(cluster)
    queue = [job for job in queue if job.pk not in standing.admitted_jobs]
    outlook = plan_pass(standing.ledger, requests_of(queue, standing.picture), _rules(cluster, standing.ledger))
    return PlannedQueue(queue, outlook, standing.picture)


def requests_of(jobs: Sequence[Job], picture: Picture, policies: PolicyBook | None = None) -> list[Request]:
    owners = {job.owner for job in jobs}
    limits, policies = LimitBook(owners), policies or PolicyBook(owners)
    histories = HistoryBook(((job.project_id, job.work_key) for job in jobs), policies)
    return [
        request_of(
            job,
            owner=job.owner,
            device_type=job.device_type.name,
            limits=limits.limits(job.owner, job.device_type.name),
            objection=policies.objection(job, job.owner, job.device_type.name),
            terms=terms_of(job.share, job.device_type.name, picture),
            id=job.pk,
            waiting_since=job.waiting_since.timestamp(),
            time_limit=policies.time_limit(job, job.project_id),
            history=histories.of(job.work_key),
            grace=policies.policy(job.project_id).grace_seconds,
            array=job.array_id,
        )
        for job in jobs
    ]


def _rules(cluster: Cluster, ledger: Ledger) -> QueueRules:
    now, ordering = timezone.now(), Ordering(cluster.ordering)
    weights, past = {}, PastUse()
    if ordering == Ordering.FAIR_SHARE:
        weights = dict(ProjectPolicy.objects.values_list("project_id", "weight"))
        past = PastUse(chain(recorded_use(cluster, now), use_so_far(ledger, cluster.half_life_seconds)))
    return QueueRules(ordering, cluster.max_wait_seconds, weights, past, bookings_of(cluster, now))
