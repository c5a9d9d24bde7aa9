"""The cluster part way through a scheduling cycle, and the rule for whether the next job starts."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from math import ceil, inf

from planning.backfill import (
    BackfillReservation,
    Slot,
    SlotSearch,
    StoredReservation,
    by_latest_end,
    by_likely_end,
    reserve_nearest_nodes,
    reserve_nodes,
    reserve_quota,
)
from planning.checks import (
    Decision,
    Demand,
    PreemptionPlan,
    exceeded_in_project,
    exceeded_quotas,
    quota_reasons,
    validate,
    waits_for_external_use,
    why_it_is_delayed,
    why_volcano_would_wait,
)
from planning.cluster_state import MAX_UNBOUND_JOBS, AdmittedJob, Booking, ClusterState, Placement, Promise
from planning.columns import NodeSet
from planning.defaults import grow, roomy_nodes
from planning.fit import why_nodes_are_busy
from planning.free_resources import FreeResources, PodAssignment
from planning.ordering import QueueRules
from planning.preemption import Preemptor
from planning.profile import FOREVER
from planning.promises import (
    build_booking,
    build_timeline,
)
from planning.reasons import Ahead, Blocker, Code, Reason, Verdict, jobs_ahead, reason
from planning.request import Request
from planning.reservations import ReservationSchedule
from planning.shape import FeasibleNodes, JobShape, least_free, pack
from planning.timeline import Timeline, end_after

_LONG_WAIT = 24 * 3600  # A guess at which nodes will be empty first is not followed further ahead than this.


class CycleContext:
    """What stays the same throughout a cycle.

    A plan that will not be committed must not move promises, because nothing may be decided on such a move.
    """

    def __init__(self, cluster: ClusterState, rules: QueueRules | None = None, *, moves_promises: bool = True) -> None:
        self.rules, self.moves_promises = rules or QueueRules(), moves_promises
        self.schedule = ReservationSchedule(self.rules.reservations, cluster)
        # Set if the inventory may be newer than the plan: the nodes that queued jobs wait for, and what was free then.
        self.awaited: tuple[NodeSet, FreeResources] | None = None
        self.knows_admitted_jobs = True  # A view of a published plan does not.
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


class CycleState:
    """The cluster part way through a cycle, with what the jobs so far have taken, booked or reserved.

    `decide` is the one rule for whether a job starts. Forecasts, cycles and the commit all use it.
    """

    def __init__(self, cluster: ClusterState, context: CycleContext, timeline: Timeline | None = None) -> None:
        """Without a timeline, the cluster's promises are booked as they are stored."""
        self.cluster, self.context, self.timeline = cluster.copy(), context, timeline or build_timeline(cluster)
        for promise in () if timeline else cluster.promises.values():
            self.timeline.book(promise)
        # Each device type has its own slots, so that a wait for one type delays no other.
        self.node_reservations: dict[str, BackfillReservation] = {}  # By slot.
        self._by_project: defaultdict[int, dict[str, BackfillReservation]] = defaultdict(dict)  # All, by slot.
        self._limit_reservations: list[BackfillReservation] = []  # Those without nodes that reserve a cluster limit.
        self._preemptor = Preemptor(cluster) if cluster.has_preemptible_jobs else None

    @property
    def promises(self) -> dict[int, Promise]:
        return {job: each for job, each in self.timeline.bookings.items() if isinstance(each, Promise)}

    @property
    def reservations(self) -> list[BackfillReservation]:
        return [each for slots in self._by_project.values() for each in slots.values()]

    @property
    def reserved_nodes(self) -> dict[int, NodeSet]:
        """By waiting job, the nodes that are booked or reserved for it."""
        nodes = defaultdict(int, {job: self._nodes_of(each) for job, each in self.timeline.bookings.items()})
        for each in self.node_reservations.values():
            nodes[each.job] |= each.nodes
        return dict(nodes)

    # Whether a job starts now.

    def decide(self, request: Request, planned: Sequence[PodAssignment] = ()) -> Decision:
        """With `planned`, the job may start only on those nodes."""
        cluster = self.cluster
        demand = validate(request, cluster)
        if isinstance(demand, Decision):
            return demand
        own = self.timeline.bookings.get(request.id)
        if own is None or not demand.shape.has_enough(demand.shape.feasible(cluster.free)):
            return self._decide(request, demand, planned, own)
        with self._without(own):
            return self._decide(request, demand, planned, own)

    def verdict(self, request: Request) -> Verdict:
        """Returns the verdict for a job that has no booking, without the cost of choosing nodes or finding reasons."""
        demand = validate(request, self.cluster)
        if isinstance(demand, Decision):
            return demand.verdict
        return Verdict.STARTS_NOW if self._domains_to_start_in(request, demand) else Verdict.WILL_QUEUE

    def time_limits_to_try(self, request: Request) -> set[float]:
        """Returns the longest time limits with which the job might pass each thing that is set aside for others."""
        cluster, demand = self.cluster, validate(request, self.cluster)
        if not isinstance(demand, Demand):
            return set()
        around = cluster.timing.seconds_booked(request.replace(time_limit=1)) - 1
        ends = self.timeline.ends_that_fit(request, demand, int(cluster.now)) if self.timeline.booked_nodes else ()
        starts = self.context.schedule.next_starts(cluster.now)
        return {*(end - around - cluster.now for end in ends), *(start - cluster.now for start in starts)}

    def _decide(
        self, request: Request, demand: Demand, planned: Sequence[PodAssignment], own: Booking | None
    ) -> Decision:
        cluster, timeline, schedule = self.cluster, self.timeline, self.context.schedule
        unplanned = cluster.index.all_nodes & ~cluster.index.named(pod.node for pod in planned) if planned else 0
        if not (domains := self._domains_to_start_in(request, demand, unplanned, own)):
            return Decision(Verdict.WILL_QUEUE) if planned else self._explain_wait(request, demand, own)
        later = [each.free.amount for each in self._reservations_ahead(request) if each.free]
        if timeline.booked_nodes & demand.shape.schedulable:
            later.append(partial(timeline.left_by_bookings, *self._span(request, own)))
        pods = pack(
            demand.shape,
            domains,
            cluster.free,
            preferred=schedule.reserved_for(request.owner.project, cluster.now),
            later=later,
            planned=planned,
            last_resort=cluster.index.named(request.failed_on) | schedule.overlapped_nodes(request, cluster.now),
            roomy=roomy_nodes(request, demand.shape, cluster),
        )

        def has_quota(grown: Demand) -> bool:
            return not self._why_quota_is_short(request, grown, own)

        placement = grow(request, demand, pods, cluster, least_free(cluster.free.amount, *later), has_quota, planned)
        return Decision(Verdict.STARTS_NOW, placement=placement)

    def _domains_to_start_in(
        self, request: Request, demand: Demand, excluded: NodeSet = 0, own: Booking | None = None
    ) -> list[FeasibleNodes]:
        """Returns an empty list unless the job starts now. The cheapest checks come first."""
        shape, cluster = demand.shape, self.cluster
        nodes = shape.feasible(cluster.free)
        if not shape.has_enough(nodes) or why_it_is_delayed(request, cluster) or why_volcano_would_wait(shape, cluster):
            return []
        excluded |= self.context.schedule.excluded_nodes(request, cluster.now) | self._left_for_others(
            request, shape, own
        )
        domains = shape.by_domain(self.timeline.narrow(shape, nodes, *self._span(request, own)), excluded)
        return [] if not domains or self._why_quota_is_short(request, demand, own) else domains

    def _explain_wait(self, request: Request, demand: Demand, booking: Booking | None) -> Decision:
        shape, cluster, schedule = demand.shape, self.cluster, self.context.schedule
        own = (*why_it_is_delayed(request, cluster), *self._why_quota_is_short(request, demand, booking))
        busy = why_nodes_are_busy(shape, cluster.free)
        if own and self._preemptor and (plan := self._preempt_for_limits(request, demand, booking)):
            return _preempting(plan)
        if busy and (own or self._preemptor is None):
            return Decision(Verdict.WILL_QUEUE, own + busy)
        volcano = why_volcano_would_wait(shape, cluster)
        if cluster.unbound_jobs >= MAX_UNBOUND_JOBS:  # Nothing more starts in this cycle, whatever is reserved.
            return Decision(Verdict.WILL_QUEUE, own + (busy or volcano))

        nodes, reserved = shape.feasible(cluster.free), schedule.excluded_nodes(request, cluster.now)
        excluded = reserved | self._left_for_others(request, shape, booking)
        has_nodes = not busy and (own or volcano)
        if has_nodes and shape.by_domain(self.timeline.narrow(shape, nodes, *self._span(request, booking)), excluded):
            return Decision(Verdict.WILL_QUEUE, own + volcano)
        if not (own or volcano or request.preemptible) and (plan := self._plan_preemption(request, demand, excluded)):
            return _preempting(plan)
        if busy:
            return Decision(Verdict.WILL_QUEUE, own + busy)
        if shape.fits(cluster.free, reserved):
            return Decision(Verdict.WILL_QUEUE, (*own, jobs_ahead(Ahead.RESERVED_NODES)))
        why = schedule.why_excluded(request, cluster.now, nodes.workers | nodes.servers)
        return Decision(Verdict.WILL_QUEUE, (*own, why))

    def _plan_preemption(self, request: Request, demand: Demand, excluded: NodeSet) -> PreemptionPlan | None:
        if self._preemptor is None:
            return None
        with self._without(self.timeline.bookings.get(request.id)):
            excluded |= self.timeline.too_full(demand.shape, *self._span_after_preemption(request))
        return self._preemptor.plan(demand, excluded, self.cluster.usage)

    def _preempt_for_limits(self, request: Request, demand: Demand, own: Booking | None) -> PreemptionPlan | None:
        """Plans for a job that lacks nothing but nodes, and what preemptible jobs take of the cluster's own limits."""
        cluster, shape, timeline = self.cluster, demand.shape, self.timeline
        if request.preemptible or not demand.limit_charges or exceeded_in_project(request, demand, cluster.usage):
            return None
        reserved = not all(each.leaves_quota(request, demand) for each in self._reservations_ahead(request))
        if reserved or why_it_is_delayed(request, cluster) or why_volcano_would_wait(shape, cluster):
            return None
        excluded = self.context.schedule.excluded_nodes(request, cluster.now) | self._left_for_others(
            request, shape, own
        )
        if (plan := self._plan_preemption(request, demand, excluded)) is None:
            return None
        # The timeline counts the victims until their own ends, so it is asked as if they were gone.
        start, end = self._span_after_preemption(request)
        ends = [(job.limit_charges, end_after(0, job.gone_by(cluster.now, cluster.timing))) for job in plan.victims]
        with self._without(timeline.bookings.get(request.id)), timeline.quota.without_limit_charges(start, ends):
            return plan if timeline.quota_fits(request, demand, start, end) else None

    def _span_after_preemption(self, request: Request) -> tuple[int, int]:
        return self._preempted_by, end_after(self._preempted_by, self.cluster.timing.seconds_booked(request))

    def _why_quota_is_short(self, request: Request, demand: Demand, own: Booking | None) -> list[Reason]:
        if exceeded := exceeded_quotas(request, demand, self.cluster.usage):
            return quota_reasons(exceeded, demand.shape.pool)
        if request.id in self.timeline.bookings or why_it_is_delayed(request, self.cluster):
            return []  # The job cannot start anyway, and its own booking would seem to be in its way.
        promised = isinstance(own, Promise)
        reserved = not promised and not all(
            each.leaves_quota(request, demand) for each in self._reservations_ahead(request)
        )
        start, end = self._span(request, own)
        if reserved or not self.timeline.quota_fits(request, demand, start, FOREVER if request.preemptible else end):
            return [jobs_ahead(Ahead.RESERVED_QUOTA)]
        return []

    def _left_for_others(self, request: Request, shape: JobShape, own: Booking | None) -> NodeSet:
        """Returns the nodes that are reserved for jobs ahead. A job may always use the nodes of its promise."""
        nodes = self.context.freed_since_plan(shape, self.cluster.free)
        if self.node_reservations and not self._may_pass(request, self.cluster.now):
            for each in self.node_reservations.values():
                nodes |= each.excluded_nodes(shape, self.cluster.free)
        return nodes & ~self._nodes_of(own) if nodes and isinstance(own, Promise) else nodes

    def _reservations_ahead(self, request: Request, start: float | None = None) -> list[BackfillReservation]:
        """Returns the backfill reservations that the job may not pass if it starts then, or else now."""
        if not self._by_project or self._may_pass(request, self.cluster.now if start is None else start):
            return []
        project = request.owner.project
        of_quota = (each for each in self._by_project.get(project, {}).values() if each.free is None)
        of_limits = (each for each in self._limit_reservations if each.project != project)  # Projects may share them.
        return [*self.node_reservations.values(), *of_quota, *of_limits]

    def _may_pass(self, request: Request, start: float) -> bool:
        """However soon a job with an unknown start could start, those that passed it delay it by a short time only."""
        return request.preemptible or request.ends_by(self.cluster.now + self.cluster.timing.short, starting=start)

    def _span(self, request: Request, own: Booking | None) -> tuple[int, int]:
        """Returns what a job takes of the timeline if it starts now. One that is late uses up its own allowance."""
        now = int(self.cluster.now)
        end = end_after(min(now, own.start) if own else now, self.cluster.timing.seconds_booked(request))
        return now, max(now + 1, end)

    @cached_property
    def _preempted_by(self) -> int:
        """When every job that is preempted now, or is stopping already, is gone."""
        now, timing = self.cluster.now, self.cluster.timing
        leaving = (job for job in self.cluster.admitted if job.preemptible or job.terminates_at is not None)
        return ceil(max((min(job.gone_by(now, timing), job.preempted_by(now, timing)) for job in leaving), default=now))

    def _nodes_of(self, booking: Booking) -> NodeSet:
        return self.cluster.index.named(pod.node for pod in booking.placement.pods)

    @contextmanager
    def _without(self, booking: Booking | None) -> Iterator[None]:
        if booking:
            self.timeline.cancel(booking.job)
        yield
        if booking:
            self.timeline.book(booking)

    # Starting a job.

    def admit(self, request: Request, placement: Placement, victims: Sequence[AdmittedJob] = ()) -> None:
        own = self.timeline.bookings.get(request.id)
        if self.context.moves_promises:
            self.timeline.cancel(request.id)
        start, end = self._span(request, own)
        self.timeline.add(build_booking(request, start, placement, end - start), preemptible=request.preemptible)
        self.take(request, placement, victims)

    def take(self, request: Request, placement: Placement, victims: Sequence[AdmittedJob] = ()) -> None:
        """Counts a job that starts, or that waits only for its victims, everywhere but on the timeline."""
        # The victims' resources are not released here, because no other job may start on them until they have ended.
        job = self.cluster.admit(request, placement)
        if self._preemptor:
            self._preemptor.record(placement.pods, victims)
        for reservation in self._reservations_ahead(request):
            reservation.add(request, placement, job.limit_charges)

    # Setting nodes and quota aside for a waiting job.

    def find_booking(self, request: Request, decision: Decision) -> Booking | None:
        """Returns the earliest start that time limits make sure of, without booking it."""
        cluster, demand = self.cluster, validate(request, self.cluster)
        if not (decision.waits and isinstance(demand, Demand)) or request.preemptible or request.delay:
            return None
        in_volcano = decision.reasons[-1].details.get("where") in (Ahead.UNBOUND, Ahead.EXTERNAL)
        if in_volcano or request.owner.project in cluster.blocked_projects:
            return None
        seconds, own = cluster.timing.seconds_booked(request), self.timeline.bookings.get(request.id)
        with self._without(own):
            if decision.preemption:
                booking = build_booking(request, self._preempted_by, decision.preemption.placement, seconds)
                if self.timeline.fits(booking, request, cluster.now):
                    return booking
            search = SlotSearch(request, demand, seconds, self.timeline, self.context.schedule, cluster.timing.start)
            slot = self._find_slot(search, self._nodes_of(own) if isinstance(own, Promise) else 0)
        return build_booking(request, slot.start, Placement(slot.pods, demand.charge), seconds) if slot else None

    def _find_slot(self, search: SlotSearch, own: NodeSet) -> Slot | None:
        after, request = int(self.cluster.now) + 1, search.request
        if not (reservations := self._reservations_ahead(request, inf)):
            return search.first(after)
        if self._may_pass(request, after) and (slot := search.first(after)) and self._may_pass(request, slot.start):
            return slot
        return search.behind(reservations, after, own)

    def book(self, request: Request, booking: Booking) -> None:
        if request.id not in self.timeline.bookings:
            for reservation in self._reservations_ahead(request, booking.start):
                reservation.add(request, booking.placement, self.cluster.limit_charges(request, booking.placement))
        self.timeline.book(booking)

    def confirm(self, promise: Promise) -> bool:
        """Books a promise in place of the job's earlier one, if its nodes and quota are still free."""
        with self._without(self.timeline.bookings.get(promise.job)):
            free = self.timeline.fits(promise, promise.request, self.cluster.now)
        if free:
            self.timeline.book(promise)
        return free

    def reserve(
        self, request: Request, reasons: tuple[Reason, ...], booking: Booking | None
    ) -> list[StoredReservation]:
        """Gives a waiting job backfill reservations, unless an earlier job has its slot."""
        cluster, slot = self.cluster, request.device_type
        needs_nodes, needs_quota = reasons[-1].blocker is Blocker.NODES, reasons[0].code == Code.QUOTA_IN_USE
        if needs_nodes and needs_quota:
            # Such a job may wait very long. It has a slot of its own, so that the next job can reserve nodes too.
            slot = f"{slot} after quota"
        taken = self.node_reservations if needs_nodes else self._by_project.get(request.owner.project, {})
        if slot in taken or not (needs_nodes or needs_quota) or request.preemptible:
            return []
        if why_it_is_delayed(request, cluster):
            return []
        demand = validate(request, cluster)
        assert isinstance(demand, Demand)
        if waits_for_external_use(demand, cluster.usage):
            return []
        made = []
        for number, reservation in enumerate(self._reservations_for(request, demand, booking, nodes=needs_nodes)):
            reservation.slot = f"{slot} again" if number else slot
            reservation.reserve_limits(demand)
            self.add_reservation(reservation)
            made.append(reservation.store())
        return made

    def _reservations_for(
        self, request: Request, demand: Demand, booking: Booking | None, *, nodes: bool
    ) -> list[BackfillReservation]:
        cluster, context, rules = self.cluster, self.context, self.context.rules
        overdue = rules.overdue(request, cluster.now)
        if not nodes:
            # Only the owner's own jobs can delay a job that waits for the owner's quota, so that needs no reservation.
            own_quota = any(check.scope == "member" for check in exceeded_quotas(request, demand, cluster.usage))
            return [] if booking or (own_quota and not overdue) else [reserve_quota(request, demand, cluster)]
        case = (request, demand, cluster, context.schedule, context.without_berth_jobs)
        likely_end = by_likely_end(cluster)
        likeliest = reserve_nodes(*case, likely_end)
        if likeliest is None:
            is_worth_it = overdue or not context.knows_admitted_jobs
            return [reserve_nearest_nodes(*case)] if is_worth_it and not booking else []
        awaited = [job for job in cluster.admitted if job.id in likeliest.awaited]
        wait = max((likely_end(job)[0] for job in awaited), default=inf) - cluster.now
        if booking:  # Nodes that run jobs without a limit may well be free much sooner than the booked ones.
            unlimited = any(job.latest_end == inf and not job.preemptible for job in awaited)
            return [likeliest] if unlimited and 2 * wait < min(_LONG_WAIT, booking.start - cluster.now) else []
        waited = cluster.now - (cluster.now if request.waiting_since is None else request.waiting_since)
        if wait <= _LONG_WAIT and waited < (rules.max_wait or _LONG_WAIT):
            return [likeliest]
        # A choice that keeps changing can drain one node after another for days, and could starve the job.
        steady = reserve_nodes(*case, by_latest_end) or likeliest
        return [steady] if wait > _LONG_WAIT or steady.awaited == likeliest.awaited else [likeliest, steady]

    def add_reservation(self, reservation: BackfillReservation) -> None:
        slot = reservation.slot
        if reservation.free:
            self.node_reservations[slot] = reservation
        elif reservation.limit_room:
            self._limit_reservations.append(reservation)
        self._by_project[reservation.project][f"{slot} with nodes" if reservation.free else slot] = reservation


def _preempting(plan: PreemptionPlan) -> Decision:
    return Decision(Verdict.WILL_QUEUE, (reason(Code.PREEMPTING, jobs=len(plan.victims)),), preemption=plan)
