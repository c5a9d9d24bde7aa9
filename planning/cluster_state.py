"""The cluster at one moment: free resources, quota in use, and Berth's admitted jobs with their end times."""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from math import inf
from operator import attrgetter

from planning.cluster_limits import limit_charges
from planning.free_resources import FreeResources, PodAssignment
from planning.index import get_index
from planning.quota import Charge, Owner, Usage
from planning.reasons import Reason
from planning.request import Request
from planning.runtimes import UNKNOWN, Estimate, EstimateSource
from planning.snapshot import Amounts, Snapshot

MAX_UNBOUND_JOBS = 500  # Admission pauses while Volcano has this many admitted jobs left to bind.


@dataclass(frozen=True, slots=True)
class Placement:
    pods: tuple[PodAssignment, ...]
    charge: Charge
    limit_charges: Amounts | None = None  # Set if `pods` leaves out those that the snapshot counts.


@dataclass(frozen=True, slots=True, eq=False)
class AdmittedJob:
    """One of Berth's jobs that uses nodes or quota."""

    id: int
    owner: Owner
    device_type: str
    pods: tuple[PodAssignment, ...]
    charge: Charge | None  # None if the job counts against no quota.
    started_at: float  # A job that has not started yet counts as starting now.
    limit: int | None = None
    estimate: Estimate = UNKNOWN
    preemptible: bool = False
    grace: int = 0
    terminates_at: float | None = None  # Set once the job has been told to stop.
    array: int | None = None
    limit_charges: Amounts = field(default_factory=dict)  # Of the cluster's own limits.

    @property
    def latest_end(self) -> float:
        return self.started_at + (self.limit or inf) if self.terminates_at is None else self.terminates_at

    @property
    def release_order(self) -> tuple[float, float, int]:
        """Sorts jobs by when their resources are sure to be free. It ignores estimates, so the order is stable."""
        return -inf if self.preemptible else self.latest_end, self.started_at, self.id

    def expected_end(self, now: float) -> tuple[float, EstimateSource]:
        """A job that has outrun its estimate is expected to end at its time limit."""
        if self.terminates_at is None and now <= self.started_at + self.estimate.seconds < self.latest_end:
            return self.started_at + self.estimate.seconds, self.estimate.source
        end = max(now, self.latest_end)
        return end, EstimateSource.TIME_LIMIT if end < inf else EstimateSource.NONE


RELEASE_ORDER = attrgetter("release_order")


@dataclass(frozen=True, slots=True)
class Promise:
    """The nodes and the quota that are sure to be free for a waiting job from `start` to `end`."""

    job: int
    owner: Owner
    device_type: str
    start: int  # When the job is admitted, at the latest.
    end: int | None  # When its nodes are free again. None if it has no time limit.
    latest: int  # What its owner is told: when it is running, at the latest.
    placement: Placement
    array: int | None = None


def all_pods(jobs: Iterable[AdmittedJob]) -> Iterator[PodAssignment]:
    return (pod for job in jobs for pod in job.pods)


def running_on(names: set[str], jobs: Iterable[AdmittedJob]) -> Iterator[AdmittedJob]:
    return (job for job in jobs if not names.isdisjoint([pod.node for pod in job.pods]))


class ClusterState:
    """`assumed` is the pods that the snapshot does not count yet, as in kube-scheduler.

    The snapshot, `assumed` and `usage` already include the `admitted` jobs. That list only says what is freed when.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        *,
        now: float = 0,
        usage: Usage | None = None,
        assumed: Sequence[PodAssignment] = (),
        admitted: Iterable[AdmittedJob] = (),
        unbound_jobs: int = 0,
        stale: bool = False,
        blocked_projects: Mapping[int, Reason] | None = None,
        promises: Iterable[Promise] = (),
        promises_elsewhere: Sequence[Promise] = (),
    ) -> None:
        self.snapshot, self.index, self.now = snapshot, get_index(snapshot), now
        self.usage = usage or Usage()
        self.free = FreeResources(self.index)
        self.admitted = sorted(admitted, key=RELEASE_ORDER)
        self.admitted_by_array = Counter(job.array for job in self.admitted if job.array)
        self.unbound_jobs = unbound_jobs
        self.stale = stale
        self.blocked_projects = blocked_projects or {}  # Why the cluster takes none of a project's jobs.
        self.promises = {each.job: each for each in promises}
        self.promises_elsewhere = promises_elsewhere  # In other clusters. They matter here for their quota.
        self.assumed_total: Counter[str] = Counter()
        self._assume(assumed)

    def copy(self) -> "ClusterState":
        state = copy(self)
        state.usage, state.free, state.admitted = self.usage.copy(), self.free.copy(), self.admitted.copy()
        state.admitted_by_array, state.assumed_total = self.admitted_by_array.copy(), self.assumed_total.copy()
        return state

    @property
    def has_preemptible_jobs(self) -> bool:
        return bool(self.admitted) and self.admitted[0].preemptible  # They sort first.

    def without_berth_jobs(self) -> FreeResources:
        return self.free.without(all_pods(self.admitted))

    def would_exceed(self, headroom: Amounts, needs: Amounts) -> bool:
        """`headroom` is for the whole cluster. A resource that it does not name is unlimited."""
        return any(self.assumed_total[name] + needs[name] > left for name, left in headroom.items() if name in needs)

    def limit_charges(self, request: Request, placement: Placement) -> Amounts:
        if placement.limit_charges is not None:
            return placement.limit_charges
        pool = self.snapshot.pools.get(request.device_type)
        return limit_charges(pool, request.owner.project, placement.pods, request.secrets) if pool else {}

    def admit(self, request: Request, placement: Placement) -> AdmittedJob:
        job = AdmittedJob(
            id=request.id,
            owner=request.owner,
            device_type=request.device_type,
            pods=placement.pods,
            charge=None if request.preemptible else placement.charge,
            started_at=self.now,
            limit=request.time_limit,
            estimate=request.estimate,
            preemptible=request.preemptible,
            grace=request.grace,
            array=request.array,
            limit_charges=self.limit_charges(request, placement),
        )
        self._assume(job.pods)
        self.usage.add_limit_use(job.limit_charges)
        if job.charge:
            self.usage.add(job.owner, job.device_type, job.charge)
        if job.array:
            self.admitted_by_array[job.array] += 1
        insort(self.admitted, job, key=RELEASE_ORDER)
        self.unbound_jobs += 1
        return job

    def stop(self, job: AdmittedJob) -> AdmittedJob:
        """Replaces the job with one that uses its resources until the grace period ends, and returns that one."""
        stopping = replace(job, terminates_at=self.now + job.grace)
        self._remove(job)
        insort(self.admitted, stopping, key=RELEASE_ORDER)
        return stopping

    def release(self, job: AdmittedJob) -> None:
        self._remove(job)
        self.free.release(job.pods)
        self.usage.add_limit_use(job.limit_charges, -1)
        if job.charge:
            self.usage.remove(job.owner, job.device_type, job.charge)
        if job.array:
            self.admitted_by_array[job.array] -= 1

    def advance(self, now: float) -> None:
        """Moves the clock to a moment by which Volcano has bound every admitted job."""
        self.now, self.unbound_jobs, self.assumed_total = now, 0, Counter()

    def _remove(self, job: AdmittedJob) -> None:
        del self.admitted[self.admitted.index(job, bisect_left(self.admitted, job.release_order, key=RELEASE_ORDER))]

    def _assume(self, pods: Sequence[PodAssignment]) -> None:
        self.free.take(pods)
        for pod in pods:
            self.assumed_total.update(pod.needs)
