"""Reservations as one user may see them."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime
from math import inf

from django.utils import timezone

from accounts.models import Project, User
from reservations.models import Reservation
from resources.models import Cluster
from resources.picture import inventory_of, picture_of


@dataclass(frozen=True)
class Opening:
    starts_at: datetime
    ends_at: datetime | None
    open: bool


@dataclass(frozen=True)
class Sighting:
    """`project` is None for an outsider, and `nodes` leaves out those of device types that are closed to the user."""

    reservation: Reservation
    window: Opening | None
    project: str | None
    nodes: list[str]


def opening_of(reservation: Reservation) -> Opening | None:
    """The present window, or else the next."""
    now = timezone.now().timestamp()
    if (window := reservation.schedule.window_after(now)) is None:
        return None
    start, end = window
    ends_at = datetime.fromtimestamp(end, UTC) if end < inf else None
    return Opening(datetime.fromtimestamp(start, UTC), ends_at, open=start <= now)


def in_full(reservation: Reservation) -> Sighting:
    project = reservation.project.name if reservation.project else None
    return Sighting(reservation, opening_of(reservation), project, reservation.nodes)


def reservations_seen_by(user: User) -> list[Sighting]:
    """The soonest first. Only administrators see those that are over."""
    rows = Reservation.objects.select_related("cluster", "project", "device_type")
    if user.is_superuser:
        seen = [in_full(row) for row in rows]
    else:
        seen = _cut_down_for(user, [in_full(row) for row in rows.exclude(ends_at__lte=timezone.now())])
    return sorted(seen, key=lambda each: each.window.starts_at.timestamp() if each.window else inf)


def _cut_down_for(user: User, sightings: list[Sighting]) -> list[Sighting]:
    if not sightings:
        return []
    projects: set[int] = set()
    types: defaultdict[int, set[str]] = defaultdict(set)
    ours = Project.objects.filter(memberships__user=user)
    for project, cluster, name in ours.values_list("pk", "cluster_links__cluster", "quotas__device_type__name"):
        projects.add(project)
        types[cluster].add(name)
    naming = {each.reservation.cluster for each in sightings if each.nodes}
    open_nodes = {cluster.pk: _nodes_of(cluster, types[cluster.pk]) for cluster in naming if types[cluster.pk]}

    seen = []
    for each in sightings:
        row = each.reservation
        nodes = [name for name in each.nodes if name in open_nodes.get(row.cluster_id, ())]
        if each.window and (nodes or (row.device_type and row.device_type.name in types[row.cluster_id])):
            seen.append(Sighting(row, each.window, each.project if row.project_id in projects else None, nodes))
    return seen


def _nodes_of(cluster: Cluster, types: set[str]) -> set[str]:
    pools = picture_of(inventory_of(cluster)).snapshot.pools
    return {node.name for name in types & pools.keys() for node in pools[name].nodes}
