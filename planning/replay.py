"""Runs a trace of jobs through the planner on a virtual clock. Pods start and stop without delay."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from heapq import heappop, heappush
from itertools import chain, count
from math import inf
from operator import attrgetter

from planning.cluster_state import MAX_UNBOUND_JOBS, NO_ALLOWANCES, AdmittedJob, ClusterState, Timing, all_pods
from planning.cycle import CyclePlan, plan_cycle
from planning.cycle_state import CycleContext
from planning.estimator import Start, StartEstimator
from planning.ordering import Ordering, PastUse, QueueRules, Use, use_so_far
from planning.promises import oldest_of_each_member
from planning.published import PlanView, summarize
from planning.quota import Owner
from planning.reasons import Verdict
from planning.request import Request
from planning.runtimes import PROJECT_RUNS_KEPT, SIMILAR_RUNS_KEPT, History, PastRun, ascending_seconds
from planning.simulation import Simulation
from planning.snapshot import Snapshot


@dataclass
class Run:
    """One job of a trace. The replay fills in the fields from `refused` on."""

    request: Request
    arrives: float
    seconds: float
    work: Hashable = None  # Jobs with the same value count as similar.
    succeeds: bool = True
    gets_forecast: bool = False  # A forecast costs more than a cycle, so in a long trace only some jobs get one.

    refused: bool = False
    forecast: Start | None = None
    started: float | None = None
    was_oldest: bool = False  # It waited as its owner's oldest job of its type, and so was due a promise.
    promised: int | None = None  # The first `latestStart`.
    withdrawn: bool = False  # A cycle found that the promise could not be kept.

    @property
    def broke_promise(self) -> bool:
        return self.withdrawn or (self.promised is not None and (self.started or inf) > self.promised)


@dataclass
class Replay:
    snapshot: Snapshot
    rules: QueueRules
    half_life: float = 7 * 24 * 3600
    timing: Timing = NO_ALLOWANCES
    on_plan: Callable[[CyclePlan], None] = lambda plan: None  # Called with each plan before it is carried out.
    _waiting: dict[int, Run] = field(default_factory=dict)
    _running: dict[AdmittedJob, Run] = field(default_factory=dict)
    _ends: list[tuple[float, int, AdmittedJob]] = field(default_factory=list)
    _ties: Iterator[int] = field(default_factory=count)
    _past_use: dict[tuple[Owner, str], tuple[Use, float]] = field(default_factory=dict)
    _past_runs: defaultdict[Hashable, tuple[PastRun, ...]] = field(default_factory=lambda: defaultdict(tuple))
    _project_runs: defaultdict[int, tuple[int, ...]] = field(default_factory=lambda: defaultdict(tuple))

    def run(self, trace: Sequence[Run]) -> None:
        arrivals = deque(sorted(trace, key=lambda run: (run.arrives, run.request.id)))
        self._cluster = cluster = ClusterState(self.snapshot, timing=self.timing)
        moment = arrivals[0].arrives if arrivals else inf
        while moment < inf:
            cluster.advance(moment)
            while self._ends and self._ends[0][0] <= moment:
                self._end(heappop(self._ends)[2])
            while arrivals and arrivals[0].arrives <= moment:
                self._submit(arrivals.popleft())
            moment = min(self._run_cycle(), arrivals[0].arrives if arrivals else inf)

    def _submit(self, run: Run) -> None:
        if run.gets_forecast:
            plan, cluster, candidate = self._plan(), self._cluster, run.request.replace(history=self._history(run))
            summary = summarize(plan, unreported=all_pods(cluster.admitted), owners=[candidate.owner])
            view = PlanView(summary, self.snapshot, now=cluster.now)

            def simulate() -> StartEstimator:
                return StartEstimator(Simulation(plan).store(), self.snapshot)

            decision = view.decide(candidate)
            run.forecast = view.estimate_start(candidate, decision, simulate, view.find_promise(candidate, decision))
        run.request = run.request.replace(waiting_since=run.arrives)
        self._waiting[run.request.id] = run

    def _run_cycle(self) -> float:
        """Returns when the next cycle is due."""
        cluster = self._cluster
        due: list[float] = []
        if self._waiting:
            plan = self._plan()
            self.on_plan(plan)
            self._carry_out(plan)
            graces = {job.grace + 2 * self.timing.stop for job in cluster.admitted if job.preemptible} | {0}
            due = [each.start - grace for each in plan.after.timeline.bookings.values() for grace in graces]
            due = [moment for moment in due if moment > cluster.now] + [plan.context.schedule.next_end(cluster.now)]
        if cluster.unbound_jobs >= MAX_UNBOUND_JOBS:
            return cluster.now
        return min([*due, self._ends[0][0] if self._ends else inf])

    def _carry_out(self, plan: CyclePlan) -> None:
        cluster = self._cluster
        cluster.promises = plan.after.promises
        for job in oldest_of_each_member(request for request, decision in plan.decisions if decision.waits):
            self._waiting[job].was_oldest = True
        for job, promise in cluster.promises.items():
            self._waiting[job].promised = self._waiting[job].promised or promise.latest
        for job in plan.broken:
            self._waiting[job].withdrawn = True
        for request, decision in plan.decisions:
            if decision.verdict == Verdict.REFUSED:
                self._waiting.pop(request.id).refused = True
            elif decision.placement:
                run = self._waiting.pop(request.id)
                run.started = cluster.now
                self._run_until(cluster.admit(request, decision.placement), run, cluster.now + run.seconds)
        for victim in sorted(plan.victims, key=attrgetter("id")):
            self._run_until(cluster.stop(victim), self._running.pop(victim), cluster.now + victim.grace)

    def _run_until(self, job: AdmittedJob, run: Run, end: float) -> None:
        self._running[job] = run
        heappush(self._ends, (min(end, job.latest_end), next(self._ties), job))

    def _end(self, job: AdmittedJob) -> None:
        if (run := self._running.pop(job, None)) is None:
            return  # The job was preempted before this end.
        now = self._cluster.now
        self._cluster.release(job)
        if job.charge:
            use, as_of = self._past_use.get((job.owner, job.device_type), (Use(), now))
            added = Use.of_run(job.charge, now - job.started_at, self.half_life)
            self._past_use[job.owner, job.device_type] = use.aged(now - as_of, self.half_life).plus(added), now
        if job.terminates_at is not None:
            self._waiting[job.id], run.started = run, None
        elif run.succeeds:
            past = PastRun(job.device_type, run.request.devices, round(now - job.started_at))
            for key, most in (((job.owner, run.work), SIMILAR_RUNS_KEPT), (job.owner.project, PROJECT_RUNS_KEPT)):
                self._past_runs[key] = (*self._past_runs[key], past)[-most:]
            self._project_runs[job.owner.project] = ascending_seconds(self._past_runs[job.owner.project])

    def _plan(self) -> CyclePlan:
        cluster, rules, histories = self._cluster, self.rules, {}
        for run in self._waiting.values():
            if (key := (run.request.owner, run.work)) not in histories:
                histories[key] = self._history(run)
            if run.request.history != histories[key]:
                run.request = run.request.replace(history=histories[key])
        if rules.ordering == Ordering.FAIR_SHARE:
            uses = self._past_use.items()
            ended = ((*key, use.aged(cluster.now - as_of, self.half_life)) for key, (use, as_of) in uses)
            rules = replace(rules, past_use=PastUse(chain(ended, use_so_far(cluster, self.half_life))))
        return plan_cycle(cluster, [run.request for run in self._waiting.values()], CycleContext(cluster, rules))

    def _history(self, run: Run) -> History:
        owner = run.request.owner
        return History(self._past_runs[owner, run.work], self._project_runs[owner.project])
