"""The answer to "what if I submit this?"."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from planning.alternatives import alternatives_to
from planning.cluster_state import ClusterState
from planning.decision import Decision
from planning.outlook import CyclePlan
from planning.published_outlook import PublishedOutlook
from planning.reasons import Code, Reason, Verdict, reason
from planning.request import Request, total_needs, worker_needs
from planning.simulation import Start, start_of
from planning.snapshot import CPU, MEMORY, Pool


@dataclass(frozen=True)
class Forecast:
    """`cpu` and `memory` are what each node's worker would get, defaults filled in."""

    verdict: Verdict
    reasons: tuple[Reason, ...]
    start: Start
    alternatives: tuple[Request, ...] = ()
    notes: tuple[Reason, ...] = ()
    cpu: int | None = None
    memory: int | None = None


def forecast(
    request: Request,
    outlook: CyclePlan | PublishedOutlook,
    on_other_types: Iterable[Request] = (),
    valid: Callable[[Request], bool] = lambda request: True,
) -> Forecast:
    """`on_other_types` is the same job on each other device type that could run it."""
    decision, ledger = outlook.decide(request), outlook.after
    start = (
        start_of(request, decision, outlook) if isinstance(outlook, CyclePlan) else outlook.start_of(request, decision)
    )
    pool = ledger.snapshot.pools.get(request.device_type)
    if pool is None or request.limits is None:
        return Forecast(decision.verdict, decision.reasons, start)
    needs = worker_needs(request, pool)
    alternatives = (
        () if decision.placement else alternatives_to(request, outlook, on_other_types, valid, decision.reasons)
    )
    notes = tuple(_notes(request, decision, pool, ledger))
    return Forecast(decision.verdict, decision.reasons, start, alternatives, notes, needs[CPU], needs[MEMORY])


def _notes(request: Request, decision: Decision, pool: Pool, ledger: ClusterState) -> Iterator[Reason]:
    if decision.verdict in (Verdict.REFUSED, Verdict.UNKNOWN):
        return
    if pool.by_totals and request.devices_per_node:
        yield reason(Code.NODE_TOTALS)
    if decision.placement is None:
        return
    if ledger.would_exceed(ledger.snapshot.uncontended_room, total_needs(request, pool)):
        yield reason(Code.QUEUES_CONTEND)
    planned = [ledger.index.nodes[ledger.index.position[hold.node]] for hold in decision.placement.pods]
    # One chip, or a whole node, fits whatever the rings.
    if pool.has_rings and 1 < request.devices_per_node < pool.largest and not all(node.ring_size for node in planned):
        yield reason(Code.CHIP_IDS_UNKNOWN)
