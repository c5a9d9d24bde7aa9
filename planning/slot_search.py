"""Finds a waiting job's first start on a timeline, outside the nodes that are reserved for others."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, inf
from typing import NamedTuple

from planning.backfill import BackfillReservation
from planning.checks import Demand
from planning.columns import NodeSet, union
from planning.free_resources import PodAssignment
from planning.request import Request
from planning.reservations import ReservationSchedule
from planning.timeline import Timeline

_MAX_RESERVATION_WINDOWS = 100  # A search for a start gives up after so many of the administrators' windows.


class Slot(NamedTuple):
    start: int
    pods: tuple[PodAssignment, ...]


@dataclass(frozen=True)
class SlotSearch:
    """Finds when a job can run for `seconds`. The timeline has no reservations, so the search applies them."""

    request: Request
    demand: Demand
    seconds: float
    timeline: Timeline
    schedule: ReservationSchedule
    margin: int = 0  # The administrators' reservations must also permit a start that is so many seconds late.
    avoided: NodeSet = 0

    def behind(self, reservations: Sequence[BackfillReservation], after: int, own: NodeSet = 0) -> Slot | None:
        """The job takes only what these backfill reservations leave, except on its `own` nodes."""
        if not own and not all(each.leaves_quota(self.request, self.demand) for each in reservations):
            return None
        return self.first(after, union(each.excluded_nodes(self.demand.shape) for each in reservations) & ~own)

    def first(self, after: int, excluded: NodeSet = 0) -> Slot | None:
        request, schedule, shape = self.request, self.schedule, self.demand.shape
        excluded |= self.avoided
        if not schedule.resolved:
            found = self.timeline.find_start(request, self.demand, after, self.seconds, excluded)
            return Slot(*found) if found else None
        for _ in range(_MAX_RESERVATION_WINDOWS):
            reserved = self._reserved_at(after)
            found = self.timeline.find_start(request, self.demand, after, self.seconds, excluded | reserved)
            reopens = schedule.next_end(after) if reserved & shape.schedulable else inf
            if found is None or reopens <= found[0]:
                if reopens == inf:
                    return None
                after = ceil(reopens)
            elif self._reserved_at(found[0]) & shape.index.named(pod.node for pod in found[1]):
                after = found[0]
            else:
                return Slot(*found)
        return None

    def _reserved_at(self, moment: int) -> NodeSet:
        return union(self.schedule.excluded_nodes(self.request, each) for each in {moment, moment + self.margin})
