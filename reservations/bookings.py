"""Reservations as the planner takes them."""

from collections.abc import Collection
from datetime import UTC, datetime

from planning.columns import members
from planning.ledger import Ledger
from planning.reservations import Booking, Calendar
from reservations.models import Reservation
from resources.models import Cluster


def bookings_of(cluster: Cluster, now: datetime) -> list[Booking]:
    """Those that are open or will be, oldest first, in one query."""
    rows = Reservation.objects.filter(cluster=cluster).exclude(ends_at__lte=now).select_related("device_type")
    return [booking for row in rows if (booking := _booking(row, now.timestamp()))]


def reserved_nodes(cluster: Cluster, ledger: Ledger, projects: Collection[int]) -> dict[str, str]:
    """By node, the name of a reservation that is open at the ledger's moment and is for none of these projects."""
    calendar = Calendar(bookings_of(cluster, datetime.fromtimestamp(ledger.now, UTC)), ledger)
    return {
        ledger.index.nodes[position].name: booking.name
        for booking, nodes in calendar.entries
        if booking.project not in projects and booking.is_open(ledger.now)
        for position in members(nodes)
    }


def _booking(reservation: Reservation, now: float) -> Booking | None:
    schedule = reservation.schedule
    if not (windows := schedule.upcoming(now)):
        return None
    return Booking(
        name=reservation.name,
        windows=windows,
        project=reservation.project_id,
        nodes=frozenset(reservation.nodes),
        device_type=reservation.device_type.name if reservation.device_type else "",
        count=reservation.count or 0,
        goes_on=schedule.window_after(windows[-1][1]) is not None,
    )
