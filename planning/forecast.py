"""The answer to "what if I submit this?"."""

from dataclasses import dataclass, replace

from planning.choices import choices_for
from planning.cluster import CPU, MEMORY
from planning.queue import Outlook
from planning.reasons import Code, Reason, Verdict, reason
from planning.request import JobKind, Request, total_needs, worker_needs


@dataclass(frozen=True)
class Forecast:
    """`cpu` and `memory` are what each node's worker would get, defaults filled in."""

    verdict: Verdict
    reasons: tuple[Reason, ...]
    alternatives: tuple[Request, ...] = ()
    notes: tuple[Reason, ...] = ()
    cpu: int | None = None
    memory: int | None = None


def forecast(request: Request, outlook: Outlook) -> Forecast:
    decision = outlook.decide(request)
    pool = outlook.after.snapshot.pools.get(request.device_type)
    if pool is None or request.limits is None:
        return Forecast(decision.verdict, decision.reasons)
    needs = worker_needs(request, pool)
    smaller = None if decision.placement else _largest_smaller_size(request, outlook)
    alternatives = (smaller,) if smaller else ()
    ledger = outlook.after
    contended = decision.placement and ledger.would_exceed(ledger.snapshot.uncontended_room, total_needs(request, pool))
    notes = (reason(Code.QUEUES_CONTEND),) if contended else ()
    return Forecast(decision.verdict, decision.reasons, alternatives, notes, cpu=needs[CPU], memory=needs[MEMORY])


def _largest_smaller_size(request: Request, outlook: Outlook) -> Request | None:
    """Among equals, the one closest to the shape that was asked for. No devices at all is no alternative."""
    choices = choices_for(request, outlook)
    starting = [
        replace(request, kind=JobKind.REGULAR, nodes=1, devices_per_node=choice.devices)
        for choice in choices.regular
        if choice.verdict == Verdict.STARTS_NOW
    ]
    if request.kind == JobKind.DISTRIBUTED:
        for size in choices.distributed:
            nodes = min(size.max_nodes_now, (request.devices - 1) // size.devices_per_node)
            starting.append(replace(request, nodes=nodes, devices_per_node=size.devices_per_node))
    return max(
        (size for size in starting if 0 < size.devices < request.devices),
        key=lambda size: (size.devices, size.kind == request.kind, -abs(size.nodes - request.nodes)),
        default=None,
    )
