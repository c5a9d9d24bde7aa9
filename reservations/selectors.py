"""Reservations as one user may see them."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from math import inf

from django.utils import timezone

from accounts.models import Project, User
from planning.cluster_state import ClusterState
from planning.columns import members
from planning.reservations import ReservationSchedule, ReservedNodes
from reservations.models import Reservation
from resources.models import Cluster
from resources.snapshot import load_inventory, load_inventory_snapshot


@dataclass(frozen=True)
class Opening:
    starts_at: datetime
    ends_at: datetime | None
    open: bool


@dataclass(frozen=True)
class VisibleReservation:
    """`project` is None for an outsider, and `nodes` leaves out those of device types that are closed to the user."""

    reservation: Reservation
    window: Opening | None
    project: str | None
    nodes: list[str]


def find_opening(reservation: Reservation) -> Opening | None:
    """The present window, or else the next."""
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
    """The soonest first. Only administrators see those that are over."""
    rows = Reservation.objects.select_related("cluster", "project", "device_type")
    if user.is_superuser:
        seen = [show_in_full(row) for row in rows]
    else:
        seen = _restrict_to(user, [show_in_full(row) for row in rows.exclude(ends_at__lte=timezone.now())])
    return sorted(seen, key=lambda each: each.window.starts_at.timestamp() if each.window else inf)


def _restrict_to(user: User, sightings: list[VisibleReservation]) -> list[VisibleReservation]:
    if not sightings:
        return []
    projects: set[int] = set()
    types: defaultdict[int, set[str]] = defaultdict(set)
    ours = Project.objects.filter(memberships__user=user)
    for project, cluster, name in ours.values_list("pk", "cluster_links__cluster", "quotas__device_type__name"):
        projects.add(project)
        types[cluster].add(name)
    naming = {each.reservation.cluster for each in sightings if each.nodes}
    open_nodes = {cluster.pk: _load_node_names(cluster, types[cluster.pk]) for cluster in naming if types[cluster.pk]}

    seen = []
    for each in sightings:
        row = each.reservation
        nodes = [name for name in each.nodes if name in open_nodes.get(row.cluster_id, ())]
        if each.window and (nodes or (row.device_type and row.device_type.name in types[row.cluster_id])):
            seen.append(
                VisibleReservation(row, each.window, each.project if row.project_id in projects else None, nodes)
            )
    return seen


def _load_node_names(cluster: Cluster, types: set[str]) -> set[str]:
    pools = load_inventory_snapshot(load_inventory(cluster)).snapshot.pools
    return {node.name for name in types & pools.keys() for node in pools[name].nodes}


def load_reservations(cluster: Cluster, now: datetime) -> list[ReservedNodes]:
    """Those that are open or will be, oldest first, in one query."""
    rows = Reservation.objects.filter(cluster=cluster).exclude(ends_at__lte=now).select_related("device_type")
    return [booking for row in rows if (booking := _for_planner(row, now.timestamp()))]


def find_reserved_nodes(cluster: Cluster, ledger: ClusterState, projects: Collection[int]) -> dict[str, str]:
    """By node, the name of a reservation that is open at the ledger's moment and is for none of these projects."""
    calendar = ReservationSchedule(load_reservations(cluster, datetime.fromtimestamp(ledger.now, UTC)), ledger)
    return {
        ledger.index.nodes[position].name: booking.name
        for booking, nodes in calendar.resolved
        if booking.project not in projects and booking.is_open(ledger.now)
        for position in members(nodes)
    }


def _for_planner(reservation: Reservation, now: float) -> ReservedNodes | None:
    schedule = reservation.schedule
    if not (windows := schedule.upcoming(now)):
        return None
    return ReservedNodes(
        name=reservation.name,
        windows=windows,
        project=reservation.project_id,
        nodes=frozenset(reservation.nodes),
        device_type=reservation.device_type.name if reservation.device_type else "",
        count=reservation.count or 0,
        repeats=schedule.window_after(windows[-1][1]) is not None,
    )
