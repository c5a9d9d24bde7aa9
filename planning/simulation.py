"""When waiting jobs should start: the planner itself, run ahead on a virtual clock with no further arrivals."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from heapq import heapify, heappop, heappush
from itertools import count
from math import inf
from operator import itemgetter

from planning.cluster_state import MAX_UNBOUND_JOBS, AdmittedJob, ClusterState
from planning.decision import Decision, Demand, assess
from planning.free_resources import FreeResources
from planning.outlook import CyclePlan
from planning.reasons import Basis, Code, Verdict
from planning.request import Request
from planning.reservations import ReservationSchedule
from planning.runtimes import EstimateSource

MAX_SIMULATED_JOBS = 500
# Counted in decisions, not seconds, so that the same cluster always gets the same answers.
_EFFORT = 12_000
_MOST_STEPS_FOR_ALL_TENANTS = 200
_FURTHEST = 100 * 365 * 24 * 3600  # Absurd estimates add up to moments that no calendar holds.

_BASES = {
    EstimateSource.TIME_LIMIT: Basis.TIME_LIMITS,
    EstimateSource.SIMILAR_JOBS: Basis.PAST_RUNS,
    EstimateSource.PROJECT_HISTORY: Basis.PAST_RUNS,
    EstimateSource.PROJECT_DEFAULT: Basis.PROJECT_DEFAULTS,
}


@dataclass(frozen=True, slots=True)
class Start:
    """`position` counts the jobs that wait for the same device type, from 1."""

    at: float | None
    basis: Basis
    position: int | None = None


def estimate_starts(outlook: CyclePlan) -> dict[int, Start]:
    """By job, in the order of the line."""
    foreseen = Future(outlook, outlook.in_order).run()
    ahead: Counter[str | int | None] = Counter()
    starts = {}
    for request, decision in outlook.in_order:
        position = 1 + ahead[request.device_type] + ahead[request.array] if waits(decision) else None
        ahead[request.array if _at_its_cap(decision) else request.device_type] += waits(decision)
        starts[request.id] = told_start(decision, foreseen.get(request.id), outlook.before.now, position)
    return starts


def start_of(newcomer: Request, decision: Decision, outlook: CyclePlan) -> Start:
    if newcomer.delay:
        return Start(None, Basis.NOT_IN_LINE)
    if not waits(decision):
        return told_start(decision, None, outlook.before.now, None)
    place = outlook.line.place_of(newcomer)
    ahead = outlook.in_order[:place]
    rivals = (made for request, made in ahead if request.device_type == newcomer.device_type)
    position = 1 + sum(map(stands_in_line, rivals))
    line = [*ahead, (newcomer, decision), *outlook.in_order[place:]]
    foreseen = Future(outlook, line).run(until=newcomer.id)
    return told_start(decision, foreseen.get(newcomer.id), outlook.before.now, position)


def waits(decision: Decision) -> bool:
    return decision.verdict == Verdict.WILL_QUEUE


def stands_in_line(decision: Decision) -> bool:
    """Then it counts towards the position of those behind it."""
    return waits(decision) and not _at_its_cap(decision)


def _at_its_cap(decision: Decision) -> bool:
    """Then it stands before no job but those of its own array."""
    return bool(decision.reasons) and decision.reasons[0].code == Code.ARRAY_CAP


def told_start(decision: Decision, start: Start | None, now: float, position: int | None) -> Start:
    if decision.placement:
        return Start(now, Basis.ROOM_NOW)
    if not waits(decision):
        return Start(None, Basis.NOT_IN_LINE)
    if start is None or (start.at or now) > now + _FURTHEST:
        return Start(None, Basis.TOO_FAR_BACK, position)
    return Start(start.at, start.basis, position)


def _foreseeable(waiting: list[Request]) -> tuple[list[Request], dict[int, deque[Request]]]:
    """The jobs to plan for, and by array those behind its cap, each of which follows when one of the array starts.

    Device types take turns, so that neither a long line for one type nor a large array hides everyone else.
    """
    in_array: Counter[int] = Counter()
    of_type: Counter[str] = Counter()
    behind_cap: defaultdict[int, deque[Request]] = defaultdict(deque)
    turns = []
    for request in waiting:
        if request.array and request.array_cap:
            in_array[request.array] += 1
            if in_array[request.array] > request.array_cap:
                behind_cap[request.array].append(request)
                continue
        of_type[request.device_type] += 1
        turns.append((of_type[request.device_type], request))
    return [request for _, request in sorted(turns, key=itemgetter(0))[:MAX_SIMULATED_JOBS]], dict(behind_cap)


class Future:
    def __init__(self, outlook: CyclePlan, line: list[tuple[Request, Decision]]) -> None:
        self._ground, self._ledger, self._began = outlook.ground, outlook.before.copy(), outlook.before.now
        waiting, self._behind_cap = _foreseeable([self._in_line(each) for each, made in line if waits(made)])
        starting = [self._in_line(each) for each, made in line if made.placement]
        self._waiting = sorted([*waiting, *starting], key=lambda it: it.id)
        self._starting_now = {each.id for each in starting}
        self._starts: dict[int, Start] = {}
        self._ties = count()
        self._ends = [self._end(tenant) for tenant in self._ledger.admitted]
        heapify(self._ends)
        self._stopped: set[AdmittedJob] = set()
        self._weakest: dict[str, EstimateSource] = {}  # By device type, among the jobs that have ended so far.
        self._preempting: set[int] = set()
        self._gave_up = False

    def run(self, until: int | None = None) -> dict[int, Start]:
        if until is not None and all(request.id != until for request in self._waiting):
            return {}
        effort, first = _EFFORT, None
        while self._waiting and until not in self._starts:
            effort -= len(self._waiting) + 10 + len(self._ledger.index.nodes) // 5 + len(self._ledger.admitted) // 10
            outlook = CyclePlan(self._ledger, self._waiting, self._ground)
            first = first or outlook
            self._carry_out(outlook)
            if effort <= 0 or not self._advance():
                self._gave_up = effort <= 0
                left = {each.id: self._why_never(each, made) for each, made in outlook.in_order if not made.placement}
                if self._gave_up:  # Jobs might yet have ended that it never got to.
                    left = {job: why for job, why in left.items() if why != Basis.RUN_TIMES_UNKNOWN}
                of_array = {each.array: left[each.id] for each in self._waiting if each.id in left}
                for array, behind in self._behind_cap.items():
                    left |= {each.id: of_array[array] for each in behind if array in of_array}
                unknown = {job: Start(None, why) for job, why in left.items()}
                return unknown | dict(self._kept(first) if self._gave_up else ()) | self._starts
        return self._starts

    def _in_line(self, request: Request) -> Request:
        return request.replace(waiting_since=self._began) if request.waiting_since is None else request

    def _carry_out(self, outlook: CyclePlan) -> None:
        ledger = self._ledger
        for request, decision in outlook.in_order:
            if decision.placement:
                basis = self._basis(request.device_type, preempting=request.id in self._preempting)
                self._starts[request.id] = Start(ledger.now, basis)
                heappush(self._ends, self._end(ledger.take(request, decision.placement)))
                if request.id not in self._starting_now and (behind := self._behind_cap.get(request.array or 0)):
                    self._waiting = [*self._waiting, behind.popleft()]
            elif decision.claim:
                self._preempting.add(request.id)
                for victim in decision.claim.victims:
                    self._stopped.add(victim)
                    heappush(self._ends, self._end(ledger.stop(victim)))
        self._waiting = [request for request in self._waiting if request.id not in self._starts]

    def _advance(self) -> bool:
        """On a large cluster several jobs end in one step, which can only make an estimate later."""
        ledger, ends = self._ledger, self._ends
        if ledger.unbound_jobs >= MAX_UNBOUND_JOBS:
            ledger.advance(ledger.now)
            return True
        horizon = self._ground.calendar.next_end(ledger.now)
        moment, at_once = min(horizon, ends[0][0] if ends else inf), len(ends) // _MOST_STEPS_FOR_ALL_TENANTS
        while ends and ends[0][0] < inf and (ends[0][0] <= moment or (at_once > 0 and ends[0][0] <= horizon)):
            end, _, tenant, evidence = heappop(ends)
            moment, at_once = max(moment, end), at_once - 1
            if tenant not in self._stopped:
                ledger.release(tenant)
                self._weakest[tenant.device_type] = max(evidence, self._weakest.get(tenant.device_type, evidence))
        if moment < inf:
            ledger.advance(moment)
        return moment < inf

    def _end(self, tenant: AdmittedJob) -> tuple[float, int, AdmittedJob, EstimateSource]:
        end, evidence = tenant.expected_end(self._ledger.now)
        return end, next(self._ties), tenant, evidence

    def _basis(self, device_type: str, *, preempting: bool = False) -> Basis:
        now = self._ledger.now
        if now > self._began and self._ground.calendar.next_end(now - 1) == now:
            return Basis.RESERVATION_ENDS
        weakest = self._weakest.get(device_type, max(self._weakest.values(), default=None))
        if preempting and weakest in (None, EstimateSource.TIME_LIMIT):
            return Basis.GRACE_PERIOD
        return Basis.ROOM_NOW if weakest is None else _BASES[weakest]

    def _kept(self, outlook: CyclePlan) -> Iterator[tuple[int, Start]]:
        for keep in outlook.board.node_keeps.values():
            if keep.start < inf:
                yield keep.request.id, Start(keep.start, _BASES[keep.evidence])

    def _why_never(self, request: Request, last: Decision) -> Basis:
        return why_never(request, last, self._ledger, self._ground.calendar, self._ground.drained)


def why_never(
    request: Request, last: Decision, ledger: ClusterState, calendar: ReservationSchedule, drained: FreeResources
) -> Basis:
    """For a job that still waits when nothing more is due to end."""
    demand = assess(request, ledger)
    if request.owner.project in ledger.obstacles or not isinstance(demand, Demand):
        return Basis.NOT_IN_LINE
    job, barred = demand.footprint, calendar.barred(request, ledger.now)
    if not job.places(job.if_empty.within(job.usable | job.if_empty.servers & job.open), barred):
        return Basis.AWAITS_NODES
    in_volcano = any(each.code == Code.JOBS_AHEAD and each.details["where"] == "volcano" for each in last.reasons)
    if in_volcano or not job.places(job.seats(drained), barred):
        return Basis.BLOCKED_FROM_OUTSIDE
    return Basis.RUN_TIMES_UNKNOWN
