"""Runs a history of jobs through the planner on a virtual clock. Pods start and stop without delay."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from heapq import heappop, heappush
from itertools import chain, count
from math import inf

from planning.cluster_state import MAX_UNBOUND_JOBS, AdmittedJob, ClusterState
from planning.ordering import Ordering, PastUse, QueueRules, Use, use_so_far
from planning.outlook import CyclePlan, plan_cycle
from planning.quota import Owner
from planning.reasons import Verdict
from planning.request import Request
from planning.runtimes import PROJECT_RUNS_KEPT, SIMILAR_RUNS_KEPT, History, PastRun, project_estimate
from planning.simulation import Start, start_of
from planning.snapshot import Snapshot


@dataclass
class Run:
    """One job of a trace, and what became of it. Jobs with the same `work` count as similar."""

    request: Request
    arrives: float
    seconds: float
    work: Hashable = None
    succeeds: bool = True
    asks_when: bool = False  # Forecasts cost more than passes, so a long trace asks for only some.

    refused: bool = False
    told: Start | None = None
    started: float | None = None


@dataclass
class Replay:
    """`watch` sees each pass before it is carried out."""

    snapshot: Snapshot
    rules: QueueRules
    half_life: float = 7 * 24 * 3600
    watch: Callable[[CyclePlan], None] = lambda outlook: None
    _waiting: dict[int, Run] = field(default_factory=dict)
    _running: dict[AdmittedJob, Run] = field(default_factory=dict)
    _ends: list[tuple[float, int, AdmittedJob]] = field(default_factory=list)
    _ties: Iterator[int] = field(default_factory=count)
    _past: dict[tuple[Owner, str], tuple[Use, float]] = field(default_factory=dict)
    _runs: defaultdict[Hashable, tuple[PastRun, ...]] = field(default_factory=lambda: defaultdict(tuple))

    def run(self, trace: Sequence[Run]) -> None:
        """Fills in each run. A job that can never start is left without a start."""
        arrivals = deque(sorted(trace, key=lambda run: (run.arrives, run.request.id)))
        self._ledger = ledger = ClusterState(self.snapshot)
        moment = arrivals[0].arrives if arrivals else inf
        while moment < inf:
            ledger.advance(moment)
            while self._ends and self._ends[0][0] <= moment:
                self._end(heappop(self._ends)[2])
            while arrivals and arrivals[0].arrives <= moment:
                self._arrive(arrivals.popleft())
            moment = min(self._admit(), arrivals[0].arrives if arrivals else inf)

    def _arrive(self, run: Run) -> None:
        if run.asks_when:
            outlook, newcomer = self._plan(), replace(run.request, history=self._history(run))
            run.told = start_of(newcomer, outlook.decide(newcomer), outlook)
        run.request = replace(run.request, waiting_since=run.arrives)
        self._waiting[run.request.id] = run

    def _admit(self) -> float:
        """Returns when another pass is due."""
        ledger, wake_ups = self._ledger, []
        if self._waiting:
            outlook = self._plan()
            self.watch(outlook)
            self._carry_out(outlook)
            wake_ups.append(outlook.ground.calendar.next_end(ledger.now))
        if ledger.unbound_jobs >= MAX_UNBOUND_JOBS:
            return ledger.now
        return min([*wake_ups, self._ends[0][0] if self._ends else inf])

    def _carry_out(self, outlook: CyclePlan) -> None:
        ledger = self._ledger
        for request, decision in outlook.in_order:
            if decision.verdict == Verdict.REFUSED:
                self._waiting.pop(request.id).refused = True
            elif decision.placement:
                run = self._waiting.pop(request.id)
                run.started = ledger.now
                self._keep_running(ledger.take(request, decision.placement), run, ledger.now + run.seconds)
            for victim in decision.claim.victims if decision.claim else ():
                self._keep_running(ledger.stop(victim), self._running.pop(victim), ledger.now + victim.grace)

    def _keep_running(self, tenant: AdmittedJob, run: Run, until: float) -> None:
        self._running[tenant] = run
        heappush(self._ends, (min(until, tenant.latest_end), next(self._ties), tenant))

    def _end(self, tenant: AdmittedJob) -> None:
        if (run := self._running.pop(tenant, None)) is None:
            return  # It was preempted before its end.
        now = self._ledger.now
        self._ledger.release(tenant)
        if tenant.charge:
            use, as_of = self._past.get((tenant.owner, tenant.device_type), (Use(), now))
            its_own = Use.of_run(tenant.charge, now - tenant.since, self.half_life)
            self._past[tenant.owner, tenant.device_type] = use.aged(now - as_of, self.half_life).plus(its_own), now
        if tenant.gone_by is not None:
            self._waiting[tenant.id], run.started = run, None
        elif run.succeeds:
            past = PastRun(tenant.device_type, run.request.devices, round(now - tenant.since))
            for key, most in (((tenant.owner, run.work), SIMILAR_RUNS_KEPT), (tenant.owner.project, PROJECT_RUNS_KEPT)):
                self._runs[key] = (*self._runs[key], past)[-most:]

    def _plan(self) -> CyclePlan:
        ledger, rules, histories = self._ledger, self.rules, {}
        for run in self._waiting.values():
            if (key := (run.request.owner, run.work)) not in histories:
                histories[key] = self._history(run)
            if run.request.history != histories[key]:
                run.request = replace(run.request, history=histories[key])
        if rules.ordering == Ordering.FAIR_SHARE:
            ended = ((*key, use.aged(ledger.now - as_of, self.half_life)) for key, (use, as_of) in self._past.items())
            rules = replace(rules, past_use=PastUse(chain(ended, use_so_far(ledger, self.half_life))))
        return plan_cycle(ledger, [run.request for run in self._waiting.values()], rules)

    def _history(self, run: Run) -> History:
        owner = run.request.owner
        return History(self._runs[owner, run.work], project_estimate(self._runs[owner.project], None))
