"""Estimates start times by running scheduling cycles on a virtual clock, with no further submissions."""

from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from heapq import heapify, heappop, heappush
from itertools import count
from math import inf
from operator import attrgetter, itemgetter

from planning.checks import Decision, Demand, validate
from planning.cluster_state import MAX_UNBOUND_JOBS, AdmittedJob, ClusterState
from planning.cycle import CyclePlan, plan_cycle
from planning.free_resources import FreeResources
from planning.reasons import Ahead, Basis
from planning.request import Request
from planning.reservations import ReservationSchedule
from planning.runtimes import EstimateSource

MAX_SIMULATED_JOBS = 500
MAX_EFFORT = 12_000  # Counted in decisions and not in seconds, so that the same cluster always gets the same answers.
_MAX_STEPS = 200  # With more running jobs than this, several end in one step. That can only make an estimate later.
_MAX_SECONDS_AHEAD = 100 * 365 * 24 * 3600  # Absurd run times could add up to a date that Python cannot represent.

_BASES = {
    EstimateSource.TIME_LIMIT: Basis.TIME_LIMITS,
    EstimateSource.SIMILAR_JOBS: Basis.PAST_RUNS,
    EstimateSource.PROJECT_HISTORY: Basis.PAST_RUNS,
    EstimateSource.PROJECT_DEFAULT: Basis.PROJECT_DEFAULTS,
}


@dataclass(frozen=True, slots=True)
class Start:
    at: float | None
    basis: Basis
    position: int | None = None  # Among the jobs that wait for the same device type, from 1.
    waits_for: tuple[int, ...] = ()  # The jobs that must end first.


def estimate_starts(plan: CyclePlan) -> dict[int, Start]:
    """Returns the start of each queued job by its id, in queue order."""
    simulated = Simulation(plan, plan.decisions).run()
    ahead: Counter[str | int | None] = Counter()  # By device type, and by array for the jobs at their array's cap.
    starts = {}
    for request, decision in plan.decisions:
        position = 1 + ahead[request.device_type] + ahead[request.array]
        ahead[request.array if decision.at_array_cap else request.device_type] += decision.waits
        starts[request.id] = build_start(decision, simulated.get(request.id), plan.before.now, position)
    return starts


def build_start(decision: Decision, simulated: Start | None, now: float, position: int) -> Start:
    if decision.placement:
        return Start(now, Basis.ROOM_NOW)
    if not decision.waits:
        return Start(None, Basis.NOT_ELIGIBLE)
    if simulated is None or (simulated.at or now) > now + _MAX_SECONDS_AHEAD:
        return Start(None, Basis.TOO_FAR_BACK, position)
    return Start(simulated.at, simulated.basis, position)


class Simulation:
    def __init__(self, plan: CyclePlan, decisions: list[tuple[Request, Decision]]) -> None:
        self._context, self._cluster, self._began = plan.context, plan.before.copy(), plan.before.now
        waiting, self._behind_cap = _select([request for request, decision in decisions if decision.waits])
        starting = [request for request, decision in decisions if decision.placement]
        self._queue = sorted([*waiting, *starting], key=attrgetter("id"))
        self._starting_now = {each.id for each in starting}
        self._starts: dict[int, Start] = {}
        self._ties = count()
        self._ends = [self._end(job) for job in self._cluster.admitted]  # A heap.
        heapify(self._ends)
        self._preempted: set[AdmittedJob] = set()
        self._preempting: set[int] = set()
        self._weakest: dict[str, EstimateSource] = {}  # By device type, among the jobs that have ended so far.
        self._gave_up = False

    def run(self) -> dict[int, Start]:
        effort, first = MAX_EFFORT, None
        while self._queue:
            effort -= len(self._queue) + effort_per_cycle(self._cluster)
            plan = plan_cycle(self._cluster, self._queue, self._context)
            first = first or plan
            self._carry_out(plan)
            if effort <= 0 or not self._advance():
                self._gave_up = effort <= 0
                return self._explain_unstarted(first, plan) | self._starts
        return self._starts

    def _carry_out(self, plan: CyclePlan) -> None:
        cluster = self._cluster
        for request, decision in plan.decisions:
            if decision.placement:
                basis = self._basis(request.device_type, preempting=request.id in self._preempting)
                self._starts[request.id] = Start(cluster.now, basis)
                heappush(self._ends, self._end(cluster.admit(request, decision.placement)))
                if request.id not in self._starting_now and (behind := self._behind_cap.get(request.array or 0)):
                    self._queue.append(behind.popleft())
            elif decision.preemption:
                self._preempting.add(request.id)
                for victim in decision.preemption.victims:
                    self._preempted.add(victim)
                    heappush(self._ends, self._end(cluster.stop(victim)))
        self._queue = [request for request in self._queue if request.id not in self._starts]

    def _advance(self) -> bool:
        """Moves the clock to the next end of a job or of a reservation. Returns False if nothing is known to end."""
        cluster, ends = self._cluster, self._ends
        if cluster.unbound_jobs >= MAX_UNBOUND_JOBS:
            cluster.advance(cluster.now)
            return True
        horizon = self._context.schedule.next_end(cluster.now)
        moment, batch = min(horizon, ends[0][0] if ends else inf), len(ends) // _MAX_STEPS
        while ends and ends[0][0] < inf and (ends[0][0] <= moment or (batch > 0 and ends[0][0] <= horizon)):
            end, _, job, source = heappop(ends)
            moment, batch = max(moment, end), batch - 1
            if job not in self._preempted:
                cluster.release(job)
                self._weakest[job.device_type] = max(source, self._weakest.get(job.device_type, source))
        if moment < inf:
            cluster.advance(moment)
        return moment < inf

    def _end(self, job: AdmittedJob) -> tuple[float, int, AdmittedJob, EstimateSource]:
        end, source = job.expected_end(self._cluster.now)
        return end, next(self._ties), job, source

    def _basis(self, device_type: str, *, preempting: bool = False) -> Basis:
        now = self._cluster.now
        if now > self._began and self._context.schedule.next_end(now - 1) == now:
            return Basis.RESERVATION_ENDS
        weakest = self._weakest.get(device_type, max(self._weakest.values(), default=None))
        if preempting and weakest in (None, EstimateSource.TIME_LIMIT):
            return Basis.GRACE_PERIOD
        return Basis.ROOM_NOW if weakest is None else _BASES[weakest]

    def _explain_unstarted(self, first: CyclePlan, last: CyclePlan) -> dict[int, Start]:
        schedule, emptied = self._context.schedule, self._context.without_berth_jobs
        bases = {
            request.id: why_no_start(request, decision, self._cluster, schedule, emptied)
            for request, decision in last.decisions
            if not decision.placement
        }
        if self._gave_up:  # Further jobs might have ended, had the simulation gone on.
            bases = {job: basis for job, basis in bases.items() if basis != Basis.RUN_TIMES_UNKNOWN}
        by_array = {each.array: bases[each.id] for each in self._queue if each.id in bases}
        for array, behind in self._behind_cap.items():
            bases |= {each.id: by_array[array] for each in behind if array in by_array}
        starts = {job: Start(None, basis) for job, basis in bases.items()}
        for each in first.after.node_reservations.values() if self._gave_up else ():
            if each.start < inf:
                starts[each.job] = Start(each.start, _BASES[each.source])
        return starts


def effort_per_cycle(cluster: ClusterState) -> int:
    return 10 + len(cluster.index.nodes) // 5 + len(cluster.admitted) // 10


def _select(waiting: list[Request]) -> tuple[list[Request], dict[int, deque[Request]]]:
    """Returns the jobs to simulate and, by array, those behind its cap. Each start in an array adds one of those.

    Device types take turns, so that neither a long queue for one type nor a large array crowds out other jobs.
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


def why_no_start(
    request: Request, last: Decision, cluster: ClusterState, schedule: ReservationSchedule, emptied: FreeResources
) -> Basis:
    """Explains a job that still waits when nothing more is known to end."""
    demand = validate(request, cluster)
    if request.owner.project in cluster.blocked_projects or not isinstance(demand, Demand):
        return Basis.NOT_ELIGIBLE
    shape, excluded = demand.shape, schedule.excluded_nodes(request, cluster.now)
    if not shape.by_domain(shape.if_empty.within(shape.usable | shape.if_empty.servers & shape.schedulable), excluded):
        return Basis.AWAITS_NODES
    if waits_for_external_jobs(last) or not shape.fits(emptied, excluded):
        return Basis.BLOCKED_FROM_OUTSIDE
    return Basis.RUN_TIMES_UNKNOWN


def waits_for_external_jobs(decision: Decision) -> bool:
    return any(each.details.get("where") == Ahead.EXTERNAL for each in decision.reasons)
