"""Room and quota kept for a waiting job, so that later ones cannot starve it.

Which nodes are kept follows from time limits alone, with jobs that have none in the order that they started. That
order never changes, so each pass leaves the job at least as near to its start as the one before.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from math import inf
from operator import attrgetter
from typing import NamedTuple

from planning.cluster_state import AdmittedJob, ClusterState, Placement
from planning.columns import NodeSet, members
from planning.decision import Demand, full_gauges
from planning.free_resources import FreeResources, PodAssignment
from planning.index import NodeIndex
from planning.quota import ProjectUsage, Usage
from planning.request import Request
from planning.reservations import ReservationSchedule
from planning.runtimes import EstimateSource
from planning.shape import JobShape, pack
from planning.snapshot import Amounts


@dataclass
class Keep:
    """`usage` and `room` are as they will be when the job starts, with it in them: what is left is spare."""

    request: Request
    start: float  # Expected; infinite where it is not known.
    evidence: EstimateSource
    usage: Usage
    room: FreeResources | None = None
    nodes: NodeSet = 0

    def yields_to(self, request: Request, now: float) -> bool:
        return self.start < inf and request.ends_by(self.start, starting=now)

    def barred(self, job: JobShape, now: FreeResources) -> NodeSet:
        if self.room is None:
            return 0
        if (key := ("barred", job)) not in self.room.memo:
            spare = job.seats(self.room)
            self.room.memo[key] = self.nodes & ~(spare.both if job.servers else spare.workers)
        barred: NodeSet = self.room.memo[key]
        return barred | self.nodes & ~job.parts.fit(now.free, self.room.free) if job.parts else barred

    def pass_by(self, request: Request, placement: Placement) -> None:
        """For a job that will still be running then."""
        if self.room:
            self.room.take(placement.pods)
        if not request.preemptible:
            self.usage.add(request.owner, request.device_type, placement.charge)


class KeepRecord(NamedTuple):
    """A keep as it was made, in a form that can be stored and laid over a later snapshot."""

    slot: str
    start: float
    evidence: EstimateSource
    tally: ProjectUsage  # Only jobs of its own project are held against it.
    free: dict[str, dict[str, int]] | None

    @classmethod
    def of(cls, slot: str, keep: Keep) -> "KeepRecord":
        tally = keep.usage.of_project(keep.request.owner.project)
        return cls(slot, keep.start, keep.evidence, tally, keep.room.amounts_on(keep.nodes) if keep.room else None)

    def keep_for(self, request: Request, index: NodeIndex) -> Keep:
        keep = Keep(request, self.start, self.evidence, Usage({request.owner.project: self.tally}))
        if self.free is not None:
            keep.room, keep.nodes = FreeResources.with_amounts(index, self.free), index.named(self.free)
        return keep


def keep_quota(request: Request, demand: Demand, ledger: ClusterState) -> Keep:
    usage, awaited = _quota_comes_back(request, demand, ledger)
    usage.add(request.owner, request.device_type, demand.charge)
    return Keep(request, *_expected(awaited, ledger.now), usage)


def keep_nodes(
    request: Request, demand: Demand, ledger: ClusterState, calendar: ReservationSchedule, drained: FreeResources
) -> Keep | None:
    """None if the job would not fit even once all Berth's jobs have ended, as they have in `drained`."""
    job, barred = demand.footprint, calendar.barred(request, ledger.now)
    if not job.places(job.seats(drained), barred):
        return None
    usage, for_quota = _quota_comes_back(request, demand, ledger)
    while job.places(job.seats(drained), barred):
        room, gone = _room_comes_back(job, ledger, barred, for_quota)
        # Nodes that are busy anyway are kept before idle ones, best those that free its quota as well.
        with_quota = ledger.index.named(hold.node for tenant in for_quota for hold in tenant.pods)
        busy = job.seats(room).workers & with_quota or ~job.seats(ledger.room).workers
        pods = pack(job, job.places(job.seats(room), barred), room, preferred=busy)
        names = {hold.node for hold in pods}
        on_them = [tenant for tenant in gone if not names.isdisjoint([hold.node for hold in tenant.pods])]
        start, evidence = _expected([*for_quota, *on_them], ledger.now)
        nodes = ledger.index.named(names)
        # By then the job may run into a reservation that it would miss now.
        if start < inf and (reserved := calendar.barred(request, start) & ~barred) & nodes:
            barred |= reserved
            continue
        for tenant in set(_up_to([*for_quota[-1:], *gone[-1:]], ledger)).difference(for_quota):
            if tenant.charge and tenant.owner.project == request.owner.project:
                usage.remove(tenant.owner, tenant.device_type, tenant.charge)
        return _keep(request, demand, pods, Keep(request, start, evidence, usage, room, nodes))
    return None


def keep_regardless(
    request: Request, demand: Demand, ledger: ClusterState, calendar: ReservationSchedule, drained: FreeResources
) -> Keep:
    """For an overdue job that others' pods or unavailable nodes block: the nodes that are nearest to fitting it."""
    job = demand.footprint
    reserved = calendar.barred(request, ledger.now)
    within_reach = job.usable & ~reserved
    ready = job.seats(drained).workers & within_reach
    devices = drained.free(job.pool.resource).values

    def nearest(among: NodeSet, count: int, _needs: Amounts) -> list[int]:
        tiers = (among & ready, among & within_reach & ~ready, among & ~within_reach)
        return [each for tier in tiers for each in sorted(members(tier), key=lambda each: -devices[each])][:count]

    places = job.places(job.if_empty)
    seats = max(places, key=lambda seats: [(seats.workers & nodes).bit_count() for nodes in (ready, within_reach)])
    pods = job.with_parts(job.assign(seats, nearest), lambda position, name: drained.free(name).values[position])
    # No moment can be named, so only what is spare even now counts as spare.
    usage = _quota_comes_back(request, demand, ledger)[0]
    nodes = ledger.index.named(hold.node for hold in pods) & ~reserved
    return _keep(request, demand, pods, Keep(request, inf, EstimateSource.NONE, usage, ledger.room.copy(), nodes))


def _keep(request: Request, demand: Demand, pods: tuple[PodAssignment, ...], keep: Keep) -> Keep:
    keep.pass_by(request, Placement(pods, demand.charge))
    return keep


def _up_to(last: list[AdmittedJob], ledger: ClusterState) -> list[AdmittedJob]:
    """The jobs that are sure to have ended once all of these have."""
    if not last:
        return []
    turn = max(tenant.turn for tenant in last)
    with_ties = (turn[0], inf, 0) if turn[0] < inf else turn
    return ledger.admitted[: bisect_right(ledger.admitted, with_ties, key=attrgetter("turn"))]


def _expected(awaited: list[AdmittedJob], now: float) -> tuple[float, EstimateSource]:
    ends = [
        (now + tenant.grace, EstimateSource.TIME_LIMIT) if tenant.preemptible else tenant.expected_end(now)
        for tenant in awaited
    ]
    # With none of this cluster's jobs to wait for, it waits for something that cannot be timed.
    return (max(end for end, _ in ends), max(evidence for _, evidence in ends)) if ends else (inf, EstimateSource.NONE)


def _quota_comes_back(request: Request, demand: Demand, ledger: ClusterState) -> tuple[Usage, list[AdmittedJob]]:
    """The usage once the job's quota is free, and the jobs that end until then."""
    usage, ended = ledger.usage.copy(), []
    if full_gauges(request, demand, usage):
        project = request.owner.project
        for tenant in ledger.admitted:
            if tenant.owner.project == project and tenant.charge:
                usage.remove(tenant.owner, tenant.device_type, tenant.charge)
                ended.append(tenant)
                if not full_gauges(request, demand, usage):
                    break
    return usage, ended


def _room_comes_back(
    job: JobShape, ledger: ClusterState, barred: NodeSet, anyway: list[AdmittedJob]
) -> tuple[FreeResources, list[AdmittedJob]]:
    """The room when the job first fits, not before `anyway` have ended, and the jobs on its nodes that end by then."""
    index = ledger.index
    names = index.remember(("names", job.open), lambda: {index.nodes[each].name for each in members(job.open)})

    def on_its_nodes(admitted: Iterable[AdmittedJob]) -> Iterator[AdmittedJob]:
        return (tenant for tenant in admitted if not names.isdisjoint([hold.node for hold in tenant.pods]))

    early = _up_to(anyway[-1:], ledger)
    room, ended = ledger.room.copy(), list(on_its_nodes(early))
    room.release(hold for tenant in ended for hold in tenant.pods)
    if job.places(job.seats(room), barred):
        return room, ended
    room, needed = _until_it_fits(job, room, barred, on_its_nodes(islice(ledger.admitted, len(early), None)))
    ended += needed
    together = list(on_its_nodes(_up_to(needed[-1:], ledger)))[len(ended) :]
    room.release(hold for tenant in together for hold in tenant.pods)
    return room, ended + together


def _until_it_fits(
    job: JobShape, room: FreeResources, barred: NodeSet, admitted: Iterator[AdmittedJob]
) -> tuple[FreeResources, list[AdmittedJob]]:
    """Releases them in order, taking longer strides and then shorter ones."""
    ended: list[AdmittedJob] = []
    ahead: list[AdmittedJob] = []
    stride, overshot = 1, False
    while True:
        ahead += islice(admitted, max(0, stride - len(ahead)))
        step, trial = ahead[:stride], room.copy()
        trial.release(hold for tenant in step for hold in tenant.pods)
        if not job.places(job.seats(trial), barred) and step:
            room, ended, ahead = trial, ended + step, ahead[stride:]
            stride = max(1, stride // 2) if overshot else stride * 2
        elif len(step) > 1:
            stride, overshot = len(step) // 2, True
        else:
            return trial, ended + step
