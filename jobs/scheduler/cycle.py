"""Lets queued jobs through when their quota is free and they fit."""

from django.conf import settings
from django.db import transaction
from more_itertools import chunked

from core.tasks import Task, wake
from jobs.codes import RunCode, State
from jobs.lifecycle.dependencies import dependencies_resolve
from jobs.lifecycle.transitions import Admission, attempt_stop, jobs_admit, ownerless_jobs_cancel
from jobs.models import Attempt, Job
from jobs.overflow.waking import overflow_wake
from jobs.policy import Policies
from jobs.scheduler.marks import CacheVersions, marks_of
from jobs.scheduler.pacing import pass_can_wait, pass_publish
from jobs.scheduler.snapshot import load_requests, read_snapshot
from jobs.scheduler.start_estimates import waiting_jobs_tell
from planning.cluster_state import Placement
from planning.decision import decide
from planning.reasons import reason
from quotas.allocations import projects_lock
from resources.models import Cluster, Inventory

_BATCH = 50


def admit(cluster: Cluster) -> None:
    marks = marks_of(cluster)
    if pass_can_wait(cluster, marks):
        return
    if marks.bulletin or _has_work(cluster):
        _pass(cluster, marks)
    overflow_wake(cluster)


def _pass(cluster: Cluster, marks: CacheVersions) -> None:
    ownerless_jobs_cancel(cluster)
    dependencies_resolve(cluster)
    made = pass_publish(cluster=cluster, marks=marks)
    outlook = made.outlook
    starting = [(request.id, decision.placement) for request, decision in outlook.in_order if decision.placement]
    for plans in chunked(starting, _BATCH):
        plans_commit(cluster, dict(plans))
    _preempt({victim.id for decision in outlook.decisions if decision.claim for victim in decision.claim.victims})
    if made.is_large:
        wake(Task.FORESEE, cluster.pk)
    else:
        waiting_jobs_tell(cluster=cluster, made=made)


def _has_work(cluster: Cluster) -> bool:
    """Jobs to admit, or so many running that the web processes need a bulletin."""
    many = Attempt.objects.filter(cluster=cluster, ended_at=None).order_by()[settings.BERTH_FEW_JOBS :]
    return Job.objects.filter(cluster=cluster, state=State.QUEUED).exists() or many.exists()


@transaction.atomic
def plans_commit(cluster: Cluster, plans: dict[int, Placement]) -> None:
    """The plan was made without locks, so each job is decided again under them, on the nodes planned for it."""
    Inventory.objects.select_for_update().get(cluster=cluster)
    projects_lock(set(Job.objects.filter(pk__in=plans).values_list("project_id", flat=True)))
    rows = Job.objects.select_for_update().filter(pk__in=plans, cluster=cluster, state=State.QUEUED, held=False)
    locked = {job.pk: job for job in rows.prefetch_related("device_type").order_by("pk")}
    jobs = [locked[pk] for pk in plans if pk in locked]
    standing = read_snapshot(cluster)
    ledger, policies = standing.state, Policies({job.owner for job in jobs})
    admissions = []
    for job, request in zip(jobs, load_requests(jobs, standing.inventory, policies), strict=True):
        if placement := decide(request, ledger, planned=plans[job.pk].pods).placement:
            admissions.append(Admission(job, placement, policies.effective(job, job.owner)))
            ledger.take(request, placement)
    jobs_admit(admissions=admissions, inventory=standing.inventory)
    wake(Task.TRACK, cluster.pk)


def _preempt(job_ids: set[int]) -> None:
    for attempt in Attempt.objects.filter(job__in=job_ids, ended_at=None, allocation__borrowed=True):
        attempt_stop(attempt=attempt, outcome=State.QUEUED, why=reason(RunCode.PREEMPTED))
