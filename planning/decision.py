"""The one decision behind the form, the forecast, submission and admission."""

from dataclasses import dataclass

from planning import fit, rules
from planning.cluster import Pool
from planning.ledger import MAX_UNBOUND_JOBS, Ledger, Placement
from planning.quota import Gauge, as_devices
from planning.reasons import Code, Reason, Verdict, reason
from planning.request import Request, charge_of, total_needs


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    reasons: tuple[Reason, ...] = ()
    placement: Placement | None = None


def decide(request: Request, ledger: Ledger) -> Decision:
    pool = ledger.snapshot.pools.get(request.device_type)
    if pool is None or request.limits is None:
        return _refused(reason(Code.DEVICE_TYPE_NOT_ALLOWED, deviceType=request.device_type))
    if request.objection:
        return _refused(request.objection)

    charge = charge_of(request, pool)
    gauges = list(ledger.usage.gauges(request.owner, pool.name, request.limits, charge))
    if broken := next((gauge for gauge in gauges if gauge.too_large), None):
        return _refused(_quota_reason(Code.OVER_QUOTA, broken, pool))
    # Any size that some cluster could offer is accepted, since the nodes may have changed in any way.
    if ledger.stale and rules.could_be_offered(request, pool):
        return Decision(Verdict.UNKNOWN, (reason(Code.INVENTORY_STALE),))
    refusal = rules.size_refusal(request, pool, request.limits.devices) or fit.why_it_never_fits(request, pool, ledger)
    if refusal:
        return _refused(refusal)

    reasons = [_quota_reason(Code.QUOTA_IN_USE, gauge, pool) for gauge in _full_gauges(gauges)]
    reasons += fit.why_it_must_wait(request, pool, ledger) or _why_volcano_would_wait(request, pool, ledger)
    if request.owner.project in ledger.obstacles:
        reasons.insert(0, ledger.obstacles[request.owner.project])
    if reasons:
        return Decision(Verdict.WILL_QUEUE, tuple(reasons))
    return Decision(Verdict.STARTS_NOW, placement=Placement(fit.place(request, pool, ledger), charge))


def _refused(why: Reason) -> Decision:
    return Decision(Verdict.REFUSED, (why,))


def _full_gauges(gauges: list[Gauge]) -> list[Gauge]:
    member, project, *caps = gauges
    # A member whose limit is the project's own has no separate quota to be told about.
    relevant = [project, *caps] if member.limit == project.limit else gauges
    return [gauge for gauge in relevant if gauge.must_wait]


def _quota_reason(code: Code, gauge: Gauge, pool: Pool) -> Reason:
    numbers = {"limit": gauge.limit, "used": gauge.used, "asked": gauge.asked}
    shown = {name: as_devices(value) if gauge.resource == "devices" else value for name, value in numbers.items()}
    return reason(code, scope=gauge.scope, resource=gauge.resource, kind=pool.kind, **shown)


def _why_volcano_would_wait(request: Request, pool: Pool, ledger: Ledger) -> list[Reason]:
    if ledger.unbound_jobs >= MAX_UNBOUND_JOBS:
        return [reason(Code.JOBS_AHEAD, where="handover", jobs=ledger.unbound_jobs)]
    if ledger.would_exceed(ledger.snapshot.enqueue_room, total_needs(request, pool)):
        return [reason(Code.JOBS_AHEAD, where="volcano", jobs=ledger.snapshot.waiting_groups)]
    return []
