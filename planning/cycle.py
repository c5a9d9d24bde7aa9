"""Plans one scheduling cycle: orders the queue, and decides for each job in turn whether it starts."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

from planning.backfill import (
    BackfillReservation,
    StoredReservation,
    reserve_nearest_nodes,
    reserve_nodes,
    reserve_quota,
)
from planning.checks import (
    Decision,
    Demand,
    exceeded_quotas,
    quota_reasons,
    validate,
    why_it_is_delayed,
    why_volcano_would_wait,
)
from planning.cluster_state import MAX_UNBOUND_JOBS, AdmittedJob, ClusterState, Placement, Promise
from planning.columns import NodeSet
from planning.defaults import grow, roomy_nodes
from planning.fit import why_nodes_are_busy
from planning.free_resources import FreeResources, PodAssignment
from planning.ordering import FairShare, Ordering, QueueRules, Rank
from planning.preemption import Preemptor
from planning.reasons import Ahead, Blocker, Code, Reason, Verdict, jobs_ahead, reason
from planning.request import Request
from planning.reservations import ReservationSchedule
from planning.shape import FeasibleNodes, JobShape, least_free, pack


class CycleContext:
    """What stays the same throughout a cycle, and in the simulated cycles that follow it."""

    def __init__(self, cluster: ClusterState, rules: QueueRules | None = None) -> None:
        self.rules = rules or QueueRules()
        self.schedule = ReservationSchedule(self.rules.reservations, cluster)
        # Set if the inventory may be newer than the plan: the nodes that queued jobs wait for, and what was free then.
        self.awaited: tuple[NodeSet, FreeResources] | None = None
        self._cluster = cluster

    @cached_property
    def without_berth_jobs(self) -> FreeResources:
        return self._cluster.without_berth_jobs()

    def freed_since_plan(self, shape: JobShape, free: FreeResources) -> NodeSet:
        """These nodes are not offered to a new job, because the next cycle may give them to a queued one."""
        if self.awaited is None:
            return 0
        nodes, free_then = self.awaited
        return nodes & shape.feasible(free).workers & ~shape.feasible(free_then).workers


class Step(NamedTuple):
    """A job that changed the state for the jobs behind it, by starting, preempting or getting a reservation."""

    rank: Rank
    request: Request
    placement: Placement | None = None
    victims: tuple[int, ...] = ()
    reservation: StoredReservation | None = None
    promise: Promise | None = None  # A new promise, or an earlier one than the job had.


class CycleState:
    """The cluster part way through a cycle, with what the jobs so far have taken or reserved.

    `decide` is the one rule for whether a job starts. Forecasts, cycles, simulations and the commit all use it.
    """

    def __init__(self, cluster: ClusterState, context: CycleContext) -> None:
        self.cluster, self._context = cluster.copy(), context
        # Each device type has its own slots, so that a wait for one type delays no other.
        self.node_reservations: dict[str, BackfillReservation] = {}  # By slot.
        self._by_project: defaultdict[int, dict[str, BackfillReservation]] = defaultdict(dict)  # All, by slot.
        self._preemptor = Preemptor(cluster) if cluster.has_preemptible_jobs else None

    def decide(self, request: Request, planned: Sequence[PodAssignment] = ()) -> Decision:
        """With `planned`, the job may start only on those nodes."""
        cluster, now = self.cluster, self.cluster.now
        demand = validate(request, cluster)
        if isinstance(demand, Decision):
            return demand
        unplanned = cluster.index.all_nodes & ~cluster.index.named(pod.node for pod in planned) if planned else 0
        if not (domains := self._domains_to_start_in(request, demand, unplanned)):
            return Decision(Verdict.WILL_QUEUE) if planned else self._explain_wait(request, demand)
        reserved, schedule = self.node_reservations.values(), self._context.schedule
        later = [each.free for each in reserved if each.free and not each.ends_before_start(request, now)]
        pods = pack(
            demand.shape,
            domains,
            cluster.free,
            preferred=schedule.reserved_for(request.owner.project, now),
            later=later,
            planned=planned,
            last_resort=cluster.index.named(request.failed_on) | schedule.overlapped_nodes(request, now),
            roomy=roomy_nodes(request, demand.shape, cluster),
        )

        def has_quota(grown: Demand) -> bool:
            return not self._why_quota_is_short(request, grown)

        placement = grow(request, demand, pods, cluster, least_free(cluster.free, *later), has_quota, planned)
        return Decision(Verdict.STARTS_NOW, placement=placement)

    def verdict(self, request: Request) -> Verdict:
        """Returns the verdict of `decide`, without the cost of choosing nodes or finding reasons."""
        demand = validate(request, self.cluster)
        if isinstance(demand, Decision):
            return demand.verdict
        return Verdict.STARTS_NOW if self._domains_to_start_in(request, demand) else Verdict.WILL_QUEUE

    def apply(self, rank: Rank, request: Request, decision: Decision) -> Step | None:
        """Applies the decision. Returns None if it changes nothing for the jobs behind."""
        placement, victims = decision.preemption or (decision.placement, ())
        if placement:
            self.admit(request, placement, victims)
            return Step(rank, request, placement, tuple(victim.id for victim in victims))
        reservation = self._reserve_for(request, decision.reasons) if decision.waits else None
        return Step(rank, request, reservation=reservation) if reservation else None

    def admit(self, request: Request, placement: Placement, victims: Sequence[AdmittedJob] = ()) -> None:
        # The victims' resources are not released here, because no other job may start on them until they have ended.
        self.cluster.admit(request, placement)
        if self._preemptor:
            self._preemptor.record(placement.pods, victims)
        for reservation in self.reservations_affecting(request):
            if not reservation.ends_before_start(request, self.cluster.now):
                reservation.add(request, placement)

    def add_reservation(self, reservation: BackfillReservation) -> None:
        slot = reservation.slot
        if reservation.free:
            self.node_reservations[slot] = reservation
        self._by_project[reservation.project][f"{slot} with nodes" if reservation.free else slot] = reservation

    def reservations_affecting(self, request: Request) -> list[BackfillReservation]:
        of_project = self._by_project[request.owner.project].values()
        return [*self.node_reservations.values(), *(each for each in of_project if each.free is None)]

    @property
    def reserved_nodes(self) -> dict[int, NodeSet]:
        """By waiting job, the nodes that are booked or reserved for it."""
        return {each.job: each.nodes for each in self.node_reservations.values()}

    @property
    def reservations(self) -> list[BackfillReservation]:
        return [each for slots in self._by_project.values() for each in slots.values()]

    def _domains_to_start_in(self, request: Request, demand: Demand, excluded: NodeSet = 0) -> list[FeasibleNodes]:
        """Returns an empty list unless the job starts now. The cheapest checks come first."""
        shape, cluster = demand.shape, self.cluster
        nodes = shape.feasible(cluster.free)
        if not shape.has_enough(nodes) or why_it_is_delayed(request, cluster) or why_volcano_would_wait(shape, cluster):
            return []
        excluded |= self._context.schedule.excluded_nodes(request, cluster.now) | self._left_for_others(request, shape)
        domains = shape.by_domain(nodes, excluded)
        return [] if not domains or self._why_quota_is_short(request, demand) else domains

    def _explain_wait(self, request: Request, demand: Demand) -> Decision:
        shape, cluster, schedule = demand.shape, self.cluster, self._context.schedule
        own = (*why_it_is_delayed(request, cluster), *self._why_quota_is_short(request, demand))
        busy = why_nodes_are_busy(shape, cluster.free)
        if busy and (own or self._preemptor is None):
            return Decision(Verdict.WILL_QUEUE, own + busy)
        volcano = why_volcano_would_wait(shape, cluster)
        if cluster.unbound_jobs >= MAX_UNBOUND_JOBS:  # Nothing more starts in this cycle, whatever is reserved.
            return Decision(Verdict.WILL_QUEUE, own + (busy or volcano))

        reserved = schedule.excluded_nodes(request, cluster.now)
        excluded = reserved | self._left_for_others(request, shape)
        if not busy and shape.fits(cluster.free, excluded):
            return Decision(Verdict.WILL_QUEUE, own + volcano)
        may_preempt = not (own or volcano or request.preemptible)
        if may_preempt and self._preemptor and (plan := self._preemptor.plan(demand, excluded)):
            return Decision(Verdict.WILL_QUEUE, (reason(Code.PREEMPTING, jobs=len(plan.victims)),), preemption=plan)
        if busy:
            return Decision(Verdict.WILL_QUEUE, own + busy)
        if shape.fits(cluster.free, reserved):
            return Decision(Verdict.WILL_QUEUE, (*own, jobs_ahead(Ahead.RESERVED_NODES)))
        nodes = shape.feasible(cluster.free)
        why = schedule.why_excluded(request, cluster.now, nodes.workers | nodes.servers)
        return Decision(Verdict.WILL_QUEUE, (*own, why))

    def _why_quota_is_short(self, request: Request, demand: Demand) -> list[Reason]:
        if exceeded := exceeded_quotas(request, demand, self.cluster.usage):
            return quota_reasons(exceeded, demand.shape.pool)
        for each in self._by_project[request.owner.project].values():
            if not each.ends_before_start(request, self.cluster.now) and exceeded_quotas(request, demand, each.usage):
                return [jobs_ahead(Ahead.RESERVED_QUOTA)]
        return []

    def _left_for_others(self, request: Request, shape: JobShape) -> NodeSet:
        """Returns the nodes that the job may not use because jobs ahead of it need them."""
        nodes = self._context.freed_since_plan(shape, self.cluster.free)
        for each in self.node_reservations.values():
            if each.nodes & shape.schedulable and not each.ends_before_start(request, self.cluster.now):
                nodes |= each.excluded_nodes(shape, self.cluster.free)
        return nodes

    def _reserve_for(self, request: Request, reasons: tuple[Reason, ...]) -> StoredReservation | None:
        """Gives a waiting job a backfill reservation, unless an earlier job has its slot."""
        cluster, context, slot = self.cluster, self._context, request.device_type
        needs_nodes, needs_quota = reasons[-1].blocker is Blocker.NODES, reasons[0].code == Code.QUOTA_IN_USE
        if needs_nodes and needs_quota:
            # Such a job may wait very long. It has a slot of its own, so that the next job can reserve nodes too.
            slot = f"{slot} after quota"
        taken = self.node_reservations if needs_nodes else self._by_project[request.owner.project]
        if slot in taken or not (needs_nodes or needs_quota) or request.preemptible:
            return None
        if why_it_is_delayed(request, cluster):
            return None
        demand, overdue = validate(request, cluster), context.rules.overdue(request, cluster.now)
        assert isinstance(demand, Demand)
        reservation = None
        if needs_nodes:
            case = (request, demand, cluster, context.schedule, context.without_berth_jobs)
            reservation = reserve_nodes(*case) or (reserve_nearest_nodes(*case) if overdue else None)
        # Only the owner's own jobs can delay a job that waits for the owner's quota, so that needs no reservation.
        elif overdue or all(check.scope != "member" for check in exceeded_quotas(request, demand, cluster.usage)):
            reservation = reserve_quota(request, demand, cluster)
        if reservation is None:
            return None
        reservation.slot = slot
        self.add_reservation(reservation)
        return reservation.store()


@dataclass(frozen=True)
class CyclePlan:
    before: ClusterState
    context: CycleContext
    fair_share: FairShare | None
    ranks: list[Rank]  # In queue order, like `decisions`.
    decisions: list[tuple[Request, Decision]]
    steps: list[Step]
    after: CycleState
    repairs: dict[int, Promise | None] = field(default_factory=dict)  # By job, for promises that no longer fitted.
    broken: dict[int, Reason] = field(default_factory=dict)  # By job, for the repairs that cannot keep `latest`.


def plan_cycle(cluster: ClusterState, queue: Sequence[Request], context: CycleContext | None = None) -> CyclePlan:
    """Changes neither `cluster` nor anything outside the plan that it returns."""
    context = context or CycleContext(cluster)
    rules = context.rules
    fair_share = FairShare(queue, cluster, rules) if rules.ordering == Ordering.FAIR_SHARE else None
    scores = fair_share.scores if fair_share else {}
    ranked = sorted(((rules.rank(each, cluster.now, scores.get(each.id)), each) for each in queue), key=itemgetter(0))

    state, decisions, steps = CycleState(cluster, context), [], []
    for rank, request in ranked:
        decision = state.decide(request)
        decisions.append((request, decision))
        if step := state.apply(rank, request, decision):
            steps.append(step)
    return CyclePlan(cluster, context, fair_share, [rank for rank, _ in ranked], decisions, steps, state)
