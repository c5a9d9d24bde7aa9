"""Nodes that an administrator reserves for a project, for maintenance or as spares."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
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
_IDLE = (-inf, -inf, 0)  # Sorts before the release order of any job.


@dataclass(frozen=True)
class ReservedNodes:
    """Either the named `nodes`, or any `count` nodes of a device type. Without a `project`, no job may use them."""

    name: str
    windows: tuple[Window, ...]  # In order.
    project: int | None = None
    nodes: frozenset[str] = frozenset()
    device_type: str = ""
    count: int = 0
    repeats: bool = False  # After the listed windows, those of their last week repeat.
    drains_from: float = -inf  # Until then, jobs without a time limit may start on the nodes.

    def window_after(self, moment: float) -> Window | None:
        """Returns the window that is open at that moment, or else the next one."""
        listed = _first_after(self.windows, moment)
        if listed or not self.repeats:
            return listed
        shift = ((moment - self.windows[-1][1]) // WEEK + 1) * WEEK
        start, end = _first_after(self.windows, moment - shift) or self.windows[-1]
        return start + shift, end + shift

    def is_open(self, moment: float) -> bool:
        window = self.window_after(moment)
        return window is not None and window[0] <= moment

    def overlaps(self, request: Request, moment: float) -> bool:
        """Whether a job that starts at that moment may still be on the nodes when they are reserved for others."""
        window = None if self.project == request.owner.project else self.window_after(moment)
        return window is not None and not request.ends_by(window[0], starting=moment)

    def excludes(self, request: Request, moment: float) -> bool:
        """No running job is stopped for a reservation, so jobs that may overlap it are kept from starting."""
        return (moment >= self.drains_from or request.time_limit is not None) and self.overlaps(request, moment)

    def as_note(self, moment: float) -> Reason:
        """Tells a job of the current or next window, of which there must be one."""
        start, end = self.window_after(moment) or self.windows[-1]
        return reason(Code.RESERVATION_AHEAD, name=self.name, startsAt=start, endsAt=end if end < inf else None)


class ReservationSchedule:
    """`resolved` pairs each current or future reservation with its nodes, choosing them where it gives a count."""

    def __init__(self, reservations: Iterable[ReservedNodes], state: ClusterState) -> None:
        self._index = state.index
        current = [each for each in reservations if each.window_after(state.now)]
        self.resolved = [(each, state.index.named(each.nodes)) for each in current if not each.count]
        if by_count := [each for each in current if each.count]:
            emptied = state.without_berth_jobs()
            for each in by_count:
                others = [(other, nodes) for other, nodes in self.resolved if overlap(each.windows, other.windows)]
                taken = union(nodes for other, nodes in others if not _closes_nodes_later(other, each, state.now))
                closing = union(nodes for _, nodes in others)
                self.resolved.append((each, _choose_nodes(each, state, emptied, taken, closing)))

    def with_named_nodes(self) -> list[ReservedNodes]:
        """Returns the reservations in a form that gives another process the same nodes."""
        return [
            replace(each, count=0, nodes=frozenset(self._index.nodes[position].name for position in members(nodes)))
            for each, nodes in self.resolved
        ]

    def excluded_nodes(self, request: Request, moment: float) -> NodeSet:
        return union(nodes for each, nodes in self.resolved if each.excludes(request, moment)) if self.resolved else 0

    def overlapped_nodes(self, request: Request, moment: float) -> NodeSet:
        return union(nodes for each, nodes in self.resolved if each.overlaps(request, moment)) if self.resolved else 0

    def first_ahead(self, request: Request, moment: float, among: NodeSet) -> ReservedNodes | None:
        """Returns the first reservation of these nodes that lets the job start, although the job may overlap it."""
        ahead = [
            each
            for each, nodes in self.resolved
            if nodes & among and each.overlaps(request, moment) and not each.excludes(request, moment)
        ]
        return min(ahead, key=lambda each: each.drains_from, default=None)

    def reserved_for(self, project: int, moment: float) -> NodeSet:
        return union(nodes for each, nodes in self.resolved if each.project == project and each.is_open(moment))

    def why_excluded(self, request: Request, moment: float, wanted: NodeSet) -> Reason:
        """If several reservations are in the job's way, the reason names the one that opens first."""
        in_the_way = [
            (each, nodes) for each, nodes in self.resolved if nodes & wanted and each.excludes(request, moment)
        ]
        first, nodes = min(in_the_way, key=lambda entry: entry[0].window_after(moment) or (inf, inf))
        count = (nodes & wanted).bit_count()
        return reason(Code.NODES_RESERVED, name=first.name, nodes=count, open=first.is_open(moment))

    def next_starts(self, moment: float) -> list[float]:
        return [window[0] for each, _ in self.resolved if (window := each.window_after(moment))]

    def next_end(self, moment: float) -> float:
        """Ignores repeats, so that a simulation that steps from one end to the next terminates."""
        windows = (_first_after(each.windows, moment) for each, _ in self.resolved)
        return min((window[1] for window in windows if window), default=inf)


def overlap(one: Sequence[Window], other: Sequence[Window]) -> bool:
    return any((window := _first_after(other, start)) and window[0] < end for start, end in one)


def _first_after(windows: Sequence[Window], moment: float) -> Window | None:
    position = bisect_right(windows, moment, key=_END)
    return windows[position] if position < len(windows) else None


def _closes_nodes_later(other: ReservedNodes, reservation: ReservedNodes, now: float) -> bool:
    """Returns whether `other` is for no project, and is not open when `reservation` next needs its nodes."""
    start, _ = reservation.window_after(now) or (now, inf)
    return other.project is None and not other.is_open(max(start, now))


def _choose_nodes(
    reservation: ReservedNodes, state: ClusterState, emptied: FreeResources, taken: NodeSet, last_resort: NodeSet
) -> NodeSet:
    """Chooses the nodes that other projects' jobs are sure to leave first. `emptied` has none of Berth's jobs.

    Of the nodes that are empty in time, it takes the promised ones last.
    A reservation without a project prefers nodes that are out of service, which releases a spare for each of them.
    """
    pool = state.snapshot.pools.get(reservation.device_type)
    if pool is None:
        return 0
    last_to_leave: dict[str, tuple[float, float, int]] = {}
    used_by_project: set[str] = set()
    for job in state.admitted:
        if job.owner.project == reservation.project:
            used_by_project.update(pod.node for pod in job.pods)
            continue
        # A project's jobs can preempt a preemptible job, but maintenance has to wait for it.
        order = (job.latest_end, job.started_at, job.id) if reservation.project is None else job.release_order
        for pod in job.pods:
            last_to_leave[pod.node] = max(order, last_to_leave.get(pod.node, _IDLE))
    promised_until: dict[str, float] = {}  # By node, for the promises that the reservation would break.
    for promise in state.promises.values():
        end, window = promise.end or inf, reservation.window_after(promise.start)
        if promise.owner.project != reservation.project and window and window[0] < end:
            promised_until |= {name: max(end, promised_until.get(name, 0)) for name in promise.placement.nodes}
    needed_from = max(state.now, (reservation.window_after(state.now) or reservation.windows[-1])[0])
    available = emptied.column(pool.resource).values

    def rank(position: int) -> tuple[object, ...]:
        node = state.index.nodes[position]
        in_service = node.unschedulable_reason(pool.tolerated) is None
        lost = node.capacity.get(pool.resource, 0) - available[position]  # To external pods and unhealthy devices.
        order = last_to_leave.get(node.name, _IDLE)
        in_time = max(order[0], needed_from), promised_until.get(node.name, 0)
        unsuited = in_service == (reservation.project is None)
        return last_resort >> position & 1, unsuited, lost, in_time, order, node.name not in used_by_project, -position

    chosen = sorted(members(state.index.in_pool(pool) & ~taken), key=rank)[: reservation.count]
    return sum(1 << position for position in chosen)
