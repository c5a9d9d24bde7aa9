"""Whether a job's pods fit the nodes: ever, now, and if not now, what is in the way."""

from collections import Counter
from dataclasses import dataclass

from planning.cluster import CPU, MEMORY, PODS, Amounts, Node, Pool
from planning.ledger import Hold, Ledger
from planning.reasons import Code, Reason, reason
from planning.request import Request, worker_needs


@dataclass(frozen=True)
class Survey:
    """The nodes for one worker. Each of the first four lists is part of the one before it."""

    large_enough: list[Node]
    usable: list[Node]  # open, and with enough healthy devices
    with_devices: list[Node]
    with_room: list[Node]  # best fit first
    unavailable: Counter[str]  # why the rest of `large_enough` is not usable
    unavailable_but_idle: int


def why_it_never_fits(request: Request, pool: Pool, ledger: Ledger) -> Reason | None:
    found = len(_survey(request, pool, ledger).large_enough)
    if found >= request.nodes:
        return None
    facts = {"kind": pool.kind, "nodes": request.nodes}
    for resource, amount in _devices_first(worker_needs(request, pool), pool):
        sizes = [_size(node, resource) for node in pool.nodes]
        enough = sum(size >= amount for size in sizes)
        if enough < request.nodes and pool.nodes:
            named = "devices" if resource == pool.resource else resource
            return reason(Code.NEVER_FITS, resource=named, asked=amount, largest=max(sizes), found=enough, **facts)
    return reason(Code.NEVER_FITS, resource="together" if pool.nodes else "nodes", found=found, **facts)


def why_it_must_wait(request: Request, pool: Pool, ledger: Ledger) -> list[Reason]:
    """For a job that would fit empty nodes. No reasons means that it fits now."""
    survey = _survey(request, pool, ledger)
    wanted, ready = request.nodes, len(survey.with_room)
    if ready >= wanted:
        return []
    facts = {"kind": pool.kind, "nodes": wanted, "devicesPerNode": request.devices_per_node}
    reasons = []
    if len(survey.with_devices) < min(wanted, len(survey.usable)):
        most = max(ledger.free(node, pool.resource) for node in survey.usable)
        reasons.append(reason(Code.DEVICES_BUSY, found=len(survey.with_devices), mostFree=most, **facts))
    if ready < min(wanted, len(survey.with_devices)):
        for resource, amount in worker_needs(request, pool).items():
            short = [free for node in survey.with_devices if (free := ledger.free(node, resource)) < amount]
            if short:
                numbers = {"resource": resource, "asked": amount, "short": len(short), "mostFree": max(short)}
                reasons.append(reason(Code.CPU_OR_MEMORY_BUSY, **numbers, **facts))
    if len(survey.usable) < wanted or ready + survey.unavailable_but_idle >= wanted:
        causes = dict(sorted(survey.unavailable.items()))
        reasons.append(reason(Code.NODES_UNAVAILABLE, unavailable=sum(causes.values()), causes=causes, **facts))
    return reasons


def place(request: Request, pool: Pool, ledger: Ledger) -> tuple[Hold, ...]:
    """For a job that fits now: one worker on each of its nodes."""
    needs = worker_needs(request, pool)
    return tuple(Hold(node.name, needs) for node in _survey(request, pool, ledger).with_room[: request.nodes])


def _survey(request: Request, pool: Pool, ledger: Ledger) -> Survey:
    needs = worker_needs(request, pool)
    key = (pool.name, *needs.items())
    if key not in ledger.memo:
        ledger.memo[key] = _walk_nodes(needs, pool, ledger)
    survey: Survey = ledger.memo[key]
    return survey


def _walk_nodes(needs: Amounts, pool: Pool, ledger: Ledger) -> Survey:
    devices = needs.get(pool.resource, 0)
    large_enough = [node for node in pool.nodes if _could_hold(node, needs)]
    usable = []
    unavailable: Counter[str] = Counter()
    idle = 0
    for node in large_enough:
        closure = node.closure(pool.tolerated)
        if closure or node.allocatable.get(pool.resource, 0) < devices:
            unavailable[str(closure or "unhealthy")] += 1
            idle += node.capacity.get(pool.resource, 0) - node.requested.get(pool.resource, 0) >= devices
        else:
            usable.append(node)
    with_devices = [node for node in usable if ledger.free(node, pool.resource) >= devices]
    with_room = [node for node in with_devices if ledger.has_room(node, needs)]
    # The fullest node that fits, so that whole nodes stay free for jobs that need them.
    with_room.sort(key=lambda node: (ledger.free(node, pool.resource), ledger.free(node, CPU), node.name))
    return Survey(large_enough, usable, with_devices, with_room, unavailable, idle)


def _could_hold(node: Node, needs: Amounts) -> bool:
    return all(_size(node, resource) >= amount for resource, amount in needs.items())


def _size(node: Node, resource: str) -> int:
    """What an empty, healthy node would offer."""
    return (node.allocatable if resource in (CPU, MEMORY, PODS) else node.capacity).get(resource, 0)


def _devices_first(needs: Amounts, pool: Pool) -> list[tuple[str, int]]:
    return sorted(needs.items(), key=lambda item: item[0] != pool.resource)
