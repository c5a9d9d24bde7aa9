"""Lets queued jobs through when their quota is free and they fit, and tells the others why they wait."""

import json
from collections import defaultdict
from collections.abc import Iterable

from django.db import transaction

from jobs.codes import RunCode
from jobs.dependencies import dependencies_settle
from jobs.lifecycle import Admission, attempt_stop, jobs_admit
from jobs.models import Attempt, Job
from jobs.outlook import plan_queue, requests_of
from jobs.overflow.waking import overflow_wake
from jobs.places import plan_publish
from jobs.policy import PolicyBook
from jobs.standing import read_standing
from jobs.states import State
from planning.decision import Decision, decide
from planning.ledger import Placement
from planning.reasons import reason
from quotas.allocations import projects_lock
from resources.duties import wake
from resources.models import Cluster, Inventory

_BATCH = 50


def admit(cluster: Cluster) -> None:
    _pass(cluster)
    overflow_wake(cluster)


def _pass(cluster: Cluster) -> None:
    if not Job.objects.filter(cluster=cluster, state=State.QUEUED).exists():
        return
    dependencies_settle(cluster)
    queue, outlook, _ = plan_queue(cluster)
    starting = [(request.id, decision.placement) for request, decision in outlook.in_order if decision.placement]
    for first in range(0, len(starting), _BATCH):
        plans_commit(cluster, dict(starting[first : first + _BATCH]))
    _preempt({victim.id for decision in outlook.decisions if decision.claim for victim in decision.claim.victims})
    decided = zip(queue, outlook.decisions, strict=True)
    _record_reasons(cluster, ((job, decision) for job, decision in decided if not decision.placement))
    plan_publish(cluster=cluster, outlook=outlook)


@transaction.atomic
def plans_commit(cluster: Cluster, plans: dict[int, Placement]) -> None:
    """The plan was made without locks, so each job is decided again under them, on the nodes planned for it."""
    Inventory.objects.select_for_update().get(cluster=cluster)
    projects_lock(set(Job.objects.filter(pk__in=plans).values_list("project_id", flat=True)))
    rows = Job.objects.select_for_update().filter(pk__in=plans, cluster=cluster, state=State.QUEUED, held=False)
    locked = {job.pk: job for job in rows.prefetch_related("device_type").order_by("pk")}
    jobs = [locked[pk] for pk in plans if pk in locked]
    standing = read_standing(cluster)
    ledger, policies = standing.ledger, PolicyBook({job.owner for job in jobs})
    admissions = []
    for job, request in zip(jobs, requests_of(jobs, standing.picture, policies), strict=True):
        if placement := decide(request, ledger, planned=plans[job.pk].holds).placement:
            admissions.append(Admission(job, placement, policies.grants(job, job.owner)))
            ledger.take(request, placement)
    jobs_admit(admissions=admissions, picture=standing.picture)
    wake("track", cluster.pk)


def _preempt(job_ids: set[int]) -> None:
    for attempt in Attempt.objects.filter(job__in=job_ids, ended_at=None, allocation__borrowed=True):
        attempt_stop(attempt=attempt, outcome=State.QUEUED, why=reason(RunCode.PREEMPTED))


def _record_reasons(cluster: Cluster, waiting: Iterable[tuple[Job, Decision]]) -> None:
    changed = defaultdict(list)
    for job, decision in waiting:
        reasons = [each.as_json() for each in decision.reasons]
        if reasons != job.reasons:
            changed[json.dumps(reasons)].append(job.pk)
    for encoded, job_ids in changed.items():
        Job.objects.filter(pk__in=job_ids, cluster=cluster, state=State.QUEUED, held=False).update(
            reasons=json.loads(encoded)
        )
