"""Brings a restored database up to date with its clusters, for `berth-admin reconcile`.

It only reads the clusters, and can be repeated. In doubt a job is held, because running it twice may not be safe.
"""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

from django.core.files.storage import storages
from django.db import transaction
from django.utils import timezone
from more_itertools import chunked

from accounts.models import Token, User
from filestore.expiry import chunks_forget
from filestore.models import Tree
from jobs.codes import UNFINISHED, RunCode, State
from jobs.lifecycle.counters import unknown_jobs_record
from jobs.lifecycle.events import events_record
from jobs.lifecycle.promises import promises_drop
from jobs.lifecycle.transitions import Admission, attempt_adopt, attempt_close, attempt_stop, build_attempt
from jobs.manifests import pod_names
from jobs.models import Attempt, FullScan, Job, StartPromise
from jobs.models.attempts import read_worker_amounts
from jobs.policy import load_effective_policy
from jobs.reconciler.diagnosis import container_started_at
from jobs.reconciler.observation import ObservedState, load_attempts_by_key, observe
from jobs.restore.heartbeat import heartbeat_take_over
from jobs.restore.safeguards import IDS_TO_SKIP, credentials_suspend, ids_skip
from jobs.scheduler.snapshot import load_requests
from kube import kinds, labels
from kube.client import connect
from kube.errors import KubeError
from kube.quantities import parse_amount
from planning.cluster_state import Placement
from planning.index import get_index
from planning.quota import Owner
from planning.reasons import reason
from planning.request import quota_charge
from planning.shape import get_shape
from resources.models import Cluster
from resources.pause import pause_begin, pause_end
from resources.snapshot import load_inventory, load_inventory_snapshot


@dataclass
class Reconciliation:
    """What `site_reconcile` found and did. The numbers are job ids."""

    followed: list[int] = field(default_factory=list)
    adopted: list[int] = field(default_factory=list)
    lost: list[int] = field(default_factory=list)
    held: list[int] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)  # Each entry describes a Volcano Job that was left alone.
    unread: dict[str, str] = field(default_factory=dict)  # Maps each cluster that did not answer to its error.
    in_use: list[str] = field(default_factory=list)  # Another Berth is running on these clusters.
    next_id: int = 0


class _UnknownJob:
    """A Volcano Job for which the database has no attempt."""

    def __init__(self, cluster: Cluster, observed: ObservedState) -> None:
        assert observed.job
        self.cluster, self.observed, self.metadata = cluster, observed, observed.job.metadata
        self.body = connect(cluster.kubeconfig).get(
            kinds.JOBS.untyped(), self.metadata.name, namespace=self.metadata.namespace
        )

    def __str__(self) -> str:
        owner = self.body["metadata"].get("annotations", {}).get("berth/user", "?")
        status = "ended" if self.observed.terminated else "not ended"
        return f"{self.cluster.name}: {self.metadata.namespace}/{self.metadata.name}, of {owner}, {status}"

    def number_in(self, label: str) -> int:
        text = self.metadata.labels.get(label, "")
        return int(text) if text.isdecimal() and len(text) < 16 else 0

    def has_owner(self, owner: Owner) -> bool:
        return (self.number_in(labels.PROJECT), self.number_in(labels.USER)) == owner


def site_reconcile(*, ids_to_skip: int = IDS_TO_SKIP, keep_tokens: bool = False) -> Reconciliation:
    """Berth must be stopped or paused. It stays paused if a cluster is `unread` or `in_use`."""
    with transaction.atomic():
        pause_begin()
        credentials_suspend()
        chunks_forget()
        if not keep_tokens:
            Token.objects.filter(revoked_at=None).update(revoked_at=timezone.now())
    report = Reconciliation()

    # 1. Read the clusters.
    seen: dict[int, dict[str, ObservedState]] = {}
    unknown: list[_UnknownJob] = []
    for cluster in Cluster.objects.all():
        try:
            if not heartbeat_take_over(cluster):
                report.in_use.append(cluster.name)
            found = dict(observe(connect(cluster.kubeconfig)))
            known = {attempt.key for attempt in load_attempts_by_key(found)}
            unknown += [_UnknownJob(cluster, each) for key, each in found.items() if each.job and key not in known]
            seen[cluster.pk] = found
        except KubeError as error:
            report.unread[cluster.name] = error.message

    # 2. Skip the ids that may have been given out since the backup.
    label_sets = [each.job.metadata.labels for found in seen.values() for each in found.values() if each.job]
    job_ids = [each.get(labels.JOB, "") for each in label_sets]
    with suppress(FileNotFoundError):
        job_ids += storages["logs"].listdir("")[0]  # Each job with archived logs has a folder named after its id.
    report.next_id = ids_skip(Job, seen=job_ids, count=ids_to_skip)
    ids_skip(User, seen=(each.get(labels.USER, "") for each in label_sets), count=ids_to_skip)
    ids_skip(Tree, seen=(), count=ids_to_skip)  # A pod that still waits for its files names them by id.

    # 3. Bring the attempts up to date, and hold every job that may have run since.
    with transaction.atomic():
        report.adopted = _adopt_latest(unknown)
        _hold_all_but({*report.adopted, *_resolve_open_attempts(seen, report)}, report)
        promises_drop(job_ids=list(StartPromise.objects.values_list("job", flat=True)))  # They predate the backup.
        FullScan.objects.all().delete()
        adopted = set(Attempt.objects.filter(ended_at=None).values_list("uid", flat=True))
        unknown = [each for each in unknown if each.metadata.uid not in adopted]
        for cluster_id in seen:
            unknown_jobs_record(cluster_id=cluster_id, count=sum(each.cluster.pk == cluster_id for each in unknown))
        if not (report.unread or report.in_use):
            site_resume()
    report.unknown = sorted(map(str, unknown))
    return report


@transaction.atomic
def site_resume() -> None:
    pause_end()
    Token.objects.filter(suspended=True).update(suspended=False)


def _adopt_latest(unknown: list[_UnknownJob]) -> list[int]:
    """Adopts each unfinished job's latest Volcano Job from after the backup. Returns the ids of those jobs."""
    by_job = defaultdict(list)
    for each in unknown:
        by_job[each.number_in(labels.JOB)].append(each)
    adopted = []
    for ids in chunked(sorted(by_job), 500):
        for job in Job.objects.filter(pk__in=ids, state__in=UNFINISHED).order_by("pk"):
            last = job.attempts.last()
            later = [each for each in by_job[job.pk] if each.number_in(labels.ATTEMPT) > (last.number if last else 0)]
            # Two of Berth's clusters may lead to the same Kubernetes cluster, so the job's own comes first.
            later.sort(key=lambda each: (-each.number_in(labels.ATTEMPT), each.cluster.pk != job.cluster_id))
            if (latest := next((each for each in later if each.has_owner(job.owner)), None)) is None:
                continue
            if last and not last.ended_at:
                _end_with_lost_outcome(last, State.QUEUED)
                job.refresh_from_db()
            if _adopt(job, latest):
                adopted.append(job.pk)
    return adopted


def _adopt(job: Job, found: _UnknownJob) -> bool:
    """Gives a queued job an attempt. Returns False if the backup lacks such nodes, and so cannot charge its quota."""
    inventory, pods = load_inventory_snapshot(load_inventory(found.cluster)), found.observed.pods
    request = load_requests([job], inventory)[0]
    if (pool := inventory.snapshot.pools.get(request.device_type)) is None:
        return False
    metadata = {key: found.body["metadata"].get(key, {}) for key in ("name", "namespace", "labels", "annotations")}
    manifest = {"apiVersion": found.body["apiVersion"], "kind": "Job", "metadata": metadata, "spec": found.body["spec"]}
    amounts = read_worker_amounts(manifest)  # Omitted amounts may have grown at admission.
    request = request.replace(**{name: parse_amount(name, amount) for name, amount in amounts.items()})
    placed = {pod.metadata.name: pod.spec.node_name for pod in pods}
    nodes = [placed.get(name, "") for name in pod_names(manifest)]
    assignments = get_shape(request, pool, get_index(inventory.snapshot)).pods(nodes[: job.nodes], nodes[job.nodes :])
    admission = Admission(job, Placement(assignments, quota_charge(request, pool)), load_effective_policy(job))
    attempt = build_attempt(admission, found.number_in(labels.ATTEMPT), found.cluster.pk, manifest, inventory)
    attempt.uid, attempt.owned_objects_created = found.metadata.uid, any(map(container_started_at, pods))
    created_at = found.metadata.creation_timestamp or timezone.now()
    attempt.admitted_at = attempt.create_sent_at = attempt.created_at = created_at
    attempt_adopt(attempt=attempt)
    return True


def _resolve_open_attempts(seen: dict[int, dict[str, ObservedState]], report: Reconciliation) -> set[int]:
    """Closes the attempts that are gone. Returns the jobs that need no hold, as they cannot have been retried."""
    safe, adopted = set(), set(report.adopted)
    for attempt in Attempt.objects.filter(ended_at=None, cluster__in=seen).select_related("job").order_by("job"):
        if observed := seen[attempt.cluster_id].get(attempt.key):
            if attempt.job_id not in adopted:
                report.followed.append(attempt.job_id)
            may_run_again = attempt.job.may_run_again or attempt.job.batch  # A script can requeue itself.
            may_have_been_retried = attempt.outcome == State.QUEUED or (observed.terminated and may_run_again)
            if not may_have_been_retried:
                safe.add(attempt.job_id)
        elif attempt.outcome:
            attempt_close(attempt=attempt)
        elif attempt.uid:
            _end_with_lost_outcome(attempt, State.FAILED)
            report.lost.append(attempt.job_id)
        else:  # The Volcano Job may have been created and run since, or never.
            _end_with_lost_outcome(attempt, State.QUEUED)
    return safe


def _end_with_lost_outcome(attempt: Attempt, then: State) -> None:
    why = reason(RunCode.OUTCOME_LOST)
    attempt_stop(attempt=attempt, outcome=then, why=why, overrule=lambda it: it.outcome != then)
    attempt_close(attempt=attempt)


def _hold_all_but(safe: set[int], report: Reconciliation) -> None:
    """Holds the other unfinished jobs in their owners' names, so that the owners can release them."""
    by_owner = defaultdict(list)
    for pk, owner in Job.objects.filter(state__in=UNFINISHED, held=False).values_list("pk", "user__username"):
        if pk not in safe:
            by_owner[owner].append(pk)
    for owner, ids in by_owner.items():
        why = reason(RunCode.HELD, by=owner, afterRestore=True)
        for batch in chunked(ids, 500):
            Job.objects.filter(pk__in=batch).update(held=True)
            Job.objects.filter(pk__in=batch, state=State.QUEUED).update(reasons=[why.as_json()])
        events_record(ids, why)
    report.held = sorted(pk for ids in by_owner.values() for pk in ids)
