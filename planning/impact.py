"""What each running job costs the waiting ones, and what a time limit on it would gain them.

The effort is bounded by counts and not by time, so that the same cluster always gets the same answers.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from heapq import nlargest
from math import ceil, inf

from planning.availability import IdleDevices, measure_idle_devices
from planning.checks import Decision, Demand, exceeded_quotas, validate, why_it_is_delayed
from planning.cluster_state import RELEASE_ORDER, AdmittedJob
from planning.columns import NodeSet, members, union
from planning.cycle import CyclePlan, plan_cycle
from planning.cycle_state import CycleContext
from planning.estimator import Start
from planning.free_resources import FreeResources
from planning.ordering import QueueRules, Rank, ShareScore
from planning.promises import oldest_of_each_member
from planning.quota import MILLI, Usage
from planning.reasons import Ahead, Blocker
from planning.request import Request
from planning.runtimes import EstimateSource
from planning.shape import JobShape

HOUR, DAY = 3600, 24 * 3600
MIN_TIME_LEFT = HOUR  # An offered limit leaves the job at least this long.
_ROUND_LIMITS = tuple(hours * HOUR for hours in (2, 3, 4, 6, 8, 12, 18, 24, 36))  # Whole days follow.
_SPARE = 1.25  # An offered limit is at least this many times the job's usual run.

MAX_IMPACTS = 200
_MAX_PAIRS = 2000  # For each device type, of a job near the front of the queue and a job that it waits for.
_MAX_GROUPS = 300  # Of each device type's waiting jobs.
_TRIAL_FRONT = 50  # A trial looks at so many of the waiting jobs.
_MAX_TRIAL_EFFORT = 30_000  # A trial costs 1 for each node and admitted job, and more for each waiting job.
_EFFORT_OF_A_JOB = 30


@dataclass(frozen=True, slots=True)
class Impact:
    job: int
    device_type: str  # That of the idle devices.
    idle_devices: int
    waiting_jobs: int
    other_jobs: int  # The further running jobs that those wait for.
    unlimited_jobs: int  # How many of the other jobs have no time limit.
    score: float  # The job's own part of the idle devices and others' waiting jobs, or 0 if it ends soon.
    offered_limit: int | None = None
    stops_at: float | None = None  # When the job would reach the offered limit.
    starts_by: int | None = None  # With the offered limit, `starting_jobs` of the waiting jobs are promised this.
    starting_jobs: int = 0


def find_impacts(plan: CyclePlan, starts: Mapping[int, Start], longest_limit: float = inf) -> list[Impact]:
    """Returns the impacts of the costliest running jobs, the costliest first."""
    if not any(start.waits_for for start in starts.values()):
        return []
    waits = _Waits(plan, starts)
    found = [(job, *each) for job in waits.costliest() if (each := waits.measure(job))]
    found.sort(key=lambda each: (-each[1].score, each[0].id))
    impacts, trials = [], _Trials(plan)
    for job, impact, waiting in found:
        limit = offered_limit(job, plan.before.now)
        if limit is None or limit > longest_limit or job.starts_by is not None or trials.exhausted:
            impacts.append(impact)
        else:
            impacts.append(trials.add_offer(impact, job, limit, waiting))
    return impacts


def offered_limit(job: AdmittedJob, now: float) -> int | None:
    """Returns a round limit that leaves the job time to finish, or None if its own limit is no longer than that."""
    least = now - job.started_at + MIN_TIME_LEFT
    end, source = job.expected_end(now)
    if source not in (EstimateSource.TIME_LIMIT, EstimateSource.NONE):
        least = max(least, (end - job.started_at) * _SPARE)
    limit = next((each for each in _ROUND_LIMITS if each >= least), ceil(least / DAY) * DAY)
    return limit if limit < (job.limit or inf) else None


def _can_be_limited(job: AdmittedJob) -> bool:
    """A limit would gain nothing on a job that is stopping, or that can be preempted."""
    return job.terminates_at is None and not job.preemptible


@dataclass
class _Group:
    """Waiting jobs of one owner that need the same and wait for the same reasons."""

    request: Request
    decision: Decision
    demand: Demand
    jobs: list[int]
    spare_nodes: float  # No job on so few nodes can be the one that keeps these from fitting.

    def waits_only_behind(self, which: Ahead) -> bool:
        return [each.details.get("where") for each in self.decision.reasons] == [which]


class _Waits:
    """Which waiting jobs wait for which running ones."""

    def __init__(self, plan: CyclePlan, starts: Mapping[int, Start]) -> None:
        self._plan, self._cluster, self._reserved = plan, plan.after.cluster, plan.after.reserved_nodes
        self._running = [job for job in plan.before.admitted if _can_be_limited(job)]
        self._position = {job.id: position for position, job in enumerate(self._running)}
        self._lasting_ids = {job.id for job in self._running if job.latest_end > plan.before.now + MIN_TIME_LEFT}
        # Sets of running jobs are integers with one bit for each, as sets of nodes are.
        self._lasting = self._bits(self._lasting_ids)
        self._unlimited = self._bits(job.id for job in self._running if job.limit is None)
        self._awaited: dict[int, int] = {}  # By waiting job.
        self._waiting_for: defaultdict[int, list[Request]] = defaultdict(list)  # By running job.
        self._scores: defaultdict[int, float] = defaultdict(float)
        self._idle: dict[str, IdleDevices] = {}  # By device type.
        pairs: Counter[str] = Counter()
        for request, _ in plan.decisions:
            if pairs[request.device_type] < _MAX_PAIRS and (ids := starts[request.id].waits_for):
                pairs[request.device_type] += self._add(request, ids)

    def _add(self, request: Request, ids: Iterable[int]) -> int:
        if not (awaited := self._bits(ids)):
            return 0
        self._awaited[request.id] = awaited
        idle = self._idle_devices(request.device_type, [request])
        part = 1 / max(1, (awaited & self._lasting).bit_count())
        for position in members(awaited):
            job = self._running[position]
            self._waiting_for[job.id].append(request)
            self._scores[job.id] += (idle + (job.owner != request.owner)) * part if job.id in self._lasting_ids else 0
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
        if job.id in self._lasting_ids:
            further = {each for group in behind if group.request.owner != job.owner for each in group.jobs}
            score += len(further.difference(each.id for each in direct)) / (1 + (others & self._lasting).bit_count())
        counts = len(waiting), others.bit_count(), (others & self._unlimited).bit_count()
        return Impact(job.id, device_type, idle, *counts, round(score, 3)), waiting

    def _groups_behind(self, job: AdmittedJob, device_type: str, direct: list[Request]) -> Iterable[_Group]:
        """Yields the jobs that cannot start while `job` runs, and some that lack only what is reserved for `direct`.

        Of the latter, only as many count as the idle devices could run.
        """
        free, emptied, charged = self._cluster.free, self._plan.context.without_berth_jobs, Usage()
        reserved = union(self._reserved.get(each.id, 0) for each in direct)
        projects = {each.owner.project for each in direct if each.id in self._with_project_quota}
        if job.charge:
            charged.add(job.owner, job.device_type, job.charge)

        def is_blocked(group: _Group) -> bool:
            request, shape = group.request, group.demand.shape
            if request.owner.project == job.owner.project and exceeded_quotas(request, group.demand, charged):
                return True
            return group.spare_nodes < len(job.pods) and not shape.fits(beside_job())

        def is_kept_out(group: _Group) -> bool:
            if group.waits_only_behind(Ahead.RESERVED_NODES):
                return not group.demand.shape.fits(free, reserved)
            return group.waits_only_behind(Ahead.RESERVED_QUOTA) and group.request.owner.project in projects

        @cache
        def beside_job() -> FreeResources:
            left = emptied.copy()
            left.take(job.pods)
            return left

        idle = self._idle_devices(device_type, direct)
        for group in self._groups[device_type]:
            if is_blocked(group):
                yield group
            elif (devices := max(1, group.request.devices)) <= idle and is_kept_out(group):
                jobs = group.jobs[: idle // devices]
                idle -= devices * len(jobs)
                yield replace(group, jobs=jobs)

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
                groups[key] = _Group(request, decision, demand, [request.id], self._spare_nodes(demand.shape))
                by_type[request.device_type].append(groups[key])
        return by_type

    def _spare_nodes(self, shape: JobShape) -> float:
        domains = shape.fits(self._plan.context.without_berth_jobs)
        return max((each.workers.bit_count() - shape.nodes - shape.servers for each in domains), default=inf)

    def _idle_devices(self, device_type: str, waiting: list[Request]) -> int:
        """Counts the idle devices on the nodes reserved for these jobs, or those that their reserved quota covers."""
        usage = self._cluster.usage
        keeping = [each for each in waiting if each.id in self._with_nodes or each.id in self._with_project_quota]
        nodes = union(self._reserved.get(each.id, 0) for each in keeping)
        on_nodes = min(self._idle_on(device_type, nodes), sum(each.devices for each in keeping))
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
    def _with_nodes(self) -> set[int]:
        """The jobs that wait for nodes and have some reserved, unlike one that waits for its owner's quota or cap."""
        return {
            request.id
            for request, decision in self._plan.decisions
            if request.id in self._reserved and decision.waits and decision.reasons[-1].blocker is Blocker.NODES
        }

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


@dataclass(frozen=True)
class _SameOrder(QueueRules):
    """Keeps the order of the whole queue for a part of it. Fair share would order that part differently."""

    ranks: Mapping[int, Rank] = field(default_factory=dict)

    def rank(self, request: Request, now: float, share: ShareScore | None) -> Rank:
        return self.ranks[request.id]


class _Trials:
    """Plans the next cycle with one job's limit changed, for the front of the queue."""

    def __init__(self, plan: CyclePlan) -> None:
        self._plan, self._promises, self._effort = plan, plan.after.promises, 0
        self._queues: dict[frozenset[str], tuple[list[Request], set[int]]] = {}

    @property
    def exhausted(self) -> bool:
        return self._effort >= _MAX_TRIAL_EFFORT

    def add_offer(self, impact: Impact, job: AdmittedJob, limit: int, waiting: set[int]) -> Impact:
        """Returns the impact unchanged if the limit would not help, or if the waiting jobs are too far back."""
        queue, front = self._queue_for(frozenset({job.device_type, impact.device_type}))
        if front.isdisjoint(waiting):
            return impact
        offered = replace(impact, offered_limit=limit, stops_at=job.started_at + limit)
        promised = self._promises
        sooner = [
            latest
            for each, latest in self._starts(job, limit, queue, front & waiting).items()
            if each not in promised or latest < promised[each].latest
        ]
        if sooner:
            return replace(offered, starts_by=ceil(max(sooner) / 60) * 60, starting_jobs=len(sooner))
        return offered if impact.unlimited_jobs and waiting - promised.keys() else impact

    def _starts(self, job: AdmittedJob, limit: int, queue: list[Request], front: set[int]) -> dict[int, float]:
        """Returns the latest starts of the jobs in `front` that would get a promise, or start now."""
        cluster, queued = self._plan.after.cluster.copy(), {each.id for each in queue}
        limited = (replace(job, limit=limit) if each is job else each for each in cluster.admitted)
        cluster.admitted = sorted(limited, key=RELEASE_ORDER)
        promises = self._promises
        cluster.promises = {each: promise for each, promise in promises.items() if each in queued}
        # The jobs that are left out run on other nodes, so only their quota matters.
        others = [promise for each, promise in promises.items() if each not in queued]
        cluster.promises_elsewhere = [*cluster.promises_elsewhere, *others]
        self._effort += len(cluster.index.nodes) + len(cluster.admitted) + _EFFORT_OF_A_JOB * len(queue)

        trial = plan_cycle(cluster, queue, self._context)
        due = front & (self._oldest | promises.keys())  # A part of the queue has other oldest jobs than the whole.
        starts: dict[int, float] = {each: it.latest for each, it in trial.after.promises.items() if each in due}
        starting = {request.id for request, decision in trial.decisions if decision.placement}
        return starts | dict.fromkeys(starting & front, cluster.now + cluster.timing.start)

    def _queue_for(self, device_types: frozenset[str]) -> tuple[list[Request], set[int]]:
        """Returns the jobs that wait for these types' nodes and are at the front or have a promise, and the front."""
        if device_types not in self._queues:
            cluster, promises = self._plan.before, self._promises
            nodes = {name: cluster.index.in_pool(pool) for name, pool in cluster.snapshot.pools.items()}
            wanted = union(nodes.get(name, 0) for name in device_types)
            related = {name for name, each in nodes.items() if each & wanted}
            waiting = [
                request
                for request, decision in self._plan.decisions
                if request.device_type in related and (decision.counts_as_ahead or request.id in promises)
                if not decision.preemption  # The plan has taken these jobs' nodes already.
            ]
            front = {each.id for each in waiting[:_TRIAL_FRONT]}
            self._queues[device_types] = [each for each in waiting if each.id in front or each.id in promises], front
        return self._queues[device_types]

    @cached_property
    def _oldest(self) -> set[int]:
        return oldest_of_each_member(request for request, decision in self._plan.decisions if decision.waits)

    @cached_property
    def _context(self) -> CycleContext:
        plan, context = self._plan, copy(self._plan.context)
        ranks = {request.id: rank for rank, (request, _) in zip(plan.ranks, plan.decisions, strict=True)}
        context.rules = _SameOrder(**vars(context.rules), ranks=ranks)
        context.moves_promises = True  # A trial stands for a cycle that is committed.
        return context
