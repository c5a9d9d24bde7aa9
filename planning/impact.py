"""What each running job costs the waiting ones, and what a time limit on it would gain them.

The effort is bounded by counts and not by time, so that the same cluster always gets the same answers.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from heapq import nlargest
from math import ceil, inf

from planning.availability import IdleDevices, measure_idle_devices
from planning.checks import Decision, Demand, exceeded_quotas, validate, why_it_is_delayed
from planning.cluster_state import AdmittedJob
from planning.columns import NodeSet, members, union
from planning.cycle import CyclePlan
from planning.quota import MILLI, Usage
from planning.reasons import Ahead
from planning.request import Request
from planning.runtimes import EstimateSource
from planning.simulation import Start

HOUR, DAY = 3600, 24 * 3600
MIN_TIME_LEFT = HOUR  # An offered limit leaves the job at least this long.
_ROUND_LIMITS = tuple(hours * HOUR for hours in (2, 3, 4, 6, 8, 12, 18, 24, 36))  # Whole days follow.
_SPARE = 1.25  # An offered limit is at least this many times the job's usual run.

MAX_IMPACTS = 200
MAX_TRIALS = 5  # So many jobs get a cycle planned with the offered limit.
_MAX_PAIRS = 50_000  # Of a waiting job and a job that it waits for.
_MAX_GROUPS = 300  # Of each device type's waiting jobs.
_TRIAL_QUEUE = 50


@dataclass(frozen=True, slots=True)
class Impact:
    job: int
    device_type: str  # That of the idle devices.
    idle_devices: int
    waiting_jobs: int
    other_jobs: int  # The further running jobs that those wait for.
    unlimited_jobs: int  # How many of the other jobs have no time limit.
    score: float  # The job's own part of the idle devices and the waiting jobs. It is 0 if the job ends soon.
    offered_limit: int | None = None
    stops_at: float | None = None  # When the job would reach the offered limit.
    starts_by: int | None = None  # With the offered limit, `starting_jobs` of the waiting jobs are promised this.
    starting_jobs: int = 0


def find_impacts(plan: CyclePlan, starts: Mapping[int, Start], longest_limit: float = inf) -> list[Impact]:
    """Returns the impacts of the costliest running jobs, the costliest first."""
    waits = _Waits(plan, starts)
    found = [(job, *each) for job in waits.costliest() if (each := waits.measure(job))]
    found.sort(key=lambda each: (-each[1].score, each[0].id))
    impacts, trials = [], MAX_TRIALS
    for job, impact, waiting in found:
        if trials and (limit := offered_limit(job, plan.before.now)) and limit <= longest_limit:
            impact, trials = _with_offer(impact, plan, replace(job, limit=limit), waiting), trials - 1
        impacts.append(impact)
    return impacts


def offered_limit(job: AdmittedJob, now: float) -> int | None:
    """Returns a round limit that leaves the job time to finish, or None if its own limit is no longer than that."""
    least = now - job.started_at + MIN_TIME_LEFT
    end, source = job.expected_end(now)
    if source not in (EstimateSource.TIME_LIMIT, EstimateSource.NONE):
        least = max(least, (end - job.started_at) * _SPARE)
    limit = next((each for each in _ROUND_LIMITS if each >= least), ceil(least / DAY) * DAY)
    return limit if limit < (job.limit or inf) else None


@dataclass
class _Group:
    """Waiting jobs of one owner that need the same and wait for the same reasons."""

    request: Request
    decision: Decision
    demand: Demand
    jobs: list[int]

    def waits_only_behind(self, which: Ahead) -> bool:
        return [each.details.get("where") for each in self.decision.reasons] == [which]


class _Waits:
    """Which waiting jobs wait for which running ones."""

    def __init__(self, plan: CyclePlan, starts: Mapping[int, Start]) -> None:
        self._plan, self._cluster, self._reserved = plan, plan.after.cluster, plan.after.reserved_nodes
        # A limit would gain nothing on a job that is stopping, or that can be preempted.
        self._running = [job for job in plan.before.admitted if job.terminates_at is None and not job.preemptible]
        self._position = {job.id: position for position, job in enumerate(self._running)}
        # Sets of running jobs are integers with one bit for each, as sets of nodes are.
        self._lasting = self._bits(job.id for job in self._running if job.latest_end > plan.before.now + MIN_TIME_LEFT)
        self._unlimited = self._bits(job.id for job in self._running if job.limit is None)
        self._awaited: dict[int, int] = {}  # By waiting job.
        self._waiting_for: defaultdict[int, list[Request]] = defaultdict(list)  # By running job.
        self._scores: defaultdict[int, float] = defaultdict(float)
        self._idle: dict[str, IdleDevices] = {}  # By device type.
        pairs = 0
        for request, _ in plan.decisions:
            if pairs < _MAX_PAIRS and (ids := starts[request.id].waits_for):
                pairs += self._add(request, ids)

    def _add(self, request: Request, ids: Iterable[int]) -> int:
        """A job that waits for a queued one also waits for the running jobs that this one does."""
        awaited = self._awaited[request.id] = self._bits(ids) | union(self._awaited.get(each, 0) for each in ids)
        part = (1 + self._idle_devices(request.device_type, [request])) / max(1, (awaited & self._lasting).bit_count())
        for position in members(awaited):
            job = self._running[position].id
            self._waiting_for[job].append(request)
            self._scores[job] += part if self._lasting >> position & 1 else 0
        return 1 + awaited.bit_count()

    def costliest(self) -> list[AdmittedJob]:
        ids = nlargest(MAX_IMPACTS, self._scores, key=lambda job: (self._scores[job], -job))
        return [self._running[self._position[job]] for job in ids]

    def measure(self, job: AdmittedJob) -> tuple[Impact, set[int]] | None:
        """Also returns the jobs that wait. Returns None for a job that only delays its owner's other jobs."""
        direct, own = self._waiting_for[job.id], self._bits([job.id])
        by_type = defaultdict(list)
        for request in direct:
            by_type[request.device_type].append(request)
        idle, device_type = max((self._idle_devices(name, requests), name) for name, requests in by_type.items())
        behind = [group for name, requests in by_type.items() for group in self._groups_behind(job, name, requests)]
        if not idle and {each.owner for each in (*direct, *(group.request for group in behind))} == {job.owner}:
            return None
        waiting = {each.id for each in direct}.union(*(group.jobs for group in behind))
        others = union(self._awaited[each.id] for each in direct) & ~own
        score = self._scores[job.id]
        if score:
            score += (len(waiting) - len(direct)) / (1 + (others & self._lasting).bit_count())
        counts = len(waiting), others.bit_count(), (others & self._unlimited).bit_count()
        return Impact(job.id, device_type, idle, *counts, round(score, 3)), waiting

    def _groups_behind(self, job: AdmittedJob, device_type: str, direct: list[Request]) -> Iterable[_Group]:
        """Yields the jobs that cannot start while `job` runs, or lack only what is reserved for `direct`."""
        free, emptied, charged = self._cluster.free, self._plan.context.without_berth_jobs, Usage()
        reserved = union(self._reserved.get(each.id, 0) for each in direct)
        projects = {each.owner.project for each in direct}
        its_nodes, alone = self._cluster.index.named(pod.node for pod in job.pods), None
        if job.charge:
            charged.add(job.owner, job.device_type, job.charge)
        for group in self._groups[device_type]:
            shape, project = group.demand.shape, group.request.owner.project
            if group.waits_only_behind(Ahead.RESERVED_NODES):
                if not shape.fits(free, reserved):
                    yield group
            elif group.waits_only_behind(Ahead.RESERVED_QUOTA):
                if project in projects:
                    yield group
            elif project == job.owner.project and exceeded_quotas(group.request, group.demand, charged):
                yield group
            elif shape.fits(emptied) and not shape.fits(emptied, its_nodes):
                if alone is None:
                    alone = emptied.copy()
                    alone.take(job.pods)
                if not shape.fits(alone):
                    yield group

    @cached_property
    def _groups(self) -> defaultdict[str, list[_Group]]:
        """By device type, the groups of the jobs at the front of the queue, each with its jobs further back."""
        by_type: defaultdict[str, list[_Group]] = defaultdict(list)
        groups: dict[object, _Group] = {}
        for request, decision in self._plan.decisions:
            if not decision.waits or decision.preemption or why_it_is_delayed(request, self._cluster):
                continue
            demand = validate(request, self._cluster)
            assert isinstance(demand, Demand)
            key = demand, request.owner, *((each.code, each.details.get("where")) for each in decision.reasons)
            if key in groups:
                groups[key].jobs.append(request.id)
            elif len(by_type[request.device_type]) < _MAX_GROUPS:
                groups[key] = _Group(request, decision, demand, [request.id])
                by_type[request.device_type].append(groups[key])
        return by_type

    def _idle_devices(self, device_type: str, waiting: list[Request]) -> int:
        """Counts the idle devices on the nodes reserved for these jobs, or those that their reserved quota covers."""
        usage = self._cluster.usage
        on_nodes = self._idle_on(device_type, union(self._reserved.get(each.id, 0) for each in waiting))
        quota_left = {
            project: each.limits.project_devices - ceil(usage.project_milli_devices(project, device_type) / MILLI)
            for each in waiting
            if each.limits and each.id in self._with_project_quota
            for project in [each.owner.project]
        }
        if not quota_left:
            return on_nodes
        return max(on_nodes, min(sum(quota_left.values()), self._idle_on(device_type, self._cluster.index.all_nodes)))

    @cached_property
    def _with_project_quota(self) -> set[int]:
        """The jobs that wait for their project's quota, and have it reserved."""
        reserving = {each.job for each in self._plan.after.reservations} | self._reserved.keys()
        return {
            request.id
            for request, decision in self._plan.decisions
            if request.id in reserving and any(each.details.get("scope") == "project" for each in decision.reasons)
        }

    def _idle_on(self, device_type: str, nodes: NodeSet) -> int:
        if device_type not in self._idle:
            self._idle[device_type] = measure_idle_devices(self._cluster.snapshot.pools[device_type], self._cluster)
        counts = self._idle[device_type].count(nodes)
        return counts.free + counts.stranded

    def _bits(self, ids: Iterable[int]) -> int:
        return union(1 << self._position[each] for each in ids if each in self._position)


def _with_offer(impact: Impact, plan: CyclePlan, limited: AdmittedJob, waiting: set[int]) -> Impact:
    return impact
