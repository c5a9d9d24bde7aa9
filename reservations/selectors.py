"""Reads reservations: as one user may see them, and as the planner takes them."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime
from math import inf

from django.conf import settings
from django.utils import timezone

from accounts.models import User
from planning.cluster_state import ClusterState
from planning.columns import members
from planning.reservations import ReservationSchedule, ReservedNodes
from quotas.selectors import open_device_types
from reservations.models import Reservation
from resources.models import Cluster
from resources.snapshot import load_inventory, load_inventory_snapshot

_DAY = 24 * 3600


@dataclass(frozen=True)
class Opening:
    starts_at: datetime
    ends_at: datetime | None
    open: bool


@dataclass(frozen=True)
class VisibleReservation:
    """A reservation as one user may see it.

    `project` is None unless the user is a member. `nodes` leaves out the nodes of types that are closed to the user.
    """

    reservation: Reservation
    window: Opening | None
    project: str | None
    nodes: list[str]


def find_opening(reservation: Reservation) -> Opening | None:
    """Returns the current window, or else the next."""
    now = timezone.now().timestamp()
    if (window := reservation.schedule.window_after(now)) is None:
        return None
    start, end = window
    ends_at = datetime.fromtimestamp(end, UTC) if end < inf else None
    return Opening(datetime.fromtimestamp(start, UTC), ends_at, open=start <= now)


def show_in_full(reservation: Reservation) -> VisibleReservation:
    project = reservation.project.name if reservation.project else None
    return VisibleReservation(reservation, find_opening(reservation), project, reservation.nodes)


def visible_reservations(user: User) -> list[VisibleReservation]:
    """The soonest comes first. Only administrators see the reservations that are over."""
    rows = Reservation.objects.select_related("cluster", "project", "device_type")
    if user.is_superuser:
        visible = [show_in_full(row) for row in rows]
    else:
        visible = _restrict_to(user, [show_in_full(row) for row in rows.exclude(ends_at__lte=timezone.now())])
    return sorted(visible, key=lambda each: each.window.starts_at.timestamp() if each.window else inf)


def _restrict_to(user: User, reservations: list[VisibleReservation]) -> list[VisibleReservation]:
    if not reservations:
        return []
    projects = set(user.memberships.values_list("project_id", flat=True))
    types: defaultdict[int, set[str]] = defaultdict(set)
    for cluster, device_type in open_device_types(user):
        types[cluster.pk].add(device_type.name)
    clusters_with_names = {each.reservation.cluster for each in reservations if each.nodes}
    open_nodes = {
        cluster.pk: _load_node_names(cluster, types[cluster.pk]) for cluster in clusters_with_names if types[cluster.pk]
    }

    visible = []
    for each in reservations:
        row = each.reservation
        nodes = [name for name in each.nodes if name in open_nodes.get(row.cluster_id, ())]
        if each.window and (nodes or (row.device_type and row.device_type.name in types[row.cluster_id])):
            project = each.project if row.project_id in projects else None
            visible.append(VisibleReservation(row, each.window, project, nodes))
    return visible


def _load_node_names(cluster: Cluster, types: set[str]) -> set[str]:
    pools = load_inventory_snapshot(load_inventory(cluster)).snapshot.pools
    return {node.name for name in types & pools.keys() for node in pools[name].nodes}


def load_reservations(cluster: Cluster, now: datetime) -> list[ReservedNodes]:
    """Returns the reservations that are open or will be, oldest first, in one query."""
    rows = Reservation.objects.filter(cluster=cluster).exclude(ends_at__lte=now).select_related("device_type")
    return [reserved for row in rows if (reserved := _for_planner(row, now.timestamp()))]


def find_reserved_nodes(cluster: Cluster, state: ClusterState) -> dict[str, str]:
    """Maps each node that is reserved at `state.now` to its reservation's name."""
    schedule = ReservationSchedule(load_reservations(cluster, datetime.fromtimestamp(state.now, UTC)), state)
    return {
        state.index.nodes[position].name: reserved.name
        for reserved, nodes in schedule.resolved
        if reserved.is_open(state.now)
        for position in members(nodes)
    }


def _for_planner(reservation: Reservation, now: float) -> ReservedNodes | None:
    schedule = reservation.schedule
    if not (windows := schedule.upcoming(now)):
        return None
    # Only the first window counts, or a job that started between two weekly windows would run through all later ones.
    first = schedule.window_after(schedule.start) or windows[0]
    return ReservedNodes(
        name=reservation.name,
        windows=windows,
        project=reservation.project_id,
        nodes=frozenset(reservation.nodes),
        device_type=reservation.device_type.name if reservation.device_type else "",
        count=reservation.count or 0,
        repeats=schedule.window_after(windows[-1][1]) is not None,
        drains_from=first[0] - settings.BERTH_RESERVATION_DRAIN_DAYS * _DAY,
    )
