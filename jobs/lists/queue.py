"""The queue as one user may see it. Of another project's job, only its size and place are told."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

from accounts.models import User
from jobs.codes import State
from jobs.models import Job, JobQuerySet
from jobs.scheduler.positions import QueuePosition, load_positions
from quotas.selectors import open_device_types
from resources.models import Cluster
from resources.snapshot import load_inventory

_LONG_LINE = 200


@dataclass(frozen=True)
class QueueItem:
    cluster: Cluster
    place: QueuePosition
    nodes: int
    devices_per_node: int
    share: dict[str, Any] | None
    device_kind: str
    preemptible: bool
    since: datetime
    job: Job | None

    @property
    def reasons(self) -> list[dict[str, Any]]:
        return self.job.reasons if self.job else []


def _in_line() -> JobQuerySet:
    return Job.objects.filter(state=State.QUEUED, held=False).order_by()


def _places_in_line(cluster: Cluster, device_types: set[str]) -> list[tuple[int, QueuePosition]]:
    """The last pass may be old: none follows once the queue is empty. A long line is taken as that pass left it."""
    places = [(job, place) for job, place in load_positions(cluster.pk).items() if place.device_type in device_types]
    queued = set(_in_line().filter(cluster=cluster).values_list("pk", flat=True)[:_LONG_LINE]) if places else set()
    return places if len(queued) == _LONG_LINE else [(job, place) for job, place in places if job in queued]


class QueueListing:
    """A sequence for Django's paginator, so that only the jobs of one page are read."""

    def __init__(self, viewer: User, *, device_type: str = "") -> None:
        self._viewer = viewer
        open_types = {(cluster, each.name) for cluster, each in open_device_types(viewer)}
        self.clusters = sorted({cluster for cluster, _ in open_types}, key=lambda cluster: cluster.name)
        visible = [
            (cluster, job, place)
            for cluster in self.clusters
            for job, place in _places_in_line(cluster, {name for where, name in open_types if where == cluster})
        ]
        self.device_types = sorted({place.device_type for _, _, place in visible} | {device_type} - {""})
        self._places = [each for each in visible if device_type in ("", each[2].device_type)]

    @cached_property
    def silent_clusters(self) -> list[Cluster]:
        """Their jobs wait, but have no places."""
        return [cluster for cluster in self.clusters if load_inventory(cluster).stale]

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, part: slice) -> list[QueueItem]:
        places = self._places[part]
        queued = _in_line().select_related("user", "project", "device_type")
        jobs = queued.slim().in_bulk([job for _, job, _ in places])
        ours = set(self._viewer.memberships.values_list("project_id", flat=True))
        return [
            QueueItem(
                cluster=cluster,
                place=place,
                nodes=job.nodes,
                devices_per_node=job.devices_per_node,
                share=job.share,
                device_kind=job.device_type.kind,
                preemptible=job.preemptible,
                since=job.waiting_since,
                job=job if self._viewer.is_superuser or job.project_id in ours else None,
            )
            for cluster, pk, place in places
            if (job := jobs.get(pk))  # It may have started just now.
        ]
