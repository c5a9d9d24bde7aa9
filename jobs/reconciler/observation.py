"""Reads what the reconcilers act on: due attempts, Volcano Jobs and pods, warning events and unreachable nodes."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from django.db.models import QuerySet, Value
from django.utils import timezone
from more_itertools import chunked

from core.database import update_row
from jobs.codes import RunCode
from jobs.lifecycle.results import Sidecar
from jobs.lifecycle.retries import has_retries_left
from jobs.manifests import pod_names
from jobs.models import Attempt
from jobs.reconciler.diagnosis import (
    Workers,
    checked_out_commit,
    command_exit_code,
    effective_phase,
    has_ended,
    is_up,
    only_sidecars_run,
    termination_state,
)
from jobs.reconciler.transfers import read_sidecar
from kube import kinds, labels
from kube.client import Connection
from kube.errors import KubeError, NotFound, Rejected
from kube.objects import Event, Pod, VolcanoJob
from planning.reasons import Reason, reason
from resources.models import Cluster, Inventory, Node, installation_key
from resources.snapshot import load_inventory


def is_watched(cluster: Cluster) -> bool:
    inventory = Inventory.objects.filter(cluster=cluster).only("watched_until").first()
    return inventory is not None and inventory.watched


def due_attempts(cluster: Cluster) -> QuerySet[Attempt]:
    """The open attempts whose timer has expired: not created yet, slow to start, at their time limit, or stopping."""
    return Attempt.objects.filter(cluster=cluster, ended_at=None, reconcile_at__lte=timezone.now()).order_by()


def load_attempts_by_key(keys: Collection[str]) -> Iterator[Attempt]:
    """Loads a few columns of open or ended attempts of any cluster. A key comes from labels, so it can be any text."""
    job_ids = {int(text) for key in keys if (text := key.partition("-")[0]).isdecimal() and len(text) < 19}
    for batch in chunked(job_ids, 500):
        attempts = Attempt.objects.filter(job__in=batch).only("job", "number", "cluster", "ended_at").order_by()
        yield from (attempt for attempt in attempts if attempt.key in keys)


def is_older(moment: datetime | None, seconds: float) -> bool:
    return moment is not None and (timezone.now() - moment).total_seconds() > seconds


# Volcano Jobs and pods

JOBS_PER_LISTING = 200  # The job ids go into a URL, which proxies limit to 8 KiB.
_MAX_NAMESPACES = 8
_MAX_READS_BY_NAME = 24  # This counts Jobs and pods. For more, one listing is cheaper.


@dataclass
class ObservedState:
    """One attempt's Volcano Job and pods, as the cluster has them."""

    job: VolcanoJob | None = None
    pods: list[Pod] = field(default_factory=list)

    def workers(self, attempt: Attempt) -> Workers:
        by_name = {pod.metadata.name: pod for pod in self.pods}
        return [by_name.get(name) for name in pod_names(attempt.manifest)]

    @property
    def phase(self) -> str:
        return self.job.status.state.phase if self.job else ""

    @property
    def _job_stays(self) -> bool:
        return self.job is not None and not self.job.metadata.deletion_timestamp

    @property
    def live_pods(self) -> list[Pod]:
        return [pod for pod in self.pods if not pod.finished]

    @property
    def placed(self) -> bool:
        """Whether the Volcano Job is not being deleted, and each pod that it has is on a node."""
        return self._job_stays and bool(self.pods) and all(pod.spec.node_name for pod in self.pods)

    @property
    def completed(self) -> bool:
        """Whether the Volcano Job completed by itself, without being deleted."""
        return self._job_stays and self.phase in ("Completing", "Completed")

    def runs_steadily(self, workers: int) -> bool:
        """Whether this many workers run, and none is about to stop."""
        staying = [pod for pod in self.pods if not (pod.metadata.deletion_timestamp or only_sidecars_run(pod))]
        phases = [pod.status.phase for pod in staying]
        return self.phase == "Running" and self.placed and phases == ["Running"] * workers

    @property
    def deletion_deadline(self) -> datetime | None:
        """When the last grace period ends, or None if no remaining object has been deleted."""
        deadlines = [each.metadata.deletion_timestamp for each in (*self.live_pods, self.job) if each]
        return max(filter(None, deadlines), default=None)

    @property
    def terminated(self) -> bool:
        """Whether no pod occupies a node, and Volcano will create no new one."""
        over = self.job is None or self.phase in ("Completed", "Failed", "Terminated")
        return (over or self._has_all_pods) and not self.live_pods

    @property
    def _has_all_pods(self) -> bool:
        """Volcano replaces no pod that has ended by itself, so Berth need not wait for the Job's phase to follow."""
        staying = sum(not pod.metadata.deletion_timestamp for pod in self.pods)
        return self.job is not None and self._job_stays and 0 < self.job.spec.min_available == staying


def observe(
    connection: Connection, *, only: Collection[Attempt] | None = None, by_name: bool = False
) -> defaultdict[str, ObservedState]:
    """Reads this installation's objects, or `only` those of some attempts, and groups them by attempt key.

    Jobs are read before pods, so a Job that is seen as gone cannot have created a pod that is missed. `by_name` is
    quicker for a few attempts whose Jobs should exist.
    """
    seen: defaultdict[str, ObservedState] = defaultdict(ObservedState)
    if only and by_name and sum(1 + len(pod_names(each.manifest)) for each in only) <= _MAX_READS_BY_NAME:
        seen.update((each.key, found) for each in only if (found := _read_by_name(connection, each)))
        only = [each for each in only if each.key not in seen]
    for namespace, selector in _list_selectors(only):
        for job in connection.list(kinds.JOBS, namespace=namespace, labels=selector):
            seen[labels.read_attempt_key(job.metadata.labels)].job = job
        for pod in connection.list(kinds.PODS, namespace=namespace, labels=selector):
            seen[labels.read_attempt_key(pod.metadata.labels)].pods.append(pod)
    return seen


def _read_by_name(connection: Connection, attempt: Attempt) -> ObservedState | None:
    """Reading by name costs the same in a namespace of any size. Only a listing is trusted to show a Job as gone."""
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
    """Lists the pods of these attempts, and those of the same jobs' other attempts."""
    for namespace, selector in _list_selectors(attempts):
        yield from connection.list(kinds.PODS, namespace=namespace, labels=selector)


def _list_selectors(attempts: Collection[Attempt] | None) -> Iterator[tuple[str, str]]:
    """Yields a namespace and a label selector for each listing. Each makes the API server scan the whole namespace.

    The empty namespace stands for all namespaces.
    """
    own = f"{labels.INSTALLATION}={installation_key()}"
    if attempts is None:
        yield "", own
        return
    scattered = len({attempt.namespace for attempt in attempts}) > _MAX_NAMESPACES
    by_namespace = defaultdict(set)
    for attempt in attempts:
        by_namespace["" if scattered else attempt.namespace].add(str(attempt.job_id))
    for namespace, ids in by_namespace.items():
        for batch in chunked(sorted(ids), JOBS_PER_LISTING):
            yield namespace, f"{own},{labels.JOB} in ({','.join(batch)})"


def workers_record(attempt: Attempt, pods: Workers) -> None:
    """Stores each worker's node, phase and exit code on the attempt, so that they outlast the pods."""
    known = {worker["index"]: worker for worker in attempt.workers}
    for index, pod in enumerate(pods):
        if pod:
            ending = termination_state(pod)
            sidecar = read_sidecar(pod)
            waits_since = ending.finished_at if ending and sidecar == Sidecar.RUNNING else None
            known[index] = {
                "index": index,
                "role": "ps" if pod.metadata.labels.get("volcano.sh/task-spec") == "ps" else "worker",
                "pod": pod.metadata.name,
                "node": pod.spec.node_name,
                "phase": effective_phase(pod),
                "exitCode": command_exit_code(ending) if ending else None,
                **({"results": sidecar} if sidecar else {}),
                **({"resultsWaitSince": waits_since.timestamp()} if waits_since else {}),
                **({"commit": commit} if (commit := checked_out_commit(pod)) else {}),
            }
        elif index in known and known[index]["phase"] not in ("Succeeded", "Failed"):
            known[index] = {**known[index], "phase": "Deleted"}
    workers = [known[index] for index in sorted(known)]
    if workers != attempt.workers:
        update_row(attempt, workers=workers)


# Warning events, which are often the only place where the cluster says why an attempt is stuck

_SCHEDULING_WARNINGS = ("FailedCreate", "PVCError", "PluginError", "Unschedulable")
_KUBELET_WARNINGS = {
    "FailedMount": RunCode.VOLUME_UNAVAILABLE,
    "FailedAttachVolume": RunCode.VOLUME_UNAVAILABLE,
    "FailedCreatePodSandBox": RunCode.CANNOT_START,
}
_MAX_WORKERS_NAMED = 5
_POD_REFUSALS = ("denied", "violates PodSecurity", "is invalid", "is forbidden")
_TRANSIENT_REFUSALS = (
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
    for name in (attempt.name, f"{attempt.name}-{attempt.uid}"):  # These are the names of the Job and its PodGroup.
        if events := [each for each in _list_events(connection, attempt, name) if each.reason in _SCHEDULING_WARNINGS]:
            return events[-1].message
    return ""


def permanent_failure(warning: str) -> Reason | None:
    """Recognises a warning that waiting will not resolve: refused pods, or a missing PersistentVolumeClaim."""
    if re.search(r'persistentvolumeclaim "[^"]+" not found', warning):
        return reason(RunCode.VOLUME_UNAVAILABLE, cause=warning)
    refused = any(text in warning for text in _POD_REFUSALS)
    transient = any(text in warning for text in _TRANSIENT_REFUSALS)
    return reason(RunCode.REJECTED, cause=warning) if refused and not transient else None


def read_kubelet_warning(connection: Connection, attempt: Attempt, workers: Workers) -> Reason | None:
    """Explains a pod that stays in ContainerCreating. A pod that is pulling its image is past these warnings."""
    for index, pod in enumerate(workers):
        if pod and not is_up(pod):
            events = _list_events(connection, attempt, pod.metadata.name)
            is_pulling = any(each.reason in ("Pulling", "Pulled") for each in events)
            if not is_pulling and (errors := [each for each in events if each.reason in _KUBELET_WARNINGS]):
                return reason(_KUBELET_WARNINGS[errors[-1].reason], worker=index, cause=errors[-1].message)
    return None


def awaited_workers(workers: Workers) -> Reason | None:
    """Names the workers of a multi-pod job that are not up. If all are up, the job waits only for their DNS names."""
    if len(workers) == 1:
        return None
    awaited = [{"worker": i, "node": pod.spec.node_name} for i, pod in enumerate(workers) if pod and not is_up(pod)]
    return reason(RunCode.WAITING_FOR_WORKERS, workers=awaited[:_MAX_WORKERS_NAMED], count=len(awaited))


def _list_events(connection: Connection, attempt: Attempt, name: str) -> list[Event]:
    with suppress(KubeError):  # A missing explanation must not delay the job.
        return list(connection.list(kinds.EVENTS, namespace=attempt.namespace, fields=f"involvedObject.name={name}"))
    return []


# Unreachable nodes

# Kubernetes notices after 50 s. With this wait and a grace period of 30 s, a retry runs within 3 minutes.
UNREACHABLE_NODE_SECONDS = 60


class UnreachableNodes:
    """A cluster's nodes that have stopped answering, read once per run.

    Such a node may be dead, or only cut off and still at work.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._nodes = cluster, Node.objects.filter(cluster=cluster)

    def find_workers(self, workers: Workers) -> dict[int, str]:
        """Maps each worker that has not ended and is on an unreachable node to that node."""
        nodes = {index: pod.spec.node_name for index, pod in enumerate(workers) if pod and not has_ended(pod)}
        return {index: node for index, node in nodes.items() if node and node in self._names}

    def update_timer(self, attempt: Attempt, workers: Workers) -> None:
        """Starts or clears `unreachable_since`. It restarts after an outage, as nodes do not all come back at once."""
        should_run = bool(self.find_workers(workers)) and not self._is_outage and not self._is_stale
        if should_run != (attempt.unreachable_since is not None):
            update_row(attempt, unreachable_since=timezone.now() if should_run else None)

    def explain(self, attempt: Attempt, workers: Workers) -> Reason | None:
        """Names one of the attempt's unreachable nodes, if it has any, and says what will happen next."""
        if not (unreachable := self.find_workers(workers)):
            return None
        then = "outage" if self._is_outage else "retry" if has_retries_left(attempt) else "wait"
        worker, node = min(unreachable.items())
        return reason(RunCode.NODE_SILENT, worker=worker, node=node, then=then, seconds=UNREACHABLE_NODE_SECONDS)

    @cached_property
    def _names(self) -> set[str]:
        # Django writes a plain True as the bare column, for which SQLite uses no index.
        return set(self._nodes.filter(unreachable=Value(True)).values_list("name", flat=True))

    @cached_property
    def _is_outage(self) -> bool:
        """If most nodes are unreachable, the problem is more likely in the network or the control plane."""
        return 2 * len(self._names) > self._nodes.count()

    @cached_property
    def _is_stale(self) -> bool:
        return load_inventory(self._cluster).stale
