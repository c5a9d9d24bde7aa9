"""The cluster part way through a pass: what the jobs so far have taken, claimed or had kept for them."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from planning import fit
from planning.backfill import Keep, KeepRecord, keep_nodes, keep_quota, keep_regardless
from planning.cluster_state import MAX_UNBOUND_JOBS, AdmittedJob, ClusterState, Placement
from planning.columns import NodeSet
from planning.decision import (
    Decision,
    Demand,
    assess,
    full_gauges,
    quota_reasons,
    why_it_is_not_due,
    why_volcano_would_wait,
)
from planning.free_resources import FreeResources
from planning.ordering import QueueRules
from planning.preemption import Reclaimer
from planning.reasons import Code, Reason, Verdict, reason
from planning.request import Request
from planning.reservations import ReservationSchedule
from planning.shape import FeasibleNodes, JobShape, pack

_ABOUT_NODES = {Code.DEVICES_BUSY, Code.CPU_OR_MEMORY_BUSY, Code.NODES_UNAVAILABLE, Code.NODES_RESERVED}


def is_about_nodes(why: Reason) -> bool:
    return why.code in _ABOUT_NODES or why.details.get("where") == "kept"


class Ground:
    """What every board of one pass, and of the passes foreseen after it, has in common."""

    def __init__(self, ledger: ClusterState, rules: QueueRules) -> None:
        self.rules = rules
        self.calendar = ReservationSchedule(rules.bookings, ledger)
        self._ledger = ledger
        # Where the pass is older than the snapshot: the nodes that jobs wait for, and their room as the pass saw it.
        self.awaited: tuple[NodeSet, FreeResources] | None = None

    def freed_for_others(self, job: JobShape, room: FreeResources) -> NodeSet:
        """Room that came free after the pass goes to those who wait for it. The next pass says what they leave."""
        if self.awaited is None:
            return 0
        nodes, as_it_was = self.awaited
        return nodes & job.seats(room).workers & ~job.seats(as_it_was).workers

    @cached_property
    def drained(self) -> FreeResources:
        return self._ledger.drained()


class Board:
    def __init__(self, ledger: ClusterState, ground: Ground) -> None:
        self.ledger, self._ground = ledger.copy(), ground
        self.node_keeps: dict[str, Keep] = {}  # By device type, so that a wait for one type holds up no other.
        self._quota_keeps: defaultdict[int, dict[str, Keep]] = defaultdict(dict)  # By project and device type.
        self.keeps_made: dict[int, KeepRecord] = {}  # By job.
        self._reclaimer = Reclaimer(ledger) if ledger.has_borrowers else None

    def decide(self, request: Request) -> Decision:
        ledger, now = self.ledger, self.ledger.now
        demand = assess(request, ledger)
        if isinstance(demand, Decision):
            return demand
        if not (places := self._places_now(request, demand)):
            return self._wait(request, demand)
        ours = self._ground.calendar.kept_for(request.owner.project, now)
        later = [keep.room for keep in self.node_keeps.values() if keep.room and not keep.yields_to(request, now)]
        failed_on = ledger.index.named(request.failed_on)
        pods = pack(demand.footprint, places, ledger.room, preferred=ours, later=later, last_resort=failed_on)
        return Decision(Verdict.STARTS_NOW, placement=Placement(pods, demand.charge))

    def verdict(self, request: Request) -> Verdict:
        """That of `decide`, without the cost of choosing nodes or finding reasons."""
        demand = assess(request, self.ledger)
        if isinstance(demand, Decision):
            return demand.verdict
        return Verdict.STARTS_NOW if self._places_now(request, demand) else Verdict.WILL_QUEUE

    def record(self, request: Request, decision: Decision) -> bool:
        """Says whether that changes anything for the jobs behind it."""
        placement = decision.claim.placement if decision.claim else decision.placement
        if placement is None:
            return decision.verdict == Verdict.WILL_QUEUE and self._keep_for(request, decision.reasons)
        self.take(request, placement, decision.claim.victims if decision.claim else ())
        return True

    def take(self, request: Request, placement: Placement, victims: Sequence[AdmittedJob] = ()) -> None:
        # A victim's room is not given back here: no other job may start on it before the victim has gone.
        self.ledger.take(request, placement)
        if self._reclaimer:
            self._reclaimer.record(placement.pods, victims)
        for keep in self.keeps_for(request):
            if not keep.yields_to(request, self.ledger.now):
                keep.pass_by(request, placement)

    def hold_for(self, slot: str, keep: Keep) -> None:
        if keep.room:
            self.node_keeps[slot] = keep
        self._quota_keeps[keep.request.owner.project][f"{slot} with nodes" if keep.room else slot] = keep

    @property
    def projects_keeping_quota(self) -> list[int]:
        return [project for project, ours in self._quota_keeps.items() if any(it.room is None for it in ours.values())]

    def keeps_for(self, request: Request) -> list[Keep]:
        """Those that could stand in its way."""
        ours = self._quota_keeps[request.owner.project].values()
        return [*self.node_keeps.values(), *(keep for keep in ours if keep.room is None)]

    def _places_now(self, request: Request, demand: Demand) -> list[FeasibleNodes]:
        """Empty unless it starts."""
        job, ledger = demand.footprint, self.ledger
        seats = job.seats(ledger.room)
        if not job.seated(seats) or why_it_is_not_due(request, ledger) or why_volcano_would_wait(job, ledger):
            return []
        places = job.places(seats, self._ground.calendar.barred(request, ledger.now) | self._kept_from(request, demand))
        return [] if not places or self._why_quota_waits(request, demand) else places

    def _wait(self, request: Request, demand: Demand) -> Decision:
        job, ledger = demand.footprint, self.ledger
        own = (*why_it_is_not_due(request, ledger), *self._why_quota_waits(request, demand))
        busy = fit.why_it_must_wait(job, ledger.room)
        if busy and (own or self._reclaimer is None):
            return Decision(Verdict.WILL_QUEUE, own + busy)
        gate = why_volcano_would_wait(job, ledger)
        if ledger.unbound_jobs >= MAX_UNBOUND_JOBS:  # Nothing more starts on this pass, whatever is kept.
            return Decision(Verdict.WILL_QUEUE, own + (busy or gate))

        reserved, kept = self._ground.calendar.barred(request, ledger.now), self._kept_from(request, demand)
        if not busy and job.places(job.seats(ledger.room), reserved | kept):
            return Decision(Verdict.WILL_QUEUE, own + gate)
        may_reclaim = not (own or gate or request.preemptible)
        if may_reclaim and self._reclaimer and (claim := self._reclaimer.claim(demand, reserved | kept)):
            return Decision(Verdict.WILL_QUEUE, (reason(Code.PREEMPTING, jobs=len(claim.victims)),), claim=claim)
        return Decision(Verdict.WILL_QUEUE, own + (busy or (self._why_barred(request, demand, reserved),)))

    def _why_quota_waits(self, request: Request, demand: Demand) -> list[Reason]:
        if full := full_gauges(request, demand, self.ledger.usage):
            return quota_reasons(full, demand.footprint.pool)
        for keep in self._quota_keeps[request.owner.project].values():
            if not keep.yields_to(request, self.ledger.now) and full_gauges(request, demand, keep.usage):
                return [reason(Code.JOBS_AHEAD, where="quota", jobs=1)]
        return []

    def _kept_from(self, request: Request, demand: Demand) -> NodeSet:
        kept = self._ground.freed_for_others(demand.footprint, self.ledger.room)
        for keep in self.node_keeps.values():
            if keep.nodes & demand.footprint.open and not keep.yields_to(request, self.ledger.now):
                kept |= keep.barred(demand.footprint, self.ledger.room)
        return kept

    def _why_barred(self, request: Request, demand: Demand, reserved: NodeSet) -> Reason:
        job = demand.footprint
        seats = job.seats(self.ledger.room)
        if job.places(seats, reserved):
            return reason(Code.JOBS_AHEAD, where="kept", jobs=1)
        return self._ground.calendar.why(request, self.ledger.now, seats.workers | seats.servers)

    def _keep_for(self, request: Request, reasons: tuple[Reason, ...]) -> bool:
        name, ours = request.device_type, self._quota_keeps[request.owner.project]
        needs_nodes = is_about_nodes(reasons[-1])
        # One that waits for quota too may wait very long, and must not use up the keep of one that does not.
        slot = f"{name} after quota" if reasons[0].code == Code.QUOTA_IN_USE else name
        wants_nodes = needs_nodes and slot not in self.node_keeps
        wants_quota = not needs_nodes and name not in ours and reasons[0].code == Code.QUOTA_IN_USE
        if not (wants_nodes or wants_quota) or request.preemptible or why_it_is_not_due(request, self.ledger):
            return False
        ledger, ground = self.ledger, self._ground
        demand, overdue = assess(request, ledger), ground.rules.overdue(request, ledger.now)
        assert isinstance(demand, Demand)
        if wants_quota:
            # One that waits for its owner's own quota blocks nobody. Teammates' jobs may not starve it, though.
            if not overdue and any(gauge.scope == "member" for gauge in full_gauges(request, demand, ledger.usage)):
                return False
            slot = name
        keep = keep_quota(request, demand, ledger) if wants_quota else self._keep_nodes(request, demand, overdue)
        if keep:
            self.hold_for(slot, keep)
            self.keeps_made[request.id] = KeepRecord.of(slot, keep)
        return keep is not None

    def _keep_nodes(self, request: Request, demand: Demand, overdue: bool) -> Keep | None:
        case = (request, demand, self.ledger, self._ground.calendar, self._ground.drained)
        return keep_nodes(*case) or (keep_regardless(*case) if overdue else None)
