"""Gathers what the planner needs from the database: inventory, holds, quota in use and the queue."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from django.db.models import Q
from django.utils import timezone

from jobs.models import Attempt, Job
from jobs.policy import PolicyBook
from jobs.spec import request_of
from jobs.states import State
from planning.ledger import Hold, Ledger, holds_not_counted
from planning.queue import Outlook, plan_pass
from planning.reasons import Reason
from planning.request import Request
from quotas.allocations import current_usage
from quotas.limits import LimitBook
from resources.models import Cluster
from resources.snapshot import Picture, inventory_of, picture_of

# Allows for the clocks of the tracker's and the collector's hosts.
_CLOCK_SLACK = timedelta(seconds=5)


@dataclass(frozen=True)
class Standing:
    picture: Picture
    ledger: Ledger
    admitted_jobs: frozenset[int]


def read_standing(cluster: Cluster) -> Standing:
    """Needs no lock. Each read is at least as new as the one before, so a job that moves on is counted once."""
    open_attempts = Attempt.objects.filter(cluster=cluster, ended_at=None)
    attempts = list(open_attempts.only("job_id", "number", "allocation_id", "bound_at", "holds"))
    newest = max((attempt.allocation_id for attempt in attempts), default=0)
    usage = current_usage(leave_out=Q(cluster=cluster, pk__gt=newest))
    inventory = inventory_of(cluster)
    picture = picture_of(inventory)

    holds: list[Hold] = []
    for attempt in attempts:
        if attempt.bound_at and inventory.collected_at and attempt.bound_at + _CLOCK_SLACK < inventory.collected_at:
            continue  # The inventory was read after the pods were bound. Any that it lacks have ended.
        counted = picture.counted_pods.get(attempt.key, {})
        holds += holds_not_counted((Hold(**hold) for hold in attempt.holds), counted)
    unbound = sum(attempt.bound_at is None for attempt in attempts)
    obstacles = {project: Reason(**why) for project, why in cluster.obstacles.values_list("project_id", "reason")}
    ledger = Ledger(
        picture.snapshot, usage=usage, holds=holds, unbound_jobs=unbound, stale=inventory.stale, obstacles=obstacles
    )
    return Standing(picture, ledger, frozenset(attempt.job_id for attempt in attempts))


def requests_of(jobs: Sequence[Job], policies: PolicyBook | None = None) -> list[Request]:
    owners = {job.owner for job in jobs}
    limits, policies = LimitBook(owners), policies or PolicyBook(owners)
    return [_request(job, job.device_type.name, limits, policies) for job in jobs]


def _request(job: Job, device_type: str, limits: LimitBook, policies: PolicyBook) -> Request:
    return request_of(
        job,
        owner=job.owner,
        device_type=device_type,
        limits=limits.limits(job.owner, device_type),
        objection=policies.objection(job, job.owner, device_type),
    )


def plan_queue(cluster: Cluster) -> tuple[list[Job], Outlook]:
    """The jobs that may be admitted, oldest first, and a pass over them."""
    due = Q(not_before=None) | Q(not_before__lte=timezone.now())
    waiting = Job.objects.filter(due, cluster=cluster, state=State.QUEUED, held=False).select_related("device_type")
    queue = list(waiting.defer("command", "env", "forecast").order_by("pk"))
    standing = read_standing(cluster)
    queue = [job for job in queue if job.pk not in standing.admitted_jobs]
    return queue, plan_pass(standing.ledger, requests_of(queue))
