"""This installation's Volcano Jobs and pods, as the cluster has them now."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from more_itertools import chunked

from jobs.manifests import pod_names
from jobs.models import Attempt
from jobs.tracking.containers import only_sidecars_run
from kube import kinds, labels
from kube.client import Connection
from kube.errors import Conflict, NotFound, Rejected
from kube.kinds import Kind
from kube.objects import Named, Pod, VolcanoJob
from resources.models import installation_key

JOBS_TO_A_LOOK = 200  # Their ids go into an address, which proxies limit to 8 KiB.
_MOST_NAMESPACES = 8
_SIDECAR_GRACE_SECONDS = 5
_MOST_BY_NAME = 24  # Jobs and pods. For more, one listing is cheaper.


@dataclass
class Sighting:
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


def look(
    connection: Connection, *, only: Collection[Attempt] | None = None, by_name: bool = False
) -> defaultdict[str, Sighting]:
    """By attempt key. Jobs are read before pods: a Job seen as gone cannot have made a pod that is missed.

    `by_name` is quicker for a few attempts whose Jobs should exist.
    """
    seen: defaultdict[str, Sighting] = defaultdict(Sighting)
    if only and by_name and sum(1 + len(pod_names(each.manifest)) for each in only) <= _MOST_BY_NAME:
        seen.update((each.key, found) for each in only if (found := _look_by_name(connection, each)))
        only = [each for each in only if each.key not in seen]
    for namespace, selector in _selections(only):
        for job in connection.list(kinds.JOBS, namespace=namespace, labels=selector):
            seen[labels.attempt_key_of(job.metadata.labels)].job = job
        for pod in connection.list(kinds.PODS, namespace=namespace, labels=selector):
            seen[labels.attempt_key_of(pod.metadata.labels)].pods.append(pod)
    return seen


def _look_by_name(connection: Connection, attempt: Attempt) -> Sighting | None:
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
    return Sighting(job, pods) if all(own <= each.metadata.labels.items() for each in (job, *pods)) else None


def pods_of(connection: Connection, attempts: Collection[Attempt]) -> Iterator[Pod]:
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
        for some in chunked(sorted(ids), JOBS_TO_A_LOOK):
            yield namespace, f"{own},{labels.JOB} in ({','.join(some)})"


def remove(connection: Connection, sighting: Sighting) -> bool:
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
