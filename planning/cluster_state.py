"""The cluster at one moment: the snapshot, less what is promised but not in it yet, and when Berth's jobs end."""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from math import inf
from operator import attrgetter

from planning.free_resources import FreeResources, PodAssignment
from planning.index import get_index
from planning.quota import Charge, Owner, Usage
from planning.reasons import Reason
from planning.request import Request
from planning.runtimes import UNKNOWN, Estimate, EstimateSource
from planning.snapshot import Amounts, Snapshot

MAX_UNBOUND_JOBS = 500


@dataclass(frozen=True, slots=True)
class Placement:
    pods: tuple[PodAssignment, ...]
    charge: Charge


@dataclass(frozen=True, slots=True, eq=False)
class AdmittedJob:
    """One of Berth's jobs that holds room or quota. One that has not started yet counts as starting now."""

    id: int
    owner: Owner
    device_type: str
    pods: tuple[PodAssignment, ...]
    charge: Charge | None  # None where nothing stands against quota.
    since: float
    limit: int | None = None
    estimate: Estimate = UNKNOWN
    preemptible: bool = False
    grace: int = 0
    gone_by: float | None = None  # Set once it has been told to stop.
    array: int | None = None

    @property
    def latest_end(self) -> float:
        return self.since + (self.limit or inf) if self.gone_by is None else self.gone_by

    @property
    def turn(self) -> tuple[float, float, int]:
        """The order in which room is sure to come back. Estimates have no part in it, so it never changes."""
        return -inf if self.preemptible else self.latest_end, self.since, self.id

    def expected_end(self, now: float) -> tuple[float, EstimateSource]:
        """A job that has outrun its estimate is known only by its time limit."""
        if self.gone_by is None and now <= self.since + self.estimate.seconds < self.latest_end:
            return self.since + self.estimate.seconds, self.estimate.evidence
        end = max(now, self.latest_end)
        return end, EstimateSource.TIME_LIMIT if end < inf else EstimateSource.NONE


_TURN = attrgetter("turn")


class ClusterState:
    """`usage` and `holds` already include the `tenants`, which say what comes back and when."""

    def __init__(
        self,
        snapshot: Snapshot,
        *,
        now: float = 0,
        usage: Usage | None = None,
        pods: Iterable[PodAssignment] = (),
        admitted: Iterable[AdmittedJob] = (),
        unbound_jobs: int = 0,
        stale: bool = False,
        obstacles: Mapping[int, Reason] | None = None,
    ) -> None:
        self.snapshot, self.index, self.now = snapshot, get_index(snapshot), now
        self.usage = usage or Usage()
        self.room = FreeResources(self.index)
        self.admitted = sorted(admitted, key=_TURN)
        self.in_arrays = Counter(tenant.array for tenant in self.admitted if tenant.array)
        self.unbound_jobs = unbound_jobs
        self.stale = stale
        self.obstacles = obstacles or {}  # By project: why the cluster takes none of its jobs.
        self.assumed_total: Counter[str] = Counter()
        self._hold(list(pods))

    def copy(self) -> "ClusterState":
        twin = copy(self)
        twin.usage, twin.room, twin.admitted = self.usage.copy(), self.room.copy(), self.admitted.copy()
        twin.in_arrays, twin.assumed_total = self.in_arrays.copy(), self.assumed_total.copy()
        return twin

    @property
    def has_borrowers(self) -> bool:
        return bool(self.admitted) and self.admitted[0].preemptible  # They sort first.

    def drained(self) -> FreeResources:
        """With none of Berth's jobs in it."""
        room = self.room.copy()
        room.release(hold for tenant in self.admitted for hold in tenant.pods)
        return room

    def would_exceed(self, room: Amounts, needs: Amounts) -> bool:
        """`room` is for the cluster as a whole, and silent about resources that it does not limit."""
        return any(self.assumed_total[name] + needs[name] > left for name, left in room.items() if name in needs)

    def take(self, request: Request, placement: Placement) -> AdmittedJob:
        tenant = AdmittedJob(
            id=request.id,
            owner=request.owner,
            device_type=request.device_type,
            pods=placement.pods,
            charge=None if request.preemptible else placement.charge,
            since=self.now,
            limit=request.time_limit,
            estimate=request.estimate,
            preemptible=request.preemptible,
            grace=request.grace,
            array=request.array,
        )
        self._hold(tenant.pods)
        if tenant.charge:
            self.usage.add(tenant.owner, tenant.device_type, tenant.charge)
        if tenant.array:
            self.in_arrays[tenant.array] += 1
        insort(self.admitted, tenant, key=_TURN)
        self.unbound_jobs += 1
        return tenant

    def stop(self, tenant: AdmittedJob) -> AdmittedJob:
        """It keeps its room for its grace period. Returns what stands for it from now on."""
        stopping = replace(tenant, gone_by=self.now + tenant.grace)
        self._forget(tenant)
        insort(self.admitted, stopping, key=_TURN)
        return stopping

    def release(self, tenant: AdmittedJob) -> None:
        self._forget(tenant)
        self.room.release(tenant.pods)
        if tenant.charge:
            self.usage.remove(tenant.owner, tenant.device_type, tenant.charge)
        if tenant.array:
            self.in_arrays[tenant.array] -= 1

    def advance(self, now: float) -> None:
        """On to a moment by which Volcano has placed all that was admitted."""
        self.now, self.unbound_jobs, self.assumed_total = now, 0, Counter()

    def _forget(self, tenant: AdmittedJob) -> None:
        del self.admitted[self.admitted.index(tenant, bisect_left(self.admitted, tenant.turn, key=_TURN))]

    def _hold(self, pods: list[PodAssignment] | tuple[PodAssignment, ...]) -> None:
        self.room.take(pods)
        for hold in pods:
            self.assumed_total.update(hold.needs)
