"""It only reads the clusters, and can be repeated. In doubt a job is held: running it twice may not be safe."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from django.db import transaction
from django.utils import timezone
from more_itertools import chunked

from accounts.models import User
from jobs.codes import UNFINISHED, RunCode, State
from jobs.lifecycle.counters import unknown_jobs_record
from jobs.lifecycle.events import events_record
from jobs.lifecycle.transitions import Admission, attempt_adopt, attempt_close, attempt_stop, build_attempt
from jobs.manifests import Manifest, pod_names
from jobs.models import Attempt, FullScan, Job
from jobs.policy import load_effective_policy
from jobs.reconciler.diagnosis import container_started_at
from jobs.reconciler.observation import ObservedState, load_attempts_by_key, observe
from jobs.restore.heartbeat import heartbeat_take_over
from jobs.restore.safeguards import (
    IDS_TO_SKIP,
    credentials_suspend,
    ids_skip,
    job_ids_with_logs,
    tokens_resume,
    tokens_revoke_all,
)
from jobs.scheduler.snapshot import load_requests
from kube import kinds, labels
from kube.client import connect
from kube.errors import KubeError
from kube.kinds import Kind
from planning.cluster_state import Placement
from planning.index import get_index
from planning.reasons import reason
from planning.request import quota_charge
from planning.shape import get_shape
from resources.models import Cluster
from resources.pause import pause_begin, pause_end
from resources.snapshot import load_inventory, load_inventory_snapshot


@dataclass
class Reconciliation:
    """The lists of numbers are job ids."""

    followed: list[int] = field(default_factory=list)
    adopted: list[int] = field(default_factory=list)
    lost: list[int] = field(default_factory=list)
    held: list[int] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)  # Volcano Jobs, as cluster, namespace and name
    unread: dict[str, str] = field(default_factory=dict)  # Clusters, and their errors
    in_use: list[str] = field(default_factory=list)  # Clusters on which another Berth is running
    next_id: int = 0


class _Stray(NamedTuple):
    """A Volcano Job of which the database has no attempt."""

    cluster: Cluster
    sighting: ObservedState
    whole: Manifest

    def number_in(self, label: str) -> int:
        text = self.whole["metadata"]["labels"].get(label, "")
        return int(text) if text.isdecimal() and len(text) < 16 else 0

    def is_of(self, job: Job) -> bool:
        return (self.number_in(labels.PROJECT), self.number_in(labels.USER)) == job.owner


def site_reconcile(*, ids_to_skip: int = IDS_TO_SKIP, keep_tokens: bool = False) -> Reconciliation:
    """Berth must be stopped or paused. It stays paused if a cluster is `unread` or `in_use`."""
    with transaction.atomic():
        pause_begin()
        credentials_suspend()
        if not keep_tokens:
            tokens_revoke_all()
    outcome = Reconciliation()
    seen: dict[int, dict[str, ObservedState]] = {}
    strays: list[_Stray] = []
    for cluster in Cluster.objects.all():
        try:
            if not heartbeat_take_over(cluster):
                outcome.in_use.append(cluster.name)
            found = dict(observe(connect(cluster.kubeconfig)))
            known = {attempt.key for attempt in load_attempts_by_key(found)}
            unknown = [each for key, each in found.items() if each.job and key not in known]
            strays += [_Stray(cluster, each, read_whole(cluster, each)) for each in unknown]
            seen[cluster.pk] = found
        except KubeError as error:
            outcome.unread[cluster.name] = error.message
    marks = [each.job.metadata.labels for found in seen.values() for each in found.values() if each.job]
    job_ids = [*(each.get(labels.JOB, "") for each in marks), *job_ids_with_logs()]
    outcome.next_id = ids_skip(Job, seen=job_ids, count=ids_to_skip)
    ids_skip(User, seen=(each.get(labels.USER, "") for each in marks), count=ids_to_skip)
    with transaction.atomic():
        going_on = _adopt(strays, outcome)
        going_on |= _settle_attempts(seen, outcome)
        _hold_all_but(going_on, outcome)
        FullScan.objects.all().delete()
        adopted = set(Attempt.objects.filter(ended_at=None).values_list("uid", flat=True))
        strays = [stray for stray in strays if stray.whole["metadata"]["uid"] not in adopted]
        for cluster_id in seen:
            unknown_jobs_record(cluster_id=cluster_id, count=sum(stray.cluster.pk == cluster_id for stray in strays))
        if not (outcome.unread or outcome.in_use):
            site_resume()
    outcome.unknown = sorted(map(_describe, strays))
    return outcome


@transaction.atomic
def site_resume() -> None:
    pause_end()
    tokens_resume()


def _adopt(strays: list[_Stray], outcome: Reconciliation) -> set[int]:
    """Each unfinished job's latest. Returns the jobs that have nothing to be tried again for."""
    by_job = defaultdict(list)
    for stray in strays:
        by_job[stray.number_in(labels.JOB)].append(stray)
    going_on = set()
    for some in chunked(sorted(by_job), 500):
        for job in Job.objects.filter(pk__in=some, state__in=UNFINISHED).order_by("pk"):
            last = job.attempts.last()
            later = [each for each in by_job[job.pk] if each.number_in(labels.ATTEMPT) > (last.number if last else 0)]
            # Two of Berth's clusters may lead to the same one.
            later.sort(key=lambda each: (-each.number_in(labels.ATTEMPT), each.cluster.pk != job.cluster_id))
            if (latest := next((each for each in later if each.is_of(job)), None)) is None:
                continue
            if last and not last.ended_at:
                _end_unseen(last, State.QUEUED)
                job.refresh_from_db()
            if job_adopt(job=job, cluster=latest.cluster, sighting=latest.sighting, found=latest.whole):
                outcome.adopted.append(job.pk)
                going_on.add(job.pk)
    return going_on


def _settle_attempts(seen: dict[int, dict[str, ObservedState]], outcome: Reconciliation) -> set[int]:
    """Returns the jobs that need no hold, as they run now or cannot be tried again."""
    going_on, adopted = set(), set(outcome.adopted)
    for attempt in Attempt.objects.filter(ended_at=None, cluster__in=seen).select_related("job").order_by("job"):
        if sighting := seen[attempt.cluster_id].get(attempt.key):
            if attempt.job_id not in adopted:
                outcome.followed.append(attempt.job_id)
            may_have_been_retried = attempt.outcome == State.QUEUED or (sighting.terminated and attempt.job.retries)
            if not may_have_been_retried:
                going_on.add(attempt.job_id)
        elif attempt.outcome:
            attempt_close(attempt=attempt)
        elif attempt.uid:
            _end_unseen(attempt, State.FAILED)
            outcome.lost.append(attempt.job_id)
        else:  # It may have been created and run since, or never.
            _end_unseen(attempt, State.QUEUED)
    return going_on


def _end_unseen(attempt: Attempt, then: State) -> None:
    why = reason(RunCode.OUTCOME_LOST)
    attempt_stop(attempt=attempt, outcome=then, why=why, overrule=lambda it: it.outcome != then)
    attempt_close(attempt=attempt)


def _hold_all_but(going_on: set[int], outcome: Reconciliation) -> None:
    """In their owners' names, so that they can release them."""
    by_owner = defaultdict(list)
    for pk, owner in Job.objects.filter(state__in=UNFINISHED, held=False).values_list("pk", "user__username"):
        if pk not in going_on:
            by_owner[owner].append(pk)
    for owner, ids in by_owner.items():
        why = reason(RunCode.HELD, by=owner, afterRestore=True)
        for some in chunked(ids, 500):
            Job.objects.filter(pk__in=some).update(held=True)
            Job.objects.filter(pk__in=some, state=State.QUEUED).update(reasons=[why.as_json()])
        events_record(ids, why)
    outcome.held = sorted(pk for ids in by_owner.values() for pk in ids)


def _describe(stray: _Stray) -> str:
    about = stray.whole["metadata"]
    owner = about.get("annotations", {}).get("berth/user", "?")
    status = "ended" if stray.sighting.terminated else "not ended"
    return f"{stray.cluster.name}: {about['namespace']}/{about['name']}, of {owner}, {status}"


# Takes over a Volcano Job that was created after the backup, for a job that the backup has.


_WHOLE_JOBS = Kind(kinds.JOBS.group, kinds.JOBS.plural, dict[str, Any])


def read_whole(cluster: Cluster, sighting: ObservedState) -> Manifest:
    assert sighting.job
    about = sighting.job.metadata
    return connect(cluster.kubeconfig).get(_WHOLE_JOBS, about.name, namespace=about.namespace)


def job_adopt(*, job: Job, cluster: Cluster, sighting: ObservedState, found: Manifest) -> bool:
    """The job is queued. Returns False if the backup knows no such nodes there, and so cannot charge it."""
    assert sighting.job
    about, inventory = sighting.job.metadata, load_inventory_snapshot(load_inventory(cluster))
    request = load_requests([job], inventory)[0]
    if (pool := inventory.snapshot.pools.get(request.device_type)) is None:
        return False
    metadata = {key: found["metadata"].get(key, {}) for key in ("name", "namespace", "labels", "annotations")}
    manifest = {"apiVersion": found["apiVersion"], "kind": "Job", "metadata": metadata, "spec": found["spec"]}
    placed = {pod.metadata.name: pod.spec.node_name for pod in sighting.pods}
    nodes = [placed.get(name, "") for name in pod_names(manifest)]
    holds = get_shape(request, pool, get_index(inventory.snapshot)).pods(nodes[: job.nodes], nodes[job.nodes :])
    number, plan = int(about.labels[labels.ATTEMPT]), Placement(holds, quota_charge(request, pool))
    attempt = build_attempt(Admission(job, plan, load_effective_policy(job)), number, cluster.pk, manifest)
    attempt.uid, attempt.owned_objects_created = about.uid, any(map(container_started_at, sighting.pods))
    attempt.admitted_at = attempt.create_sent_at = attempt.created_at = about.creation_timestamp or timezone.now()
    attempt_adopt(attempt=attempt)
    return True
