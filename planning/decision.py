"""Whether one job could start on a ledger, leaving aside the rest of the queue. `planning.cycle` adds that."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from planning import fit
from planning.cluster_state import MAX_UNBOUND_JOBS, AdmittedJob, ClusterState, Placement
from planning.free_resources import PodAssignment
from planning.index import NodeIndex
from planning.quota import MILLI, Charge, QuotaCheck, Usage, as_devices
from planning.reasons import Code, Reason, Verdict, reason
from planning.request import Request, quota_charge
from planning.shape import JobShape, get_shape, pack
from planning.sizes import beyond_ceiling, could_be_offered, device_limit, size_refusal
from planning.snapshot import Pool

_NOTHING_IN_USE = Usage()


@dataclass(frozen=True, slots=True, eq=False)
class Demand:
    """What a job that is not refused asks of nodes and of quota."""

    footprint: JobShape
    charge: Charge


class Claim(NamedTuple):
    """Room that a job gets once preemptible jobs, and those that are stopping anyway, have gone."""

    placement: Placement
    victims: tuple[AdmittedJob, ...]


class Decision(NamedTuple):
    verdict: Verdict
    reasons: tuple[Reason, ...] = ()
    placement: Placement | None = None
    claim: Claim | None = None


def decide(request: Request, ledger: ClusterState, *, planned: Sequence[PodAssignment] = ()) -> Decision:
    """With `planned`, only on its nodes."""
    demand = assess(request, ledger)
    if isinstance(demand, Decision):
        return demand
    job = demand.footprint
    reasons = (
        *why_it_is_not_due(request, ledger),
        *quota_reasons(full_gauges(request, demand, ledger.usage), job.pool),
        *(fit.why_it_must_wait(job, ledger.room) or why_volcano_would_wait(job, ledger)),
    )
    barred = ledger.index.everyone & ~ledger.index.named(hold.node for hold in planned) if planned else 0
    if reasons or not (places := job.places(job.seats(ledger.room), barred)):
        return Decision(Verdict.WILL_QUEUE, reasons)
    pods = pack(job, places, ledger.room, planned=planned)
    return Decision(Verdict.STARTS_NOW, placement=Placement(pods, demand.charge))


def assess(request: Request, ledger: ClusterState) -> Demand | Decision:
    """A decision, where it does not depend on what is in use."""
    pool = ledger.snapshot.pools.get(request.device_type)
    if pool is None or request.limits is None:
        return _refused(reason(Code.DEVICE_TYPE_NOT_ALLOWED, deviceType=request.device_type))
    if request.violation:
        return _refused(request.violation)
    size = (request.kind, request.nodes, request.devices_per_node, request.cpu, request.memory, request.servers)
    key = (
        pool.name,
        size,
        request.disk,
        request.share,
        request.plugin_limit,
        request.constraints,
        request.limits,
        request.preemptible,
        ledger.stale,
    )
    return ledger.index.remember(key, _assess, request, pool, ledger.index, ledger.stale)


def why_it_is_not_due(request: Request, ledger: ClusterState) -> tuple[Reason, ...]:
    if request.delay:
        return (request.delay,)
    if request.owner.project in ledger.obstacles:
        return (ledger.obstacles[request.owner.project],)
    if request.array and request.array_cap and ledger.in_arrays[request.array] >= request.array_cap:
        return (reason(Code.ARRAY_CAP, most=request.array_cap),)
    return ()


def full_gauges(request: Request, demand: Demand, usage: Usage) -> list[QuotaCheck]:
    if request.preemptible or request.limits is None:
        return []
    card = demand.footprint.pool.card_memory
    if not card and usage.has_ample_room(request.owner, request.device_type, request.limits, demand.charge):
        return []
    gauges = usage.gauges(request.owner, request.device_type, request.limits, demand.charge, card)
    return [gauge for gauge in gauges if gauge.must_wait]


def quota_reasons(full: list[QuotaCheck], pool: Pool) -> list[Reason]:
    # A member whose limit is the project's own has no separate quota to be told about.
    last_of_each = {(gauge.resource, gauge.limit): gauge for gauge in full}
    return [_quota_reason(Code.QUOTA_IN_USE, gauge, pool) for gauge in last_of_each.values()]


def why_volcano_would_wait(job: JobShape, ledger: ClusterState) -> tuple[Reason, ...]:
    if ledger.unbound_jobs >= MAX_UNBOUND_JOBS:
        return (reason(Code.JOBS_AHEAD, where="handover", jobs=ledger.unbound_jobs),)
    if ledger.would_exceed(ledger.snapshot.enqueue_room, job.total):
        return (reason(Code.JOBS_AHEAD, where="volcano", jobs=ledger.snapshot.waiting_groups),)
    return ()


def _assess(request: Request, pool: Pool, index: NodeIndex, stale: bool) -> Demand | Decision:
    assert request.limits is not None
    charge = quota_charge(request, pool)
    gauges = _NOTHING_IN_USE.gauges(request.owner, pool.name, request.limits, charge, pool.card_memory)
    if pool.card_memory and request.share is None:  # One job's whole cards are limited by their number too.
        gauges.insert(0, QuotaCheck("member", "devices", request.limits.devices * MILLI, 0, charge.milli_devices))
    if not request.preemptible and (broken := next((gauge for gauge in gauges if gauge.too_large), None)):
        return _refused(_quota_reason(Code.OVER_QUOTA, broken, pool))
    # Any size that some cluster could offer is accepted, since the nodes may have changed in any way.
    if stale and could_be_offered(request, pool):
        return Decision(Verdict.UNKNOWN, (reason(Code.INVENTORY_STALE),))
    refusal = beyond_ceiling(request, pool) or size_refusal(request, pool, device_limit(request, pool))
    if refusal:
        return _refused(refusal)
    footprint = get_shape(request, pool, index)
    refusal = fit.why_it_never_fits(footprint)
    return _refused(refusal) if refusal else Demand(footprint, charge)


def _refused(why: Reason) -> Decision:
    return Decision(Verdict.REFUSED, (why,))


def _quota_reason(code: Code, gauge: QuotaCheck, pool: Pool) -> Reason:
    scope, resource, *numbers = gauge
    limit, used, asked = map(as_devices, numbers) if resource == "devices" else numbers
    return reason(code, scope=scope, resource=resource, kind=pool.kind, limit=limit, used=used, asked=asked)
