"""Dominant resource shares: between projects by weight, then between a project's members."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import accumulate
from math import inf
from operator import attrgetter
from typing import NamedTuple

from planning.cluster_state import ClusterState
from planning.decision import Demand, assess
from planning.quota import MILLI, Charge, Owner
from planning.request import Request
from planning.reservations import ReservedNodes
from planning.snapshot import CPU, MEMORY


class Use(NamedTuple):
    """Use in the past, as the steady use for ever that would weigh the same."""

    milli_devices: float = 0
    cpu: float = 0
    memory: float = 0

    def aged(self, seconds: float, half_life: float) -> "Use":
        return Use(*(amount * 0.5 ** (max(0, seconds) / half_life) for amount in self))

    def plus(self, other: "Use") -> "Use":
        return Use(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))

    @classmethod
    def of_run(cls, charge: Charge, seconds: float, half_life: float) -> "Use":
        """For a run that ends now."""
        weight = 1 - 0.5 ** (max(0, seconds) / half_life)
        return cls(charge.milli_devices * weight, charge.cpu * weight, charge.memory * weight)


class PastUse:
    def __init__(self, rows: Iterable[tuple[Owner, str, Use]] = ()) -> None:
        self.by_type: dict[Owner | int, dict[str, Use]] = {}  # For each member, and for each project.
        for owner, device_type, use in rows:
            for who in (owner, owner.project):
                uses = self.by_type.setdefault(who, {})
                uses[device_type] = use.plus(uses[device_type]) if device_type in uses else use


class FairShare:
    """A job's merit is the share that its project, and its owner, would hold if their jobs before it had started."""

    def __init__(
        self, queue: Sequence[Request], ledger: ClusterState, past: PastUse, weights: Mapping[int, float]
    ) -> None:
        self._ledger, self._past, self._weights = ledger, past, weights
        self._members: dict[Owner, float] = {}
        self._merits: dict[int, tuple[float, float]] = {}
        self._lines: dict[int, tuple[list[float], list[float]]] = {}
        by_project = defaultdict(list)
        for request in sorted(queue, key=attrgetter("id")):
            if not request.preemptible:
                before, size = self._member_share(request.owner), self._size(request)
                self._members[request.owner] = before + size
                by_project[request.owner.project].append((before, request.id, size))
        for project, jobs in by_project.items():
            jobs.sort()
            shares = list(accumulate((size for _, _, size in jobs), initial=self._share(project)))
            self._lines[project] = [member for member, _, _ in jobs], shares
            for (member, job, _), share in zip(jobs, shares, strict=False):
                self._merits[job] = share / weights.get(project, 1), member

    def merit(self, request: Request) -> tuple[float, float]:
        if request.preemptible:
            return 0, 0
        if request.id in self._merits:
            return self._merits[request.id]
        return self.merit_of_a_newcomer(request.owner)

    def merit_of_a_newcomer(self, owner: Owner) -> tuple[float, float]:
        project, member = owner.project, self._member_share(owner)
        in_line, shares = self._lines.get(project) or ([], [self._share(project)])
        return shares[bisect_right(in_line, member)] / self._weights.get(project, 1), member

    def _member_share(self, owner: Owner) -> float:
        return self._members[owner] if owner in self._members else self._share(owner)

    def _share(self, who: Owner | int) -> float:
        """What they hold now, and what they have held."""
        usage, past, pools = self._ledger.usage, self._past.by_type.get(who, {}), self._ledger.snapshot.pools
        if isinstance(who, Owner):
            devices = {name: usage.member_milli_devices(who, name) for name in pools}
            cpu, memory = usage.member_total(who, CPU), usage.member_total(who, MEMORY)
        else:
            devices = {name: usage.project_milli_devices(who, name) for name in pools}
            cpu, memory = usage.project_total(who, CPU), usage.project_total(who, MEMORY)
        return self._dominant(
            {name: held + (past[name].milli_devices if name in past else 0) for name, held in devices.items()},
            cpu + sum(use.cpu for use in past.values()),
            memory + sum(use.memory for use in past.values()),
        )

    def _size(self, request: Request) -> float:
        demand = assess(request, self._ledger)
        if not isinstance(demand, Demand):
            return 0
        charge = demand.charge
        devices = {request.device_type: charge.milli_devices}
        return self._ledger.index.remember(("size", demand), self._dominant, devices, charge.cpu, charge.memory)

    def _dominant(self, milli_devices: Mapping[str, float], cpu: float, memory: float) -> float:
        snapshot = self._ledger.snapshot
        parts = [(amount, snapshot.pools[name].devices * MILLI) for name, amount in milli_devices.items()]
        parts += [(cpu, snapshot.totals[CPU]), (memory, snapshot.totals[MEMORY])]
        return max((amount / whole for amount, whole in parts if whole), default=0)


def use_so_far(ledger: ClusterState, half_life: float) -> Iterator[tuple[Owner, str, Use]]:
    """Of the jobs that still run."""
    for tenant in ledger.admitted:
        if tenant.charge:
            yield tenant.owner, tenant.device_type, Use.of_run(tenant.charge, ledger.now - tenant.since, half_life)


# The order in which waiting jobs are considered.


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
    bookings: Sequence[ReservedNodes] = ()

    def overdue(self, request: Request, now: float) -> bool:
        if self.max_wait is None or request.waiting_since is None or request.preemptible:
            return False
        return now - request.waiting_since >= self.max_wait


class Line:
    """`order` is positions in `queue`."""

    def __init__(self, queue: Sequence[Request], ledger: ClusterState, rules: QueueRules) -> None:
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
