"""The summary of a cycle that the scheduler publishes, and the view of it from which every forecast is answered."""

from bisect import bisect_right, insort
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

from planning.checkpoints import StartEstimator
from planning.checks import Decision, Demand, PreemptionPlan, validate
from planning.cluster_state import MAX_UNBOUND_JOBS, AdmittedJob, ClusterState, Placement, Promise, running_on
from planning.columns import union
from planning.cycle import CycleContext, CyclePlan, CycleState, Step
from planning.devices import unreported_card_use
from planning.free_resources import FreeResources, PodAssignment, SerializedFree, split_counted_pods
from planning.index import get_index
from planning.next_scores import NextScores
from planning.ordering import Ordering, QueueRules, Rank, ShareScore
from planning.quota import Owner, ProjectUsage, Usage
from planning.reasons import Ahead, Basis, Blocker, Code, Reason, Verdict, jobs_ahead
from planning.request import CANDIDATE_ID, Request
from planning.reservations import ReservedNodes
from planning.simulation import Start, build_start
from planning.snapshot import Amounts, Snapshot

CountedPods = Callable[[int, int], Amounts]  # Returns, by node, the pods of a job's attempt that the snapshot counts.

_MAX_CACHED_STATES = 32
_RANK = attrgetter("rank")


class AssumedPods(NamedTuple):
    """The planned pods of an attempt, of which the inventory does not count all yet."""

    job: int
    attempt: int
    pods: tuple[PodAssignment, ...]


class CommittedAdmission(NamedTuple):
    """An attempt that was committed after a snapshot was read. Its request says only whose it is and when it ends."""

    request: Request
    attempt: int
    placement: Placement


@dataclass(frozen=True)
class PlanSummary:
    """The part of a plan that decides a new job's verdict. It lists neither all queued nor all running jobs."""

    ordering: Ordering
    max_wait: int | None
    reservations: list[ReservedNodes]  # Each has its nodes chosen and named.

    # The cluster before the cycle, apart from the inventory.
    usage: dict[int, ProjectUsage]
    unreported: list[PodAssignment]  # What pods use that no inventory will ever report.
    assumed: list[AssumedPods]
    preemptible: list[AdmittedJob]  # If there are any, this also has the jobs that are stopping.
    admitted_by_array: dict[int, int]
    unbound_jobs: int
    blocked_projects: dict[int, Reason]
    promises: list[Promise]
    promises_elsewhere: list[Promise]

    # What the cycle decided. Its commit may still turn down any step.
    steps: list[Step]
    waiting: dict[str, list[Rank]]  # By device type, in queue order.
    scores: dict[Owner, ShareScore]  # Under fair share, the score of each member's next job.
    weights: dict[int, float]

    layout: str
    awaited_types: list[str]  # The device types for whose nodes some job waits.
    free: SerializedFree  # Before the cycle, in that layout. Empty if no type is awaited.


def summarize(
    plan: CyclePlan,
    *,
    unreported: Iterable[PodAssignment] = (),
    assumed: Iterable[AssumedPods] = (),
    owners: Sequence[Owner] = (),
) -> PlanSummary:
    """`unreported` and `assumed` are the pods that the plan's cluster state counts besides its snapshot."""
    cluster, rules = plan.before, plan.context.rules
    waiting, awaited = defaultdict(list), set()
    for rank, (request, decision) in zip(plan.ranks, plan.decisions, strict=True):
        if decision.counts_as_ahead:
            waiting[request.device_type].append(rank)
            if decision.reasons[0].blocker is Blocker.NODES:
                awaited.add(request.device_type)
    admitted = cluster.admitted if cluster.has_preemptible_jobs else []
    return PlanSummary(
        ordering=rules.ordering,
        max_wait=rules.max_wait,
        reservations=plan.context.schedule.with_named_nodes(),
        usage=cluster.usage.by_project,
        unreported=list(unreported),
        assumed=list(assumed),
        preemptible=[job for job in admitted if job.preemptible or job.terminates_at is not None],
        admitted_by_array=dict(cluster.admitted_by_array),
        unbound_jobs=cluster.unbound_jobs,
        blocked_projects=dict(cluster.blocked_projects),
        promises=list(cluster.promises.values()),
        promises_elsewhere=list(cluster.promises_elsewhere),
        # A stored promise keeps its room until its move is committed, and a view learns of that from the database.
        steps=[step for step in plan.steps if not (step.promise and step.request.id in cluster.promises)],
        waiting=dict(waiting),
        scores={owner: plan.fair_share.score_next_job(owner) for owner in owners} if plan.fair_share else {},
        weights=dict(rules.weights),
        layout=cluster.index.layout,
        awaited_types=sorted(awaited),
        free=cluster.free.serialize(plan.after.cluster.free.resources) if awaited else {},
    )


class PlanView:
    """A plan summary applied to the newest inventory, followed by what has been submitted and committed since.

    To decide a candidate, it replays the steps of the jobs ahead of it. Those are intentions, which only take room.
    Committed admissions and promises count whatever their rank. A view is not thread-safe.
    """

    def __init__(
        self,
        summary: PlanSummary,
        snapshot: Snapshot,
        counted: CountedPods = lambda job, attempt: {},
        *,
        now: float,
        stale: bool = False,
        previous: "PlanView | None" = None,
    ) -> None:
        """`previous` is a view of the same summary on an older snapshot. What was added to it carries over."""
        self.summary, self._counted, self._index = summary, counted, get_index(snapshot)
        assumed = [pod for job, attempt, pods in summary.assumed for pod in self._uncounted(job, attempt, pods)]
        self.before = ClusterState(
            snapshot,
            now=now,
            usage=Usage(summary.usage),
            assumed=[*summary.unreported, *assumed],
            admitted=summary.preemptible,
            unbound_jobs=summary.unbound_jobs,
            stale=stale,
            blocked_projects=summary.blocked_projects,
            promises=previous.before.promises.values() if previous else summary.promises,
            promises_elsewhere=previous.before.promises_elsewhere if previous else summary.promises_elsewhere,
        )
        self.before.admitted_by_array = Counter(summary.admitted_by_array)
        same_nodes = previous and previous._index.base is self._index.base
        self.context: CycleContext = previous.context if previous and same_nodes else self._build_context()
        self._steps: list[Step] = list(previous._steps if previous else summary.steps)
        waiting = previous._waiting if previous else summary.waiting
        self._waiting: dict[str, list[Rank]] = {name: list(ranks) for name, ranks in waiting.items()}
        self._admissions: dict[int, CommittedAdmission] = dict(previous._admissions) if previous else {}  # By job.
        self._scores: NextScores = previous._scores.copy() if previous else NextScores(summary.scores, summary.weights)
        self._states: dict[int, CycleState] = {}  # A cache, by the number of steps replayed.

    @property
    def after(self) -> ClusterState:
        return self._replay(len(self._steps)).cluster

    @property
    def queued_jobs(self) -> set[int]:
        """The ids of the jobs that the view counts as waiting or as about to start."""
        waiting = (int(rank[-1]) for ranks in self._waiting.values() for rank in ranks)
        return {*waiting, *(step.request.id for step in self._steps)}

    def state_for(self, candidate: Request) -> CycleState:
        """Returns the state of the cycle when the candidate's turn would come."""
        return self._replay(self._steps_ahead(candidate))

    def verdict(self, candidate: Request) -> Verdict:
        return self.state_for(candidate).verdict(candidate)

    def decide(self, candidate: Request) -> Decision:
        """Returns what the next cycle would decide if this job were submitted now."""
        state = self.state_for(candidate)
        decision = state.decide(candidate)
        starting = state.cluster.unbound_jobs - self.before.unbound_jobs - len(self._admissions)
        unexplained = decision.waits and all(each.code != Code.JOBS_AHEAD for each in decision.reasons)
        if starting and unexplained and self._replay(0).verdict(candidate) == Verdict.STARTS_NOW:
            return decision._replace(reasons=(jobs_ahead(Ahead.STARTING, starting), *decision.reasons))
        return decision

    def place_array(self, first: Request, size: int) -> list[Placement]:
        """Returns a placement for each job of an array if all of them start now, and otherwise none."""
        if size > min(first.array_cap or size, MAX_UNBOUND_JOBS) or self.verdict(first) != Verdict.STARTS_NOW:
            return []
        # Under fair share each job lowers the rank of the next, so any queued job may be ahead of the last.
        takes_turns = size > 1 and self.summary.ordering == Ordering.FAIR_SHARE
        state, placements = self._build_state(len(self._steps) if takes_turns else self._steps_ahead(first)), []
        for number in range(size):
            request = first.replace(id=CANDIDATE_ID + number)
            if (placement := state.decide(request).placement) is None:
                return []
            state.admit(request, placement)
            placements.append(placement)
        return placements

    def has_freed_nodes_for(self, request: Request) -> bool:
        """Returns whether nodes that fit the job have come free since the cycle, so that the next may start it."""
        demand = validate(request, self.before)
        return isinstance(demand, Demand) and bool(self.context.freed_since_plan(demand.shape, self.before.free))

    def estimate_start(
        self, candidate: Request, decision: Decision, load_estimator: Callable[[], StartEstimator | None]
    ) -> Start:
        now = self.before.now
        if candidate.delay:
            return Start(None, Basis.NOT_ELIGIBLE)
        rank, simulated = self.rank(candidate), None
        ahead = bisect_right(self._waiting.get(candidate.device_type, ()), rank)
        if decision.preemption:
            simulated = Start(self._end_of_preemption(candidate, decision.preemption), Basis.GRACE_PERIOD)
        elif decision.waits and (estimator := load_estimator()):
            simulated = estimator.estimate(candidate, decision, rank, ahead, self.before)
        return build_start(decision, simulated, now, ahead + 1)

    def add(self, request: Request) -> None:
        """Adds a job that was submitted after the cycle. Only the next cycle can give it a backfill reservation."""
        rank, ahead = self.rank(request), self._steps_ahead(request)
        state = self._replay(ahead)
        decision = state.decide(request)
        self._scores.add(request, self.before)
        if decision.counts_as_ahead:
            insort(self._waiting.setdefault(request.device_type, []), rank)
        if decision.placement:
            self._steps.insert(ahead, step := Step(rank, request, decision.placement))
            self._apply(step, state)
            self._states = {steps: each for steps, each in self._states.items() if steps < ahead} | {ahead + 1: state}

    def add_admissions(self, admissions: Sequence[CommittedAdmission]) -> None:
        """Counts attempts that were committed after the cycle's snapshot, in place of their jobs' steps."""
        counted = {*self._admissions, *(step.request.id for step in self._steps)} if admissions else set()
        for each in admissions:
            if each.request.id in counted:
                self._states.clear()
            self._admissions[each.request.id] = each
            for state in self._states.values():
                self._admit(each, state)

    def add_promise(self, promise: Promise, *, elsewhere: bool = False) -> None:
        """Counts a promise that was stored after the cycle's snapshot, in place of its job's earlier one."""
        self._admissions.pop(promise.job, None)  # The job has been requeued since.
        if elsewhere:
            others = (each for each in self.before.promises_elsewhere if each.job != promise.job)
            self.before.promises_elsewhere = [*others, promise]
        else:
            self.before.promises[promise.job] = promise
        self._states.clear()

    def set_clock(self, now: float) -> None:
        self.before.now = now
        for state in self._states.values():
            state.cluster.now = now

    def rank(self, request: Request) -> Rank:
        return self.context.rules.rank(request, self.before.now, self._scores.get(request.owner))

    def _end_of_preemption(self, candidate: Request, preemption: PreemptionPlan) -> float:
        """Besides its own victims, a job waits for those of the jobs ahead of it and for jobs that are stopping."""
        now, nodes = self.before.now, {pod.node for pod in preemption.placement.pods}
        victims = {victim.id for victim in preemption.victims}
        victims.update(*(step.victims for step in self._steps[: self._steps_ahead(candidate)]))
        jobs = list(running_on(nodes, self.before.admitted))
        stopping = [job.terminates_at for job in jobs if job.terminates_at is not None]
        return max([now, *stopping, *(now + job.grace for job in jobs if job.id in victims)])

    def _steps_ahead(self, request: Request) -> int:
        return bisect_right(self._steps, self.rank(request), key=_RANK) if self._steps else 0

    def _replay(self, steps: int) -> CycleState:
        if steps in self._states:
            return self._states[steps]
        if len(self._states) >= _MAX_CACHED_STATES:
            self._states.popitem()
        state = self._states[steps] = self._build_state(steps)
        return state

    def _build_state(self, steps: int) -> CycleState:
        state, admissions = CycleState(self.before, self.context), dict(self._admissions)
        for number, step in enumerate(self._steps):
            # An admission keeps its step's place, because the backfill reservations after that step count it already.
            if step.placement and step.request.id in admissions:
                self._admit(admissions.pop(step.request.id), state)
            elif number < steps:
                self._apply(step, state)
        for each in admissions.values():
            self._admit(each, state)
        return state

    def _apply(self, step: Step, state: CycleState) -> None:
        if step.reservation:
            state.add_reservation(step.reservation.restore(self._index))
        elif step.placement:
            stopped = [job for job in self.before.admitted if job.id in step.victims] if step.victims else ()
            # Under another id, the job leaves its promise booked. That room is its own until its start is committed.
            state.admit(step.request.replace(id=-step.request.id), step.placement, stopped)

    def _admit(self, admission: CommittedAdmission, state: CycleState) -> None:
        request, attempt, placement = admission
        pods = self._uncounted(request.id, attempt, placement.pods)
        state.admit(request, Placement(pods, placement.charge, self.before.limit_charges(request, placement)))

    def _uncounted(self, job: int, attempt: int, planned: Iterable[PodAssignment]) -> tuple[PodAssignment, ...]:
        if not (counted := self._counted(job, attempt)):
            return tuple(planned)
        found, missing = split_counted_pods(planned, counted)
        return (*missing, *unreported_card_use(found, self._index))

    def _build_context(self) -> CycleContext:
        summary, index, pools = self.summary, self._index, self.before.snapshot.pools
        rules = QueueRules(summary.ordering, summary.max_wait, reservations=summary.reservations)
        context = CycleContext(self.before, rules)
        if summary.awaited_types and summary.layout == index.layout:
            nodes = union(index.in_pool(pools[name]) for name in pools.keys() & summary.awaited_types)
            context.awaited = nodes, FreeResources.deserialize(index, summary.free)
        return context
