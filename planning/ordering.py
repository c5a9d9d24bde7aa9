"""The order in which waiting jobs are considered."""

from bisect import bisect_right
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

Rank = tuple[float, ...]  # The lower goes first.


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
    """`order` is positions in `queue`."""

    def __init__(self, queue: Sequence[Request], ledger: Ledger, rules: QueueRules) -> None:
        self._rules, self._now = rules, ledger.now
        fair = rules.ordering == Ordering.FAIR_SHARE
        self.shares = FairShare(queue, ledger, rules.past_use, rules.weights) if fair else None
        ranks = [self._rank(request) for request in queue]
        self.order = sorted(range(len(queue)), key=ranks.__getitem__)
        self.ranks = [ranks[each] for each in self.order]

    def place_of(self, newcomer: Request) -> int:
        """How many would stand before it."""
        return bisect_right(self.ranks, self._rank(newcomer))

    def _rank(self, request: Request) -> Rank:
        return rank_of(request, self._rules, self._now, self.shares.merit(request) if self.shares else ())


def rank_of(request: Request, rules: QueueRules, now: float, share: tuple[float, ...]) -> Rank:
    """Overdue jobs come first and preemptible ones last. Among equals, the one that joined earlier goes first.

    `share` is its merit under fair share, and empty under any other ordering.
    """
    # Not by id alone: a job joins when its dependencies are met, behind those that were told a time meanwhile.
    joined = inf if request.waiting_since is None else request.waiting_since
    if rules.overdue(request, now):
        return _OVERDUE, joined, request.id
    merit = share or _merit(request, rules.ordering, now)
    return _BORROWING if request.preemptible else _ORDINARY, *merit, joined, request.id


def _merit(request: Request, ordering: Ordering, now: float) -> tuple[float, ...]:
    if ordering == Ordering.SJF:
        return (_run_seconds(request),)
    if ordering == Ordering.HRN:
        waited = 0 if request.waiting_since is None else max(0, now - request.waiting_since)
        return (-waited / _run_seconds(request),)
    return (-request.priority,) if ordering == Ordering.PRIORITY else ()


def _run_seconds(request: Request) -> float:
    seconds = request.estimate.seconds
    return UNKNOWN_RUN_SECONDS if seconds == inf else seconds
