"""Backfill: what is set aside for waiting jobs, so that the jobs behind them cannot starve them.

A job whose start follows from time limits gets a booking on the timeline. A job that waits for jobs without a limit
gets a backfill reservation, which has no time. Later jobs may take only what these leave.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from math import ceil, inf, sqrt
from typing import NamedTuple

from planning.checks import Demand, exceeded_in_project, exceeded_limits
from planning.cluster_limits import NO_CHARGES, limit_checks
from planning.cluster_state import AdmittedJob, ClusterState, Placement, all_pods, running_on
from planning.columns import NodeSet, members, union
from planning.free_resources import FreeResources, PodAssignment
from planning.index import NodeIndex
from planning.quota import ProjectUsage, Usage
from planning.request import Request
from planning.reservations import ReservationSchedule
from planning.runtimes import EstimateSource
from planning.shape import JobShape, pack
from planning.snapshot import Amounts
from planning.timeline import Timeline

_MAX_RESERVATION_WINDOWS = 100  # A search for a start gives up after so many of the administrators' windows.

ExpectedEnd = Callable[[AdmittedJob], tuple[float, ...]]  # Sorts jobs by their ends. The first item is the moment.


@dataclass
class BackfillReservation:
    """`usage` and `free` are as they will be just after the job starts, so other jobs may take what they leave."""

    job: int
    project: int
    awaited: tuple[int, ...]  # The admitted jobs that must end first.
    usage: Usage
    free: FreeResources | None = None  # None if only quota is reserved.
    nodes: NodeSet = 0
    slot: str = ""  # `CycleState` gives each slot to one job.
    limit_room: dict[str, int] = field(default_factory=dict)  # What the job leaves of the cluster's own limits, by key.

    def excluded_nodes(self, shape: JobShape, free_now: FreeResources | None = None) -> NodeSet:
        """Returns the reserved nodes that cannot run a pod of this shape beside the waiting job's.

        Single cards or rings are left to others only if they are also free in `free_now`.
        """
        if self.free is None or not self.nodes & shape.schedulable:
            return 0
        if (key := ("excluded", shape)) not in self.free.memo:
            spare = shape.feasible(self.free)
            self.free.memo[key] = self.nodes & ~(spare.both if shape.servers else spare.workers)
        excluded: NodeSet = self.free.memo[key]
        if shape.parts:
            excluded |= self.nodes & ~shape.parts.fit(free_now.fits, self.free.fits) if free_now else self.nodes
        return excluded

    def leaves_quota(self, request: Request, demand: Demand) -> bool:
        if self.limit_room and any(it > self.limit_room.get(key, it) for key, it in demand.limit_charges.items()):
            return False
        return request.owner.project != self.project or not exceeded_in_project(request, demand, self.usage)

    def reserve_limits(self, demand: Demand) -> None:
        checks = limit_checks(demand.shape.pool, demand.limit_charges, self.usage)
        self.limit_room = {key: limit - used - asked for key, limit, used, asked in checks}

    def add(self, request: Request, placement: Placement, limit_charges: Amounts = NO_CHARGES) -> None:
        """Counts a job that may be running when the waiting job starts."""
        if self.free:
            self.free.take(placement.pods)
        if not request.preemptible:
            self.usage.add(request.owner, request.device_type, placement.charge)
        for key in self.limit_room.keys() & limit_charges:
            self.limit_room[key] -= limit_charges[key]

    def store(self) -> "StoredReservation":
        usage, free = self.usage.of_project(self.project), self.free.amounts_on(self.nodes) if self.free else None
        return StoredReservation(self.slot, self.job, self.project, self.awaited, usage, free, dict(self.limit_room))


class StoredReservation(NamedTuple):
    """A backfill reservation in a form that can be published, and applied to a later snapshot."""

    slot: str
    job: int
    project: int
    awaited: tuple[int, ...]
    usage: ProjectUsage  # Only the job's own project is checked against it.
    free: dict[str, dict[str, int]] | None  # By node.
    limit_room: dict[str, int]

    def restore(self, index: NodeIndex) -> BackfillReservation:
        usage, nodes = Usage({self.project: self.usage}), index.named(self.free or ())
        free = None if self.free is None else FreeResources.with_amounts(index, self.free)
        return BackfillReservation(
            self.job, self.project, self.awaited, usage, free, nodes, self.slot, dict(self.limit_room)
        )


# Finding a start on the timeline.


class Slot(NamedTuple):
    start: int
    pods: tuple[PodAssignment, ...]


@dataclass(frozen=True)
class SlotSearch:
    """Finds when a job can run for `seconds`, around everything that the timeline does not know."""

    request: Request
    demand: Demand
    seconds: float
    timeline: Timeline
    schedule: ReservationSchedule
    margin: int = 0  # The administrators' reservations must also permit a start that is so many seconds late.

    def behind(self, reservations: Sequence[BackfillReservation], after: int, own: NodeSet = 0) -> Slot | None:
        """The job takes only what these backfill reservations leave, except on its `own` nodes."""
        if not own and not all(each.leaves_quota(self.request, self.demand) for each in reservations):
            return None
        return self.first(after, union(each.excluded_nodes(self.demand.shape) for each in reservations) & ~own)

    def first(self, after: int, excluded: NodeSet = 0) -> Slot | None:
        request, schedule, shape = self.request, self.schedule, self.demand.shape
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


# Choosing what to reserve for a job whose start is unknown.


def by_likely_end(state: ClusterState) -> ExpectedEnd:
    """Orders jobs by a guess at their ends, which changes as they run. It is never shown as an estimate.

    A job about which nothing is known is taken to be half way through. Of several uncertain jobs on one node, some will
    last longer than guessed, so such a node counts as slower to empty. That also favours a node that is partly drained.
    """
    jobs_on_node = Counter(job.pods[0].node for job in state.admitted if job.pods and not job.preemptible)

    def likely_end(job: AdmittedJob) -> tuple[float, ...]:
        if job.preemptible:
            return state.now, *job.release_order
        end, source = job.expected_end(state.now)
        left = end - state.now if end < inf else state.now - job.started_at
        if source > EstimateSource.SIMILAR_JOBS and job.pods:
            left *= sqrt(jobs_on_node[job.pods[0].node])
        return state.now + left, *job.release_order

    return likely_end


def by_latest_end(job: AdmittedJob) -> tuple[float, ...]:
    """This order never changes, so no cycle moves a reservation that follows it further from its start."""
    return job.release_order


def reserve_quota(request: Request, demand: Demand, state: ClusterState) -> BackfillReservation:
    usage, awaited = _when_quota_is_free(request, demand, state, by_latest_end)
    usage.add(request.owner, request.device_type, demand.charge)
    return BackfillReservation(request.id, request.owner.project, _ids(awaited), usage)


def reserve_nodes(
    request: Request,
    demand: Demand,
    state: ClusterState,
    schedule: ReservationSchedule,
    emptied: FreeResources,
    order: ExpectedEnd,
) -> BackfillReservation | None:
    """Reserves the nodes that fit the job first if jobs end in this order.

    `emptied` is what is free once all Berth's jobs have ended. Returns None if the job would not fit even then.
    """
    shape, excluded = demand.shape, schedule.excluded_nodes(request, state.now)
    if not shape.fits(emptied, excluded):
        return None
    usage, for_quota = _when_quota_is_free(request, demand, state, order)
    index, usable = state.index, shape.schedulable
    names = index.cached(("names", usable), lambda: {index.nodes[each].name for each in members(usable)})
    others = sorted(set(running_on(names, state.admitted)).difference(for_quota), key=order)
    after_quota = state.free.without(all_pods(for_quota))
    while shape.fits(emptied, excluded):
        free, ended = _release_until_it_fits(shape, after_quota, excluded, iter(others))
        if not (domains := shape.fits(free, excluded)):
            return None
        # Busy nodes are reserved before idle ones, and first those whose jobs also free the quota.
        with_quota = index.named(pod.node for pod in all_pods(for_quota))
        busy = shape.feasible(free).workers & with_quota or ~shape.feasible(state.free).workers
        pods = pack(shape, domains, free, preferred=busy)
        chosen = {pod.node for pod in pods}
        awaited, nodes = [*for_quota, *running_on(chosen, ended)], index.named(chosen)
        # By then the job may overlap an administrator's reservation, which it would not if it started now.
        start = max((order(job)[0] for job in awaited), default=inf)
        if state.now < start < inf and (reserved := schedule.excluded_nodes(request, start) & ~excluded) & nodes:
            excluded |= reserved
            continue
        for job in awaited[len(for_quota) :]:
            usage.add_limit_use(job.limit_charges, -1)
            if job.charge and job.owner.project == request.owner.project:
                usage.remove(job.owner, job.device_type, job.charge)
        reservation = BackfillReservation(request.id, request.owner.project, _ids(awaited), usage, free, nodes)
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
    pods = shape.with_parts(shape.assign(best, nearest), emptied.amount)
    usage = _when_quota_is_free(request, demand, state, by_latest_end)[0]
    nodes = state.index.named(pod.node for pod in pods) & ~excluded
    # No end of a job is known to help, so other jobs may use only what is spare already.
    reservation = BackfillReservation(request.id, request.owner.project, (), usage, state.free.copy(), nodes)
    reservation.add(request, Placement(pods, demand.charge))
    return reservation


def _ids(jobs: list[AdmittedJob]) -> tuple[int, ...]:
    return tuple(job.id for job in jobs)


def _when_quota_is_free(
    request: Request, demand: Demand, state: ClusterState, order: ExpectedEnd
) -> tuple[Usage, list[AdmittedJob]]:
    """Returns the usage once the job fits its quota, and the jobs that must end first."""
    usage, ended = state.usage.copy(), []
    if exceeded := exceeded_in_project(request, demand, usage):
        for job in sorted((job for job in state.admitted if job.owner.project == request.owner.project), key=order):
            if job.charge:
                usage.remove(job.owner, job.device_type, job.charge)
                if (left := exceeded_in_project(request, demand, usage)) == exceeded:
                    usage.add(job.owner, job.device_type, job.charge)  # Its end does not help.
                    continue
                ended.append(job)
                usage.add_limit_use(job.limit_charges, -1)
                if not (exceeded := left):
                    break
    short = {each.key for each in exceeded_limits(demand, usage)}
    for job in sorted(set(state.admitted).difference(ended), key=order) if short else ():
        if not short.isdisjoint(job.limit_charges):
            ended.append(job)
            usage.add_limit_use(job.limit_charges, -1)
            if job.charge:
                usage.remove(job.owner, job.device_type, job.charge)
            if not (short := {each.key for each in exceeded_limits(demand, usage)}):
                break
    return usage, ended


def _release_until_it_fits(
    shape: JobShape, free: FreeResources, excluded: NodeSet, jobs: Iterator[AdmittedJob]
) -> tuple[FreeResources, list[AdmittedJob]]:
    """Finds by exponential search how many of the jobs, in order, must end. The result is a copy of `free`."""
    ended: list[AdmittedJob] = []
    upcoming: list[AdmittedJob] = []
    stride, overshot = 0 if shape.fits(free, excluded) else 1, False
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
