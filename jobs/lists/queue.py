"""Lists the queue as one user may see it. Another project's job shows only its size and position."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

from accounts.models import User
from jobs.lists.awaited import AwaitedJobs, load_awaited
from jobs.models import Job
from jobs.scheduler.positions import QueuePosition, load_positions
from jobs.scheduler.promised import PromisedStart, PromisedStarts
from quotas.selectors import open_device_types, visible_clusters
from resources.models import Cluster
from resources.snapshot import load_inventory

_LONG_QUEUE = 200


@dataclass(frozen=True)
class QueueItem:
    cluster: Cluster
    queue_position: QueuePosition
    promise: PromisedStart
    nodes: int
    devices_per_node: int
    share: dict[str, Any] | None
    device_kind: str
    preemptible: bool
    since: datetime
    job: Job | None
    awaited: AwaitedJobs | None

    @property
    def reasons(self) -> list[dict[str, Any]]:
        return self.job.reasons if self.job else []


def _load_ruled_out(cluster: Cluster, viewer: User) -> dict[int, QueuePosition]:
    """Returns the jobs of the viewer's projects that would be refused today, even if their device type is closed."""
    ruled_out = {pk: each for pk, each in load_positions(cluster.pk).items() if each.ruled_out}
    if not ruled_out:
        return {}
    ours = set(
        Job.objects.visible_to(viewer).eligible().order_by().filter(cluster=cluster).values_list("pk", flat=True)
    )
    return {pk: each for pk, each in ruled_out.items() if pk in ours}


def _load_open_positions(cluster: Cluster, device_types: set[str]) -> dict[int, QueuePosition]:
    """Returns the last cycle's positions by job id, without the jobs that have left the queue since.

    A long queue is not checked, because that would be too slow.
    """
    stored = load_positions(cluster.pk)
    positions = {pk: each for pk, each in stored.items() if each.position and each.device_type in device_types}
    if not positions:
        return {}
    queued = set(Job.objects.eligible().order_by().filter(cluster=cluster).values_list("pk", flat=True)[:_LONG_QUEUE])
    return positions if len(queued) == _LONG_QUEUE else {pk: each for pk, each in positions.items() if pk in queued}


class QueueListing:
    """A sequence for Django's paginator, so that only the jobs of one page are read."""

    def __init__(self, viewer: User, *, device_type: str = "") -> None:
        self._viewer = viewer
        open_types = {(cluster, each.name) for cluster, each in open_device_types(viewer)}
        ruled_out = [(each, *job) for each in visible_clusters(viewer) for job in _load_ruled_out(each, viewer).items()]
        clusters = {cluster for cluster, _ in open_types} | {cluster for cluster, _, _ in ruled_out}
        self.clusters = sorted(clusters, key=lambda cluster: cluster.name)
        visible: list[tuple[Cluster, int, QueuePosition]] = []
        for cluster in self.clusters:
            names = {name for where, name in open_types if where == cluster}
            visible += [(cluster, pk, position) for pk, position in _load_open_positions(cluster, names).items()]
        visible += ruled_out
        self.device_types = sorted({position.device_type for _, _, position in visible} | {device_type} - {""})
        self._positions = [each for each in visible if device_type in ("", each[2].device_type)]

    @cached_property
    def stale_clusters(self) -> list[Cluster]:
        """Jobs in these clusters wait, but have no queue positions."""
        return [cluster for cluster in self.clusters if load_inventory(cluster).stale]

    def __len__(self) -> int:
        return len(self._positions)

    def __getitem__(self, part: slice) -> list[QueueItem]:
        positions = self._positions[part]
        queued = Job.objects.eligible().order_by().select_related("user", "project", "device_type")
        jobs = queued.slim().in_bulk([pk for _, pk, _ in positions])
        ours = set(self._viewer.memberships.values_list("project_id", flat=True))
        promises = PromisedStarts(jobs.values())
        visible = {pk: job for pk, job in jobs.items() if self._viewer.is_superuser or job.project_id in ours}
        awaited = load_awaited(self._viewer, {pk: each.waits_for for _, pk, each in positions if pk in visible})
        return [
            QueueItem(
                cluster=cluster,
                queue_position=queue_position,
                promise=promises.get(job, queue_position),
                nodes=job.nodes,
                devices_per_node=job.devices_per_node,
                share=job.share,
                device_kind=job.device_type.kind,
                preemptible=job.preemptible,
                since=job.waiting_since,
                job=visible.get(pk),
                awaited=awaited.get(pk),
            )
            for cluster, pk, queue_position in positions
            if (job := jobs.get(pk))  # The job may have been admitted just now.
        ]
