"""This installation's Volcano Jobs and pods, as the cluster has them now."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from jobs.models import Attempt
from kube import kinds, labels
from kube.client import Connection
from kube.errors import Conflict, NotFound
from kube.kinds import Kind
from kube.objects import Pod, VolcanoJob
from resources.models import installation_key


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
    def due_to_be_gone(self) -> datetime | None:
        """When the last grace period ends. None until what remains has been told to go."""
        deadlines = [each.metadata.deletion_timestamp for each in (*self.live_pods, self.job) if each]
        return max(filter(None, deadlines), default=None)

    @property
    def at_rest(self) -> bool:
        """Nothing holds a node, and nothing will make a new pod."""
        over = self.job is None or self.job.status.state.phase in ("Completed", "Failed", "Terminated")
        return over and not self.live_pods


def look(connection: Connection, *, only: Attempt | None = None) -> defaultdict[str, Sighting]:
    """By attempt key. Jobs are read before pods: a Job seen as gone cannot have made a pod that is missed."""
    own = f"{labels.INSTALLATION}={installation_key()}" + (f",{labels.JOB}={only.job_id}" if only else "")
    namespace = only.namespace if only else ""
    seen: defaultdict[str, Sighting] = defaultdict(Sighting)
    for job in connection.list(kinds.JOBS, namespace=namespace, labels=own):
        seen[labels.attempt_key_of(job.metadata.labels)].job = job
    for pod in connection.list(kinds.PODS, namespace=namespace, labels=own):
        seen[labels.attempt_key_of(pod.metadata.labels)].pods.append(pod)
    return seen


def remove(connection: Connection, sighting: Sighting) -> bool:
    """Delete the Volcano Job or, where someone has orphaned them, its pods. Returns whether it asked for anything."""
    targets = [sighting.job] if sighting.job else sighting.pods
    kind: Kind[Any] = kinds.JOBS if sighting.job else kinds.PODS
    pending = [target.metadata for target in targets if not target.metadata.deletion_timestamp]
    for meta in pending:
        with suppress(NotFound, Conflict):
            connection.delete(kind, meta.name, namespace=meta.namespace, uid=meta.uid)
    return bool(pending)
