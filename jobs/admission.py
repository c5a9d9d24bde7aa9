"""Lets queued jobs through when their quota is free and they fit, and tells the others why they wait."""

import json
from collections import defaultdict
from collections.abc import Iterable

from django.db import transaction

from jobs.lifecycle import job_admit
from jobs.models import Job
from jobs.outlook import plan_queue, read_standing, requests_of
from jobs.policy import PolicyBook
from jobs.states import State
from planning.decision import Decision, decide
from quotas.allocations import projects_lock
from resources.duties import wake
from resources.models import Cluster, Inventory

_BATCH = 50


def admit(cluster: Cluster) -> None:
    if not Job.objects.filter(cluster=cluster, state=State.QUEUED).exists():
        return
    queue, outlook = plan_queue(cluster)
    decided = list(zip(queue, outlook.decisions, strict=True))
    starting = [job.pk for job, decision in decided if decision.placement]
    for first in range(0, len(starting), _BATCH):
        _commit(cluster, starting[first : first + _BATCH])
    _record_reasons((job, decision) for job, decision in decided if not decision.placement)


@transaction.atomic
def _commit(cluster: Cluster, job_ids: list[int]) -> None:
    """The plan was made without locks, so each job is decided again under them."""
    Inventory.objects.select_for_update().get(cluster=cluster)
    projects_lock(set(Job.objects.filter(pk__in=job_ids).values_list("project_id", flat=True)))
    rows = Job.objects.select_for_update().filter(pk__in=job_ids, state=State.QUEUED, held=False)
    jobs = list(rows.prefetch_related("device_type").order_by("pk"))
    standing = read_standing(cluster)
    policies = PolicyBook({job.owner for job in jobs})
    for job, request in zip(jobs, requests_of(jobs, policies), strict=True):
        if placement := decide(request, standing.ledger).placement:
            job_admit(job=job, placement=placement, picture=standing.picture, grants=policies.grants(job, job.owner))
            standing.ledger.take(request.owner, request.device_type, placement)
    wake("track", cluster.pk)


def _record_reasons(waiting: Iterable[tuple[Job, Decision]]) -> None:
    changed = defaultdict(list)
    for job, decision in waiting:
        reasons = [each.as_json() for each in decision.reasons]
        if reasons != job.reasons:
            changed[json.dumps(reasons)].append(job.pk)
    for encoded, job_ids in changed.items():
        Job.objects.filter(pk__in=job_ids, state=State.QUEUED, held=False).update(reasons=json.loads(encoded))
