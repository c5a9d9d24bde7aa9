"""Checkpoints of the simulated schedule, from which any process can estimate a candidate job's start.

A forecast cannot afford a simulation of its own. Its estimate is the first checkpoint at which the job fits.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from math import inf
from operator import attrgetter
from typing import NamedTuple

from planning.checks import Decision, Demand, exceeded_quotas, validate
from planning.cluster_state import ClusterState, all_pods
from planning.columns import NodeSet, as_bytes
from planning.cycle import CyclePlan, CycleState
from planning.devices import is_synthetic
from planning.free_resources import FreeResources, SerializedFree
from planning.index import NodeIndex
from planning.ordering import Ordering
from planning.quota import ProjectUsage, Usage
from planning.reasons import Basis
from planning.request import Request
from planning.reservations import ReservationSchedule
from planning.simulation import MAX_EFFORT, Simulation, Start, effort_per_cycle, waits_for_external_jobs, why_no_start
from planning.snapshot import CPU, MEMORY, PODS, Snapshot

_MAX_UNSIMULATED_AHEAD = 10  # A candidate gets no estimate if more jobs than this are ahead of it and not simulated.


class Checkpoint(NamedTuple):
    """The simulated cluster just after a cycle."""

    moment: float
    bases: dict[str, Basis]  # By device type.
    free: SerializedFree
    free_after_preemption: SerializedFree  # Empty if no preemptible job runs.
    grace: int  # The longest of those jobs' grace periods.
    reserved: list[tuple[bytes, float]]  # The nodes and the expected start of each backfill reservation.
    projects_reserving_quota: list[int]
    usage_changes: dict[int, ProjectUsage]  # By project, the entries that differ from the previous checkpoint's.


class Timeline(NamedTuple):
    """A simulation of the first `depth` waiting jobs of each device type, for a candidate that comes behind them."""

    depth: int
    checkpoints: list[Checkpoint]
    cut_short: bool
    simulated: dict[str, int]  # By device type, how many waiting jobs the simulation covered.


@dataclass(frozen=True)
class SimulatedSchedule:
    layout: str
    free: SerializedFree  # As in the snapshot. A checkpoint has only the resources that its simulation touched.
    without_berth_jobs: SerializedFree
    timelines: list[Timeline]  # By depth. The first has no waiting job, and the last has them all.


def simulate_schedule(plan: CyclePlan, ahead: int | None = None) -> SimulatedSchedule:
    """With `ahead`, it records only the timeline that a candidate behind so many jobs would read."""
    waiting = Counter(request.device_type for request, decision in plan.decisions if decision.waits)
    longest, index = max(waiting.values(), default=0), plan.before.index
    depths = {0, longest}
    if plan.context.rules.ordering != Ordering.FIFO:  # A candidate may then enter the queue at any position.
        affordable = min(longest, MAX_EFFORT // 10 // effort_per_cycle(plan.before))
        depths |= {2**exponent for exponent in range(affordable.bit_length())}
    if ahead is not None:
        depths = {min((depth for depth in depths if depth >= ahead), default=longest)}
    timelines = [_Recorder(plan, depth).record() for depth in sorted(depths)]
    free = FreeResources(index).serialize(also=index.cached("requestable", _requestable, plan.before.snapshot))
    return SimulatedSchedule(index.layout, free, plan.context.without_berth_jobs.serialize(), timelines)


def _requestable(snapshot: Snapshot) -> set[str]:
    of_pools = {name for pool in snapshot.pools.values() for name in (pool.resource, *pool.extra_resources) if name}
    synthetic = {name for node in snapshot.nodes for name in node.capacity if is_synthetic(name)}
    return {CPU, MEMORY, PODS, *of_pools, *synthetic}


class _Recorder(Simulation):
    def __init__(self, plan: CyclePlan, depth: int) -> None:
        ahead: Counter[str] = Counter()
        decisions = []
        for request, decision in plan.decisions:
            if decision.placement or ahead[request.device_type] < depth:
                decisions.append((request, decision))
                ahead[request.device_type] += decision.counts_as_ahead
        super().__init__(plan, decisions)
        simulated = {each.id for each in self._queue}
        self._simulated = Counter(
            job.device_type for job, it in decisions if job.id in simulated and it.counts_as_ahead
        )
        self._depth, self._steps, self._next_checkpoint = depth, 0, 0.0
        self._checkpoints: list[Checkpoint] = []
        self._usage: dict[int, ProjectUsage] = {}  # As of the last checkpoint.
        # The gaps between checkpoints grow by this factor, so that there are a few dozen however many jobs end.
        # A gap can only make an estimate later.
        self._spacing = 1 + min(0.15, (len(self._ends) + len(self._queue)) / 3000)

    def record(self) -> Timeline:
        self.run()
        if not self._queue:  # Every queued job has started, but a candidate may have to wait for them to end.
            self._step()
            while self._advance():
                self._step()
            self._add_checkpoint(None)
        return Timeline(self._depth, self._checkpoints, self._gave_up, dict(self._simulated))

    def _carry_out(self, plan: CyclePlan) -> None:
        super()._carry_out(plan)
        self._step(plan.after)

    def _step(self, cycle: CycleState | None = None) -> None:
        if self._cluster.now > self._began:
            self._steps += 1
            if self._steps >= self._next_checkpoint:
                self._next_checkpoint = self._steps * self._spacing
                self._add_checkpoint(cycle)

    def _add_checkpoint(self, cycle: CycleState | None) -> None:
        cluster, changes = self._cluster, {}
        for project in list(cluster.usage.by_project):
            if (usage := cluster.usage.of_project(project)) is not self._usage.get(project):
                changes[project] = dict(usage.items() - self._usage.get(project, {}).items())
                self._usage[project] = usage
        preemptible = list(takewhile(attrgetter("preemptible"), cluster.admitted))  # They sort first.
        reservations = cycle.node_reservations.values() if cycle else ()
        self._checkpoints.append(
            Checkpoint(
                moment=cluster.now,
                bases={name: self._basis(name) for name in cluster.snapshot.pools},
                free=cluster.free.serialize(),
                free_after_preemption=cluster.free.without(all_pods(preemptible)).serialize() if preemptible else {},
                grace=max((job.grace for job in preemptible), default=0),
                reserved=[(as_bytes(each.nodes), each.start) for each in reservations],
                projects_reserving_quota=cycle.projects_reserving_quota if cycle else [],
                usage_changes=changes,
            )
        )


class StartEstimator:
    """Reads a simulated schedule. `index` must have its layout."""

    def __init__(self, schedule: SimulatedSchedule, index: NodeIndex) -> None:
        free = FreeResources.deserialize(index, schedule.free)
        self._without_berth_jobs = FreeResources.deserialize(index, schedule.without_berth_jobs, free)
        self._readers = [_TimelineReader(timeline, free) for timeline in schedule.timelines]

    def estimate(
        self, request: Request, decision: Decision, ahead: int, cluster: ClusterState, schedule: ReservationSchedule
    ) -> Start | None:
        """`ahead` counts the waiting jobs before this one. Returns None if the simulation does not reach that far."""
        reader = next((each for each in self._readers if each.timeline.depth >= ahead), self._readers[-1])
        timeline, demand = reader.timeline, validate(request, cluster)
        assert isinstance(demand, Demand)
        why = why_no_start(request, decision, cluster, schedule, self._without_berth_jobs)
        if why == Basis.NOT_ELIGIBLE or waits_for_external_jobs(decision):
            return Start(None, why)
        covered = ahead <= timeline.simulated.get(request.device_type, 0) + _MAX_UNSIMULATED_AHEAD
        if covered and (start := reader.first_start(request, demand, schedule, cluster.now)):
            return start
        return None if why == Basis.RUN_TIMES_UNKNOWN and (timeline.cut_short or not covered) else Start(None, why)


class _TimelineReader:
    def __init__(self, timeline: Timeline, free_at_start: FreeResources) -> None:
        self.timeline, self._free_at_start = timeline, free_at_start
        self._usage: defaultdict[int, list[Usage]] = defaultdict(list)  # By project, at each checkpoint so far.

    def first_start(self, request: Request, demand: Demand, schedule: ReservationSchedule, now: float) -> Start | None:
        shape, project = demand.shape, request.owner.project
        for number, (checkpoint, free, after_preemption, reserved) in enumerate(self._decoded):
            at_most = free if request.preemptible else after_preemption
            if project in checkpoint.projects_reserving_quota or not shape.has_enough(shape.feasible(at_most)):
                continue
            moment = max(now, checkpoint.moment)
            excluded = schedule.excluded_nodes(request, moment)
            for nodes, needed_at in reserved:
                excluded |= 0 if needed_at < inf and request.ends_by(needed_at, starting=moment) else nodes
            if shape.fits(at_most, excluded) and not exceeded_quotas(request, demand, self._usage_at(number, project)):
                basis = checkpoint.bases.get(request.device_type, Basis.ROOM_NOW)
                if basis == Basis.ROOM_NOW:  # No job has ended yet, so the job waits for something not simulated.
                    return None
                return Start(moment if shape.fits(free, excluded) else moment + checkpoint.grace, basis)
        return None

    @cached_property
    def _decoded(self) -> list[tuple[Checkpoint, FreeResources, FreeResources, list[tuple[NodeSet, float]]]]:
        index, decoded = self._free_at_start.index, []
        for each in self.timeline.checkpoints:
            free = after_preemption = FreeResources.deserialize(index, each.free, self._free_at_start)
            if each.free_after_preemption:
                after_preemption = FreeResources.deserialize(index, each.free_after_preemption, self._free_at_start)
            decoded.append((each, free, after_preemption, [(int.from_bytes(nodes), at) for nodes, at in each.reserved]))
        return decoded

    def _usage_at(self, number: int, project: int) -> Usage:
        known = self._usage[project]
        for checkpoint in self.timeline.checkpoints[len(known) : number + 1]:
            before = known[-1].of_project(project) if known else {}
            known.append(Usage({project: before | checkpoint.usage_changes.get(project, {})}))
        return known[number]
