"""The order in which waiting jobs are considered."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from math import inf

from planning.fair_share import FairShare, PastUse
from planning.ledger import Ledger
from planning.request import Request
from planning.reservations import Booking

# Only for ordering. No start time is ever worked out from it.
UNKNOWN_RUN_SECONDS = 24 * 3600

_OVERDUE, _ORDINARY, _BORROWING = range(3)


class Ordering(StrEnum):
    FIFO = "fifo"
    SJF = "sjf"
    HRN = "hrn"
    PRIORITY = "priority"
    FAIR_SHARE = "fair-share"


@dataclass(frozen=True)
class QueueRules:
    """`weights` is by project; one that is missing weighs 1."""

    ordering: Ordering = Ordering.FIFO
    max_wait: int | None = None
    weights: Mapping[int, float] = field(default_factory=dict)
    past_use: PastUse = field(default_factory=PastUse)
    bookings: Sequence[Booking] = ()

    def overdue(self, request: Request, now: float) -> bool:
        if self.max_wait is None or request.waiting_since is None or request.preemptible:
            return False
        return now - request.waiting_since >= self.max_wait


class Line:
    """Overdue jobs come first and preemptible ones last. Among equals, the one that joined earlier goes first."""

    def __init__(self, queue: Sequence[Request], ledger: Ledger, rules: QueueRules) -> None:
        self._rules, self._now = rules, ledger.now
        self._shares = None
        if rules.ordering == Ordering.FAIR_SHARE:
            self._shares = FairShare(queue, ledger, rules.past_use, rules.weights)
        ranks = [self._rank(request) for request in queue]
        self.order = sorted(range(len(queue)), key=ranks.__getitem__)  # Positions in `queue`.
        self._ranks = [ranks[each] for each in self.order]

    def place_of(self, newcomer: Request) -> int:
        """How many would stand before it."""
        rank = self._rank(newcomer)
        return bisect_left(self._ranks, True, key=lambda other: other > rank)

    def _rank(self, request: Request) -> tuple[float, ...]:
        # Not by id alone: a job joins when its dependencies are met, behind those that were told a time meanwhile.
        joined = inf if request.waiting_since is None else request.waiting_since
        if self._rules.overdue(request, self._now):
            return _OVERDUE, joined, request.id
        return _BORROWING if request.preemptible else _ORDINARY, *self._merit(request), joined, request.id

    def _merit(self, request: Request) -> tuple[float, ...]:
        match self._rules.ordering:
            case Ordering.SJF:
                return (_run_seconds(request),)
            case Ordering.HRN:
                waited = 0 if request.waiting_since is None else max(0, self._now - request.waiting_since)
                return (-waited / _run_seconds(request),)
            case Ordering.PRIORITY:
                return (-request.priority,)
        return self._shares.merit(request) if self._shares else ()


def _run_seconds(request: Request) -> float:
    seconds = request.estimate.seconds
    return UNKNOWN_RUN_SECONDS if seconds == inf else seconds
