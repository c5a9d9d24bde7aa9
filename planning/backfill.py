"""Backfill reservations: nodes and quota set aside for a waiting job, so that later jobs cannot starve it.

A later job may still start if it leaves enough, or if its time limit ends before the waiting job's expected start.
The nodes are chosen by the running jobs' time limits, and jobs without one count in the order that they started.
That order never changes, so no cycle moves the waiting job further from its start.
"""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from math import inf
from typing import NamedTuple

from planning.checks import Demand, exceeded_quotas
from planning.cluster_state import RELEASE_ORDER, AdmittedJob, ClusterState, Placement, all_pods, running_on
from planning.columns import NodeSet, members
from planning.free_resources import FreeResources
from planning.index import NodeIndex
from planning.quota import ProjectUsage, Usage
from planning.request import Request
from planning.reservations import ReservationSchedule
from planning.runtimes import EstimateSource
from planning.shape import JobShape, pack
from planning.snapshot import Amounts


@dataclass
class BackfillReservation:
    """`usage` and `free` are as they will be just after the job starts, so other jobs may take what they leave."""

    job: int
    project: int
    start: float  # The expected start, which is infinite if it is unknown.
    source: EstimateSource
    usage: Usage
    free: FreeResources | None = None  # None if only quota is reserved.
    nodes: NodeSet = 0
    slot: str = ""  # `CycleState` gives each slot to one job.

    def ends_before_start(self, other: Request, now: float) -> bool:
        return self.start < inf and other.ends_by(self.start, starting=now)

    def excluded_nodes(self, shape: JobShape, free_now: FreeResources) -> NodeSet:
        """Returns the reserved nodes that cannot run a pod of this shape beside the waiting job's."""
        if self.free is None:
            return 0
        if (key := ("excluded", shape)) not in self.free.memo:
            spare = shape.feasible(self.free)
            self.free.memo[key] = self.nodes & ~(spare.both if shape.servers else spare.workers)
        excluded: NodeSet = self.free.memo[key]
        return excluded | self.nodes & ~shape.parts.fit(free_now.column, self.free.column) if shape.parts else excluded

    def add(self, request: Request, placement: Placement) -> None:
        """Counts a job that will be running at the expected start."""
        if self.free:
            self.free.take(placement.pods)
        if not request.preemptible:
            self.usage.add(request.owner, request.device_type, placement.charge)

    def store(self) -> "StoredReservation":
        usage, free = self.usage.of_project(self.project), self.free.amounts_on(self.nodes) if self.free else None
        return StoredReservation(self.slot, self.job, self.project, self.start, self.source, usage, free)


class StoredReservation(NamedTuple):
    """A backfill reservation in a form that can be published, and applied to a later snapshot."""

    slot: str
    job: int
    project: int
    start: float
    source: EstimateSource
    usage: ProjectUsage  # Only the job's own project is checked against it.
    free: dict[str, dict[str, int]] | None  # By node.

    def restore(self, index: NodeIndex) -> BackfillReservation:
        usage, nodes = Usage({self.project: self.usage}), index.named(self.free or ())
        free = None if self.free is None else FreeResources.with_amounts(index, self.free)
        return BackfillReservation(self.job, self.project, self.start, self.source, usage, free, nodes, self.slot)


def reserve_quota(request: Request, demand: Demand, state: ClusterState) -> BackfillReservation:
    usage, awaited = _when_quota_is_free(request, demand, state)
    usage.add(request.owner, request.device_type, demand.charge)
    return BackfillReservation(request.id, request.owner.project, *_last_end(awaited, state.now), usage)


def reserve_nodes(
    request: Request, demand: Demand, state: ClusterState, schedule: ReservationSchedule, emptied: FreeResources
) -> BackfillReservation | None:
    """`emptied` is what is free once all Berth's jobs have ended. Returns None if the job would not fit even then."""
    shape, excluded = demand.shape, schedule.excluded_nodes(request, state.now)
    if not shape.fits(emptied, excluded):
        return None
    usage, for_quota = _when_quota_is_free(request, demand, state)
    while shape.fits(emptied, excluded):
        free, ended = _when_nodes_are_free(shape, state, excluded, for_quota)
        # Busy nodes are reserved before idle ones, and first those whose jobs also free the quota.
        with_quota = state.index.named(pod.node for pod in all_pods(for_quota))
        busy = shape.feasible(free).workers & with_quota or ~shape.feasible(state.free).workers
        pods = pack(shape, shape.fits(free, excluded), free, preferred=busy)
        names = {pod.node for pod in pods}
        start, source = _last_end([*for_quota, *running_on(names, ended)], state.now)
        nodes = state.index.named(names)
        # By then the job may overlap an administrator's reservation, which it would not if it started now.
        if start < inf and (reserved := schedule.excluded_nodes(request, start) & ~excluded) & nodes:
            excluded |= reserved
            continue
        for job in set(_ended_by([*for_quota[-1:], *ended[-1:]], state)).difference(for_quota):
            if job.charge and job.owner.project == request.owner.project:
                usage.remove(job.owner, job.device_type, job.charge)
        reservation = BackfillReservation(request.id, request.owner.project, start, source, usage, free, nodes)
        reservation.add(request, Placement(pods, demand.charge))
        return reservation
    return None


def reserve_nearest_nodes(
    request: Request, demand: Demand, state: ClusterState, schedule: ReservationSchedule, emptied: FreeResources
) -> BackfillReservation:
    """Reserves the nodes that come closest to fitting an overdue job that external pods or unavailable nodes block."""
    shape = demand.shape
    excluded = schedule.excluded_nodes(request, state.now)
    allowed = shape.usable & ~excluded
    fitting = shape.feasible(emptied).workers & allowed
    devices = emptied.column(shape.pool.resource).values

    def nearest(among: NodeSet, count: int, _needs: Amounts) -> list[int]:
        tiers = (among & fitting, among & allowed & ~fitting, among & ~allowed)
        return [each for tier in tiers for each in sorted(members(tier), key=lambda each: -devices[each])][:count]

    domains = shape.by_domain(shape.if_empty)
    best = max(domains, key=lambda domain: [(domain.workers & nodes).bit_count() for nodes in (fitting, allowed)])
    pods = shape.with_parts(shape.assign(best, nearest), lambda position, name: emptied.column(name).values[position])
    usage = _when_quota_is_free(request, demand, state)[0]
    nodes = state.index.named(pod.node for pod in pods) & ~excluded
    # The start is unknown, so other jobs may use only what is spare already.
    free = state.free.copy()
    reservation = BackfillReservation(request.id, request.owner.project, inf, EstimateSource.NONE, usage, free, nodes)
    reservation.add(request, Placement(pods, demand.charge))
    return reservation


def _ended_by(last: list[AdmittedJob], state: ClusterState) -> list[AdmittedJob]:
    """Returns the jobs that are sure to have ended once all of these have."""
    if not last:
        return []
    order = max(job.release_order for job in last)
    with_ties = (order[0], inf, 0) if order[0] < inf else order
    return state.admitted[: bisect_right(state.admitted, with_ties, key=RELEASE_ORDER)]


def _last_end(jobs: list[AdmittedJob], now: float) -> tuple[float, EstimateSource]:
    ends = [(now + job.grace, EstimateSource.TIME_LIMIT) if job.preemptible else job.expected_end(now) for job in jobs]
    if not ends:  # The job waits for something other than this cluster's jobs, so its start is unknown.
        return inf, EstimateSource.NONE
    return max(end for end, _ in ends), max(source for _, source in ends)


def _when_quota_is_free(request: Request, demand: Demand, state: ClusterState) -> tuple[Usage, list[AdmittedJob]]:
    """Returns the usage once the job fits its quota, and the jobs that must end first."""
    usage, ended = state.usage.copy(), []
    if exceeded_quotas(request, demand, usage):
        project = request.owner.project
        for job in state.admitted:
            if job.owner.project == project and job.charge:
                usage.remove(job.owner, job.device_type, job.charge)
                ended.append(job)
                if not exceeded_quotas(request, demand, usage):
                    break
    return usage, ended


def _when_nodes_are_free(
    shape: JobShape, state: ClusterState, excluded: NodeSet, not_before: list[AdmittedJob]
) -> tuple[FreeResources, list[AdmittedJob]]:
    """Returns what is free when the job first fits, and the jobs on its possible nodes that end by then."""
    index, nodes = state.index, shape.schedulable
    names = index.cached(("names", nodes), lambda: {index.nodes[each].name for each in members(nodes)})
    early = _ended_by(not_before[-1:], state)
    ended = list(running_on(names, early))
    free = state.free.without(all_pods(ended))
    if shape.fits(free, excluded):
        return free, ended
    later = running_on(names, islice(state.admitted, len(early), None))
    free, needed = _release_until_it_fits(shape, free, excluded, later)
    ended += needed
    ties = list(running_on(names, _ended_by(needed[-1:], state)))[len(ended) :]
    free.release(all_pods(ties))
    return free, ended + ties


def _release_until_it_fits(
    shape: JobShape, free: FreeResources, excluded: NodeSet, jobs: Iterator[AdmittedJob]
) -> tuple[FreeResources, list[AdmittedJob]]:
    """Finds by exponential search how many of the jobs, in order, must end."""
    ended: list[AdmittedJob] = []
    upcoming: list[AdmittedJob] = []
    stride, overshot = 1, False
    while True:
        upcoming += islice(jobs, max(0, stride - len(upcoming)))
        step = upcoming[:stride]
        trial = free.without(all_pods(step))
        if not shape.fits(trial, excluded) and step:
            free, ended, upcoming = trial, ended + step, upcoming[stride:]
            stride = max(1, stride // 2) if overshot else stride * 2
        elif len(step) > 1:
            stride, overshot = len(step) // 2, True
        else:
            return trial, ended + step
