"""Nodes that an administrator keeps for a project, for maintenance or as spares."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import inf
from operator import itemgetter

from planning.cluster_state import ClusterState
from planning.columns import NodeSet, members, union
from planning.free_resources import FreeResources
from planning.reasons import Code, Reason, reason
from planning.request import Request

WEEK = 7 * 24 * 3600

Window = tuple[float, float]  # A start and an end, which may be infinite.

_END = itemgetter(1)
_CLEAR = (-inf, -inf, 0)


@dataclass(frozen=True)
class ReservedNodes:
    """Either the named `nodes`, or any `count` of a device type. Without a `project`, no job may use them."""

    name: str
    windows: tuple[Window, ...]  # In order.
    project: int | None = None
    nodes: frozenset[str] = frozenset()
    device_type: str = ""
    count: int = 0
    repeats: bool = False  # More windows follow, taken to be like the last week's.

    def window_after(self, moment: float) -> Window | None:
        """The one that is open then, or else the next."""
        listed = _first_after(self.windows, moment)
        if listed or not self.repeats:
            return listed
        shift = ((moment - self.windows[-1][1]) // WEEK + 1) * WEEK
        start, end = _first_after(self.windows, moment - shift) or self.windows[-1]
        return start + shift, end + shift

    def is_open(self, moment: float) -> bool:
        window = self.window_after(moment)
        return window is not None and window[0] <= moment

    def bars(self, request: Request, moment: float) -> bool:
        """Running jobs are not stopped for it, so only a time limit lets a job in beforehand."""
        window = None if self.project == request.owner.project else self.window_after(moment)
        return window is not None and not request.ends_by(window[0], starting=moment)


class ReservationSchedule:
    """The bookings, each with its nodes chosen."""

    def __init__(self, bookings: Iterable[ReservedNodes], ledger: ClusterState) -> None:
        current = [booking for booking in bookings if booking.window_after(ledger.now)]
        self.resolved = [(booking, ledger.index.named(booking.nodes)) for booking in current if not booking.count]
        if counted := [booking for booking in current if booking.count]:
            drained = ledger.drained()
            for booking in counted:
                rivals = [nodes for other, nodes in self.resolved if overlap(booking.windows, other.windows)]
                self.resolved.append((booking, _choose(booking, ledger, drained, union(rivals))))

    def barred(self, request: Request, moment: float) -> NodeSet:
        return union(nodes for booking, nodes in self.resolved if booking.bars(request, moment)) if self.resolved else 0

    def kept_for(self, project: int, moment: float) -> NodeSet:
        return union(
            nodes for booking, nodes in self.resolved if booking.project == project and booking.is_open(moment)
        )

    def why(self, request: Request, moment: float, wanted: NodeSet) -> Reason:
        """Of several in the job's way, names the one that opens first."""
        barring = [
            (booking, nodes) for booking, nodes in self.resolved if nodes & wanted and booking.bars(request, moment)
        ]
        booking, nodes = min(barring, key=lambda entry: entry[0].window_after(moment) or (inf, inf))
        count = (nodes & wanted).bit_count()
        return reason(Code.NODES_RESERVED, name=booking.name, nodes=count, open=booking.is_open(moment))

    def next_starts(self, moment: float) -> list[float]:
        return [window[0] for booking, _ in self.resolved if (window := booking.window_after(moment))]

    def next_end(self, moment: float) -> float:
        """Among the listed windows only, so that whoever steps from one to the next comes to an end."""
        windows = (_first_after(booking.windows, moment) for booking, _ in self.resolved)
        return min((window[1] for window in windows if window), default=inf)


def overlap(one: Sequence[Window], other: Sequence[Window]) -> bool:
    return any((its := _first_after(other, start)) and its[0] < end for start, end in one)


def _first_after(windows: Sequence[Window], moment: float) -> Window | None:
    place = bisect_right(windows, moment, key=_END)
    return windows[place] if place < len(windows) else None


def _choose(booking: ReservedNodes, ledger: ClusterState, drained: FreeResources, taken: NodeSet) -> NodeSet:
    """Those that are surest to be clear of other people's work first. `drained` has none of Berth's jobs in it.

    Without a project, a node that is out of service counts as one of them: that is how a spare steps in.
    """
    pool = ledger.snapshot.pools.get(booking.device_type)
    if pool is None:
        return 0
    clear_at: dict[str, tuple[float, float, int]] = {}
    ours: set[str] = set()
    for tenant in ledger.admitted:
        if tenant.owner.project == booking.project:
            ours.update(hold.node for hold in tenant.pods)
            continue
        # A project's jobs can preempt a borrower. Maintenance has to wait for it.
        turn = (tenant.latest_end, tenant.since, tenant.id) if booking.project is None else tenant.turn
        for hold in tenant.pods:
            clear_at[hold.node] = max(turn, clear_at.get(hold.node, _CLEAR))
    within_reach = drained.free(pool.resource).values

    def rank(position: int) -> tuple[object, ...]:
        node = ledger.index.nodes[position]
        in_service = node.unschedulable_reason(pool.tolerated) is None
        out_of_reach = node.capacity.get(pool.resource, 0) - within_reach[position]
        turn = clear_at.get(node.name, _CLEAR)
        return in_service == (booking.project is None), out_of_reach, turn, node.name not in ours, -position

    chosen = sorted(members(ledger.index.in_pool(pool) & ~taken), key=rank)[: booking.count]
    return sum(1 << position for position in chosen)
