"""Which attempts need a look while the collector's watches follow a cluster."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any

from django.db.models import QuerySet, Value
from django.utils import timezone
from more_itertools import chunked

from core.database import update_row
from jobs.codes import RunCode
from jobs.lifecycle.retries import has_retries_left
from jobs.manifests import pod_names
from jobs.models import Attempt
from jobs.reconciler.diagnosis import has_ended, is_up, only_sidecars_run
from kube import kinds, labels
from kube.client import Connection
from kube.errors import Conflict, KubeError, NotFound, Rejected
from kube.kinds import Kind
from kube.objects import Event, Named, Pod, VolcanoJob
from planning.reasons import Reason, reason
from resources.models import Cluster, Inventory, Node, installation_key
from resources.snapshot import load_inventory


def is_watched(cluster: Cluster) -> bool:
    inventory = Inventory.objects.filter(cluster=cluster).only("watched_until").first()
    return inventory is not None and inventory.watched


def due_attempts(cluster: Cluster) -> QuerySet[Attempt]:
    """Those for which a clock runs: not created yet, slow to start, at their time limit, or stopping."""
    return Attempt.objects.filter(cluster=cluster, ended_at=None, reconcile_at__lte=timezone.now()).order_by()


def load_attempts_by_key(keys: Collection[str]) -> Iterator[Attempt]:
    """Open or ended, on any cluster, and with few of their columns. A key comes from labels, so it can be any text."""
    job_ids = {int(text) for key in keys if (text := key.partition("-")[0]).isdecimal() and len(text) < 19}
    for some in chunked(job_ids, 500):
        attempts = Attempt.objects.filter(job__in=some).only("job", "number", "cluster", "ended_at").order_by()
        yield from (attempt for attempt in attempts if attempt.key in keys)


def is_older(moment: datetime | None, seconds: float) -> bool:
    return moment is not None and (timezone.now() - moment).total_seconds() > seconds


# This installation's Volcano Jobs and pods, as the cluster has them now.


JOBS_PER_LISTING = 200  # Their ids go into an address, which proxies limit to 8 KiB.
_MOST_NAMESPACES = 8
_SIDECAR_GRACE_SECONDS = 5
_MOST_BY_NAME = 24  # Jobs and pods. For more, one listing is cheaper.


@dataclass
class ObservedState:
    job: VolcanoJob | None = None
    pods: list[Pod] = field(default_factory=list)

    @property
    def live_pods(self) -> list[Pod]:
        return [pod for pod in self.pods if not pod.finished]

    @property
    def placed(self) -> bool:
        """Its Volcano Job stands, and every pod that it has is on a node."""
        standing = self.job is not None and not self.job.metadata.deletion_timestamp
        return standing and bool(self.pods) and all(pod.spec.node_name for pod in self.pods)

    @property
    def completed(self) -> bool:
        """By itself, not because it was told to stop."""
        job = self.job
        return bool(
            job and not job.metadata.deletion_timestamp and job.status.state.phase in ("Completing", "Completed")
        )

    def runs_steadily(self, workers: int) -> bool:
        """All these workers run, and nothing says that any is about to stop."""
        staying = [pod for pod in self.pods if not (pod.metadata.deletion_timestamp or only_sidecars_run(pod))]
        phases = [pod.status.phase for pod in staying]
        running = self.job is not None and self.job.status.state.phase == "Running"
        return running and self.placed and phases == ["Running"] * workers

    @property
    def due_to_be_gone(self) -> datetime | None:
        """When the last grace period ends. None until what remains has been told to go."""
        deadlines = [each.metadata.deletion_timestamp for each in (*self.live_pods, self.job) if each]
        return max(filter(None, deadlines), default=None)

    @property
    def at_rest(self) -> bool:
        """Nothing holds a node, and nothing will make a new pod."""
        over = self.job is None or self.job.status.state.phase in ("Completed", "Failed", "Terminated")
        return over and not self.live_pods


def observe(
    connection: Connection, *, only: Collection[Attempt] | None = None, by_name: bool = False
) -> defaultdict[str, ObservedState]:
    """By attempt key. Jobs are read before pods: a Job seen as gone cannot have made a pod that is missed.

    `by_name` is quicker for a few attempts whose Jobs should exist.
    """
    seen: defaultdict[str, ObservedState] = defaultdict(ObservedState)
    if only and by_name and sum(1 + len(pod_names(each.manifest)) for each in only) <= _MOST_BY_NAME:
        seen.update((each.key, found) for each in only if (found := _look_by_name(connection, each)))
        only = [each for each in only if each.key not in seen]
    for namespace, selector in _selections(only):
        for job in connection.list(kinds.JOBS, namespace=namespace, labels=selector):
            seen[labels.read_attempt_key(job.metadata.labels)].job = job
        for pod in connection.list(kinds.PODS, namespace=namespace, labels=selector):
            seen[labels.read_attempt_key(pod.metadata.labels)].pods.append(pod)
    return seen


def _look_by_name(connection: Connection, attempt: Attempt) -> ObservedState | None:
    """Costs the same in a namespace of any size. Only a listing is trusted to say that the Job is gone."""
    try:
        job = connection.get(kinds.JOBS, attempt.name, namespace=attempt.namespace)
    except (NotFound, Rejected):
        return None
    pods = []
    for name in pod_names(attempt.manifest):
        with suppress(NotFound):
            pods.append(connection.get(kinds.PODS, name, namespace=attempt.namespace))
    own = attempt.manifest["metadata"]["labels"].items()
    return ObservedState(job, pods) if all(own <= each.metadata.labels.items() for each in (job, *pods)) else None


def list_pods(connection: Connection, attempts: Collection[Attempt]) -> Iterator[Pod]:
    """With those of the same jobs' other attempts."""
    for namespace, selector in _selections(attempts):
        yield from connection.list(kinds.PODS, namespace=namespace, labels=selector)


def _selections(attempts: Collection[Attempt] | None) -> Iterator[tuple[str, str]]:
    """Namespaces and label selectors. The API server goes through a whole namespace, or all of them, for each."""
    own = f"{labels.INSTALLATION}={installation_key()}"
    if attempts is None:
        yield "", own
        return
    scattered = len({attempt.namespace for attempt in attempts}) > _MOST_NAMESPACES
    by_namespace = defaultdict(set)
    for attempt in attempts:
        by_namespace["" if scattered else attempt.namespace].add(str(attempt.job_id))
    for namespace, ids in by_namespace.items():
        for some in chunked(sorted(ids), JOBS_PER_LISTING):
            yield namespace, f"{own},{labels.JOB} in ({','.join(some)})"


def delete_objects(connection: Connection, sighting: ObservedState) -> bool:
    """Delete the Volcano Job or, where someone has orphaned them, its pods. Returns whether it asked for anything."""
    asked = _delete(connection, kinds.JOBS, [sighting.job] if sighting.job else [])
    # The grace period is for the command to save its work. A sidecar that ignores SIGTERM would use all of it up.
    ended = [pod for pod in sighting.pods if only_sidecars_run(pod)]
    _delete(connection, kinds.PODS, ended, grace_seconds=_SIDECAR_GRACE_SECONDS)
    return asked if sighting.job else _delete(connection, kinds.PODS, sighting.pods)


def _delete(connection: Connection, kind: Kind[Any], targets: Iterable[Named], *, grace_seconds: int = 0) -> bool:
    pending = [target.metadata for target in targets if not target.metadata.deletion_timestamp]
    for meta in pending:
        with suppress(NotFound, Conflict):
            connection.delete(kind, meta.name, namespace=meta.namespace, uid=meta.uid, grace_seconds=grace_seconds)
    return bool(pending)


# Why the cluster is not getting on with an attempt. Much of that is told only in events.


_ABOUT_PLACEMENT = ("FailedCreate", "PVCError", "PluginError", "Unschedulable")
_ABOUT_STARTING = {
    "FailedMount": RunCode.VOLUME_UNAVAILABLE,
    "FailedAttachVolume": RunCode.VOLUME_UNAVAILABLE,
    "FailedCreatePodSandBox": RunCode.CANNOT_START,
}
_MOST_NAMED = 5
_POD_REFUSALS = ("denied", "violates PodSecurity", "is invalid", "is forbidden")
_PASSING = (
    "exceeded quota",
    "exceeding resource quota",  # HAMi's webhook
    "error looking up service account",
    "status unknown for quota",
)


def read_scheduling_warning(connection: Connection, attempt: Attempt, pods: list[Pod]) -> str:
    for pod in pods:
        for condition in pod.status.conditions:
            if (condition.type, condition.status) == ("PodScheduled", "False") and condition.message:
                return condition.message
    for name in (attempt.name, f"{attempt.name}-{attempt.uid}"):  # The Job, then its PodGroup.
        if events := [each for each in _events(connection, attempt, name) if each.reason in _ABOUT_PLACEMENT]:
            return events[-1].message
    return ""


def permanent_failure(complaint: str) -> Reason | None:
    """A webhook or a policy turned the pods down, or their claim does not exist. Waiting will not mend it."""
    if re.search(r'persistentvolumeclaim "[^"]+" not found', complaint):
        return reason(RunCode.VOLUME_UNAVAILABLE, cause=complaint)
    refused = any(text in complaint for text in _POD_REFUSALS) and not any(text in complaint for text in _PASSING)
    return reason(RunCode.REJECTED, cause=complaint) if refused else None


def read_kubelet_warning(connection: Connection, attempt: Attempt, workers: list[Pod | None]) -> Reason | None:
    """For a pod that stays in ContainerCreating. One that has gone on to pull its image has got past these."""
    for index, pod in enumerate(workers):
        if pod and not is_up(pod):
            events = _events(connection, attempt, pod.metadata.name)
            past_it = any(each.reason in ("Pulling", "Pulled") for each in events)
            if not past_it and (errors := [each for each in events if each.reason in _ABOUT_STARTING]):
                return reason(_ABOUT_STARTING[errors[-1].reason], worker=index, cause=errors[-1].message)
    return None


def awaited_workers(workers: list[Pod | None]) -> Reason | None:
    """In a job of several pods, those that are not up yet. With none, only their names are awaited."""
    awaited = [{"worker": i, "node": pod.spec.node_name} for i, pod in enumerate(workers) if pod and not is_up(pod)]
    if len(workers) == 1:
        return None
    return reason(RunCode.WAITING_FOR_WORKERS, workers=awaited[:_MOST_NAMED], count=len(awaited))


def _events(connection: Connection, attempt: Attempt, about: str) -> list[Event]:
    with suppress(KubeError):  # An explanation is never worth holding the job up for.
        return list(connection.list(kinds.EVENTS, namespace=attempt.namespace, fields=f"involvedObject.name={about}"))
    return []


# What becomes of an attempt whose node stops answering. That node may be dead, or only cut off and still at work.


# Kubernetes notices a silent node after 50 s. With this wait and a grace period of 30 s, a retry runs within 3 minutes.
UNREACHABLE_NODE_SECONDS = 60


class UnreachableNodes:
    """A cluster's, as one pass of the tracker sees them."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._nodes = cluster, Node.objects.filter(cluster=cluster)

    def under(self, workers: Sequence[Pod | None]) -> dict[int, str]:
        """The workers that have not ended and are on a silent node, each with that node."""
        nodes = {index: pod.spec.node_name for index, pod in enumerate(workers) if pod and not has_ended(pod)}
        return {index: node for index, node in nodes.items() if node and node in self._names}

    def update_clock(self, attempt: Attempt, workers: Sequence[Pod | None]) -> None:
        """`unreachable_since` starts afresh after an outage, as nodes do not all come back at once."""
        counts = bool(self.under(workers)) and not self._is_outage and not self._is_stale
        if counts != (attempt.unreachable_since is not None):
            update_row(attempt, unreachable_since=timezone.now() if counts else None)

    def notice(self, attempt: Attempt, workers: Sequence[Pod | None]) -> Reason | None:
        """Names a silent node of the attempt's, and says what follows."""
        if not (silent := self.under(workers)):
            return None
        then = "outage" if self._is_outage else "retry" if has_retries_left(attempt) else "wait"
        worker, node = min(silent.items())
        return reason(RunCode.NODE_SILENT, worker=worker, node=node, then=then, seconds=UNREACHABLE_NODE_SECONDS)

    @cached_property
    def _names(self) -> set[str]:
        # Django writes a plain True as the bare column, for which SQLite uses no index.
        return set(self._nodes.filter(unreachable=Value(True)).values_list("name", flat=True))

    @cached_property
    def _is_outage(self) -> bool:
        """With most nodes silent, the fault is more likely in the network or the control plane than in them."""
        return 2 * len(self._names) > self._nodes.count()

    @cached_property
    def _is_stale(self) -> bool:
        return load_inventory(self._cluster).stale
