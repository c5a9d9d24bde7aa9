"""Checkpoints of the simulated schedule, from which any process can estimate a candidate job's start.

A forecast cannot afford a simulation of its own. Its estimate is the first checkpoint at which the job would start.
"""

from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from operator import attrgetter
from typing import NamedTuple

from planning.backfill import StoredReservation
from planning.checks import Decision
from planning.cluster_state import ClusterState, all_pods
from planning.cycle import CycleContext, CyclePlan, CycleState
from planning.devices import is_synthetic
from planning.free_resources import FreeResources, SerializedFree
from planning.index import get_index
from planning.ordering import Ordering, QueueRules, Rank, without_tie_breaks
from planning.quota import ProjectUsage, Usage
from planning.reasons import Basis, Verdict
from planning.request import Request
from planning.reservations import ReservedNodes
from planning.simulation import MAX_EFFORT, Simulation, Start, effort_per_cycle, waits_for_external_jobs, why_no_start
from planning.snapshot import CPU, MEMORY, PODS, Snapshot

_MAX_UNSIMULATED_AHEAD = 10  # A candidate gets no estimate if more jobs than this are ahead of it and not simulated.
_EXACT_LENGTHS = 8  # A candidate behind fewer jobs than this gets a timeline without any job that it overtakes.


class Checkpoint(NamedTuple):
    """The simulated cluster just after a cycle."""

    moment: float
    bases: dict[str, Basis]  # By device type.
    free: SerializedFree
    free_after_preemption: SerializedFree  # Empty if no preemptible job runs.
    grace: int  # The longest of those jobs' grace periods.
    usage_changes: dict[int, ProjectUsage]  # By project, the entries that differ from the previous checkpoint's.
    reservations: list[StoredReservation]  # Their usage has only the entries that differ from this checkpoint's.


class Timeline(NamedTuple):
    """A simulation of the front of the queue, for a candidate that comes just behind it."""

    until: Rank | None  # The rank of the first waiting job that is left out, if any is.
    checkpoints: list[Checkpoint]
    cut_short: bool
    simulated: dict[str, int]  # By device type, how many waiting jobs the simulation covered.


@dataclass(frozen=True)
class SimulatedSchedule:
    layout: str
    free: SerializedFree  # As in the snapshot. A checkpoint has only the resources that its simulation touched.
    without_berth_jobs: SerializedFree
    reservations: list[ReservedNodes]
    timelines: list[Timeline]  # The first has no waiting job, and the last has them all.


def simulate_schedule(plan: CyclePlan, only_for: Rank | None = None) -> SimulatedSchedule:
    """With `only_for`, it records only the timelines that a candidate of that rank would read."""
    cutoffs, index = _choose_timelines(plan), plan.before.index
    if only_for:
        cutoffs = [cutoffs[0], next(until for until in cutoffs if until is None or only_for < until)]
    timelines = [_Recorder(plan, until).record() for until in dict.fromkeys(cutoffs)]
    free = FreeResources(index).serialize(also=index.cached("requestable", _requestable, plan.before.snapshot))
    emptied = plan.context.without_berth_jobs.serialize()
    return SimulatedSchedule(index.layout, free, emptied, plan.context.schedule.with_named_nodes(), timelines)


def _choose_timelines(plan: CyclePlan) -> list[Rank | None]:
    """Returns each timeline's `until`. After the first few their lengths double, as far as the effort allows."""
    waiting = [rank for rank, (_, decision) in zip(plan.ranks, plan.decisions, strict=True) if decision.waits]
    if plan.context.rules.ordering == Ordering.HRN:  # A candidate has not waited yet, so it has the worst score.
        return [*waiting[:1], None]
    front = [without_tie_breaks(rank) for rank in waiting[: MAX_EFFORT // 10 // effort_per_cycle(plan.before) + 1]]
    # A candidate loses every tie, so it can enter the queue only where the score changes.
    entries = [number for number in range(len(front)) if number == 0 or front[number] != front[number - 1]]
    lengths = (*range(_EXACT_LENGTHS), *(2**exponent for exponent in range(len(front).bit_length())))
    chosen = sorted({bisect_left(entries, length) for length in lengths} - {len(entries)})
    return [*(waiting[entries[each]] for each in chosen), None]


def _requestable(snapshot: Snapshot) -> set[str]:
    of_pools = {name for pool in snapshot.pools.values() for name in (pool.resource, *pool.extra_resources) if name}
    synthetic = {name for node in snapshot.nodes for name in node.capacity if is_synthetic(name)}
    return {CPU, MEMORY, PODS, *of_pools, *synthetic}


def _changes(usage: ProjectUsage, before: ProjectUsage) -> ProjectUsage:
    return dict.fromkeys(before.keys() - usage.keys(), 0) | dict(usage.items() - before.items())


class _Recorder(Simulation):
    def __init__(self, plan: CyclePlan, until: Rank | None) -> None:
        decisions = [
            (request, decision)
            for rank, (request, decision) in zip(plan.ranks, plan.decisions, strict=True)
            if decision.placement or until is None or rank < until
        ]
        super().__init__(plan, decisions)
        simulated = {each.id for each in self._queue}
        self._simulated = Counter(
            job.device_type for job, decision in decisions if job.id in simulated and decision.counts_as_ahead
        )
        self._until, self._steps, self._next_checkpoint = until, 0, 0.0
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
        return Timeline(self._until, self._checkpoints, self._gave_up, dict(self._simulated))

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
        # The cycle's own state also counts the jobs that start once their victims have ended.
        cluster, changes = cycle.cluster if cycle else self._cluster, {}
        for project in cluster.usage.by_project.keys() | self._usage.keys():
            if (usage := cluster.usage.of_project(project)) is not (before := self._usage.get(project, {})):
                changes[project], self._usage[project] = _changes(usage, before), usage
        reservations = [each.store() for each in cycle.reservations] if cycle else []
        preemptible = list(takewhile(attrgetter("preemptible"), cluster.admitted))  # They sort first.
        self._checkpoints.append(
            Checkpoint(
                moment=cluster.now,
                bases={name: self._basis(name) for name in cluster.snapshot.pools},
                free=cluster.free.serialize(),
                free_after_preemption=cluster.free.without(all_pods(preemptible)).serialize() if preemptible else {},
                grace=max((job.grace for job in preemptible), default=0),
                usage_changes=changes,
                reservations=[
                    each._replace(usage=_changes(each.usage, self._usage.get(each.project, {})))
                    for each in reservations
                ],
            )
        )


class StartEstimator:
    """Reads a simulated schedule. `snapshot` must have its layout. An estimator is not thread-safe."""

    def __init__(self, schedule: SimulatedSchedule, snapshot: Snapshot) -> None:
        index, cluster = get_index(snapshot), ClusterState(snapshot)
        cluster.free = FreeResources.deserialize(index, schedule.free)
        self._context = CycleContext(cluster, QueueRules(reservations=schedule.reservations))
        self._without_berth_jobs = FreeResources.deserialize(index, schedule.without_berth_jobs, cluster.free)
        self._readers = [_TimelineReader(timeline, cluster, self._context) for timeline in schedule.timelines]

    def estimate(
        self, request: Request, decision: Decision, rank: Rank, ahead: int, cluster: ClusterState
    ) -> Start | None:
        """`ahead` counts the jobs that wait for the same device type before this one.

        Returns None if the simulation does not reach that far.
        """
        why = why_no_start(request, decision, cluster, self._context.schedule, self._without_berth_jobs)
        if why == Basis.NOT_ELIGIBLE or waits_for_external_jobs(decision):
            return Start(None, why)
        reader = next(each for each in self._readers if each.timeline.until is None or rank < each.timeline.until)
        if reader.timeline.cut_short and not ahead:  # Other device types' queues have used up the effort.
            reader = self._readers[0]
        covered = ahead <= reader.timeline.simulated.get(request.device_type, 0) + _MAX_UNSIMULATED_AHEAD
        if covered and (start := reader.first_start(request, cluster.now)):
            return start
        too_far_back = why == Basis.RUN_TIMES_UNKNOWN and (reader.timeline.cut_short or not covered)
        return None if too_far_back else Start(None, why)


class _TimelineReader:
    def __init__(self, timeline: Timeline, at_start: ClusterState, context: CycleContext) -> None:
        self.timeline, self._at_start, self._context = timeline, at_start, context

    def first_start(self, request: Request, now: float) -> Start | None:
        for checkpoint, state, after_preemption in self._restored:
            moment = state.cluster.now = after_preemption.cluster.now = max(now, checkpoint.moment)
            if (state if request.preemptible else after_preemption).verdict(request) != Verdict.STARTS_NOW:
                continue
            basis = checkpoint.bases.get(request.device_type, Basis.ROOM_NOW)
            if basis == Basis.ROOM_NOW:  # No job has ended yet, so the job waits for something not simulated.
                return None
            if state.verdict(request) == Verdict.STARTS_NOW:
                return Start(moment, basis)
            return Start(moment + checkpoint.grace, Basis.GRACE_PERIOD if basis == Basis.TIME_LIMITS else basis)
        return None

    @cached_property
    def _restored(self) -> list[tuple[Checkpoint, CycleState, CycleState]]:
        """Each checkpoint with its state, and with its state once the preemptible jobs have ended."""
        usage: dict[int, ProjectUsage] = {}
        restored = []
        for each in self.timeline.checkpoints:
            usage |= {project: usage.get(project, {}) | changes for project, changes in each.usage_changes.items()}
            state = after_preemption = self._restore(each, each.free, usage)
            if each.free_after_preemption:
                after_preemption = self._restore(each, each.free_after_preemption, usage)
            restored.append((each, state, after_preemption))
        return restored

    def _restore(self, checkpoint: Checkpoint, free: SerializedFree, usage: dict[int, ProjectUsage]) -> CycleState:
        state, index = CycleState(self._at_start, self._context), self._at_start.index
        state.cluster.free = FreeResources.deserialize(index, free, self._at_start.free)
        state.cluster.usage = Usage(usage)
        for each in checkpoint.reservations:
            state.add_reservation(each._replace(usage=usage.get(each.project, {}) | each.usage).restore(index))
        return state
