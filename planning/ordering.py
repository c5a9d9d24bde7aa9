"""The order in which a scheduling cycle considers the queued jobs."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import accumulate
from math import inf
from operator import attrgetter
from typing import NamedTuple

from planning.checks import Demand, validate
from planning.cluster_state import ClusterState
from planning.quota import MILLI, Charge, Owner
from planning.request import Request
from planning.reservations import ReservedNodes
from planning.snapshot import CPU, MEMORY

UNKNOWN_RUN_SECONDS = 24 * 3600  # Used only to order a job without an estimate, and never for a start time.

_OVERDUE, _ORDINARY, _PREEMPTIBLE = range(3)

Rank = tuple[float, ...]  # The job with the lower rank goes first.
BEFORE_PREEMPTIBLE: Rank = (_PREEMPTIBLE,)  # Ahead of every preemptible job, and behind all the others.
ShareScore = tuple[float, float]  # A job's fair-share score: its project's share, then its owner's.


class Ordering(StrEnum):
    FIFO = "fifo"
    SJF = "sjf"
    HRN = "hrn"
    PRIORITY = "priority"
    FAIR_SHARE = "fair-share"


class Use(NamedTuple):
    """Past usage with exponential decay. A job that had run for ever would have a Use equal to its charge."""

    milli_devices: float = 0
    cpu: float = 0
    memory: float = 0

    def aged(self, seconds: float, half_life: float) -> "Use":
        return Use(*(amount * 0.5 ** (max(0, seconds) / half_life) for amount in self))

    def plus(self, other: "Use") -> "Use":
        return Use(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))

    @classmethod
    def of_run(cls, charge: Charge, seconds: float, half_life: float) -> "Use":
        """Returns the usage of a run that ends now."""
        weight = 1 - 0.5 ** (max(0, seconds) / half_life)
        return cls(charge.weight * weight, charge.cpu * weight, charge.memory * weight)


class PastUse:
    def __init__(self, rows: Iterable[tuple[Owner, str, Use]] = ()) -> None:
        self.by_type: dict[Owner | int, dict[str, Use]] = {}  # For each member, and for each project.
        for owner, device_type, use in rows:
            for who in (owner, owner.project):
                uses = self.by_type.setdefault(who, {})
                uses[device_type] = use.plus(uses[device_type]) if device_type in uses else use


def use_so_far(state: ClusterState, half_life: float) -> Iterator[tuple[Owner, str, Use]]:
    """Yields the usage of the jobs that are still running."""
    for job in state.admitted:
        if job.charge:
            yield job.owner, job.device_type, Use.of_run(job.charge, state.now - job.started_at, half_life)


@dataclass(frozen=True)
class QueueRules:
    ordering: Ordering = Ordering.FIFO
    max_wait: int | None = None
    weights: Mapping[int, float] = field(default_factory=dict)  # By project. The default is 1.
    past_use: PastUse = field(default_factory=PastUse)
    reservations: Sequence[ReservedNodes] = ()

    def overdue(self, request: Request, now: float) -> bool:
        if self.max_wait is None or request.waiting_since is None or request.preemptible:
            return False
        return now - request.waiting_since >= self.max_wait

    def rank(self, request: Request, now: float, share: ShareScore | None) -> Rank:
        """Overdue jobs come first and preemptible ones last. Ties go to the job that has waited longer."""
        # The id is only a tie-break, because a job with dependencies starts waiting when they are met.
        since = inf if request.waiting_since is None else request.waiting_since
        if self.overdue(request, now):
            return _OVERDUE, since, request.id
        score: Rank = ()
        if self.ordering == Ordering.FAIR_SHARE:
            score = share if share and not request.preemptible else (0, 0)
        elif self.ordering == Ordering.PRIORITY:
            score = (-request.priority,)
        elif self.ordering == Ordering.SJF:
            score = (_run_seconds(request),)
        elif self.ordering == Ordering.HRN:
            score = (-max(0, now - since) / _run_seconds(request),)
        return _PREEMPTIBLE if request.preemptible else _ORDINARY, *score, since, request.id

    def last_rank(self, request: Request) -> Rank:
        """Returns the rank that is assumed for a job that is not eligible yet."""
        return _PREEMPTIBLE if request.preemptible else _ORDINARY, inf, request.id

    def rank_of_promise(self, rank: Rank) -> Rank:
        """Returns from where in the queue a job's promise must be respected. The empty rank is the very front."""
        return rank[:-2] if self.ordering == Ordering.PRIORITY and rank[0] != _OVERDUE else ()


def _run_seconds(request: Request) -> float:
    seconds = request.estimate.seconds
    return UNKNOWN_RUN_SECONDS if seconds == inf else seconds


class FairShare:
    """Dominant resource fairness, between projects by weight and then between a project's members.

    A job's score is the share that its project and its owner would have if their earlier queued jobs had started.
    """

    def __init__(self, queue: Sequence[Request], state: ClusterState, rules: QueueRules) -> None:
        self._state, self._past, self._weights = state, rules.past_use, rules.weights
        self._members: dict[Owner, float] = {}  # Each member's share with all their queued jobs.
        self.scores: dict[int, ShareScore] = {}  # By job.
        self._projects: dict[int, tuple[list[float], list[float]]] = {}  # Before each job: the owner's and its share.
        by_project = defaultdict(list)
        for request in sorted(queue, key=attrgetter("id")):
            if not request.preemptible:
                before, size = self._member_share(request.owner), self._size(request)
                self._members[request.owner] = before + size
                by_project[request.owner.project].append((before, request.id, size))
        for project, jobs in by_project.items():
            jobs.sort()
            shares = list(accumulate((size for _, _, size in jobs), initial=self._share(project)))
            self._projects[project] = [member for member, _, _ in jobs], shares
            for (member, job, _), share in zip(jobs, shares, strict=False):
                self.scores[job] = share / self._weights.get(project, 1), member

    def score_next_job(self, owner: Owner) -> ShareScore:
        project, member = owner.project, self._member_share(owner)
        members, shares = self._projects.get(project) or ([], [self._share(project)])
        return shares[bisect_right(members, member)] / self._weights.get(project, 1), member

    def _member_share(self, owner: Owner) -> float:
        return self._members[owner] if owner in self._members else self._share(owner)

    def _share(self, who: Owner | int) -> float:
        """Returns a member's or a project's share, from current and past usage."""
        usage, past, pools = self._state.usage, self._past.by_type.get(who, {}), self._state.snapshot.pools
        if isinstance(who, Owner):
            devices = {name: usage.member_milli_devices(who, name) for name in pools}
            cpu, memory = usage.member_total(who, CPU), usage.member_total(who, MEMORY)
        else:
            devices = {name: usage.project_milli_devices(who, name) for name in pools}
            cpu, memory = usage.project_total(who, CPU), usage.project_total(who, MEMORY)
        return self._dominant(
            {name: used + (past[name].milli_devices if name in past else 0) for name, used in devices.items()},
            cpu + sum(use.cpu for use in past.values()),
            memory + sum(use.memory for use in past.values()),
        )

    def _size(self, request: Request) -> float:
        demand = validate(request, self._state)
        if not isinstance(demand, Demand):
            return 0
        charge = demand.charge
        devices = {request.device_type: charge.weight}
        return self._state.index.cached(("size", demand), self._dominant, devices, charge.cpu, charge.memory)

    def _dominant(self, milli_devices: Mapping[str, float], cpu: float, memory: float) -> float:
        snapshot = self._state.snapshot
        parts = [(amount, snapshot.pools[name].devices * MILLI) for name, amount in milli_devices.items()]
        parts += [(cpu, snapshot.totals[CPU]), (memory, snapshot.totals[MEMORY])]
        return max((amount / whole for amount, whole in parts if whole), default=0)
