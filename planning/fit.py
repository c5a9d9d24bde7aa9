"""Whether a job's pods fit the nodes: ever, now, and if not now, what is in the way."""

from planning.cluster import Pool
from planning.ledger import Hold, Ledger, Role
from planning.reasons import Code, Reason, reason
from planning.request import Constraints, Request, server_needs, worker_needs
from planning.survey import Survey, surveys


def why_it_never_fits(request: Request, pool: Pool, ledger: Ledger) -> Reason | None:
    places = surveys(request, pool, ledger)
    if any(survey.if_empty.suffice(request) for survey in places):
        return None
    found = max((len(survey.if_empty.workers) for survey in places), default=0)
    facts = {"kind": pool.kind, "nodes": request.nodes}
    if not pool.nodes:
        return reason(Code.NEVER_FITS, resource="nodes", found=0, **facts)
    if found >= request.nodes:
        return reason(Code.NEVER_FITS, resource="servers", found=found, servers=request.servers.count, **facts)
    needs = worker_needs(request, pool)
    for resource in sorted(needs, key=lambda resource: resource != pool.resource):
        sizes = [node.size(resource) for node in pool.nodes]
        enough = sum(size >= needs[resource] for size in sizes)
        if enough < request.nodes:
            numbers = {"asked": needs[resource], "largest": max(sizes), "found": enough}
            named = "devices" if resource == pool.resource else resource
            return reason(Code.NEVER_FITS, resource=named, **numbers, **facts)
    constrained = request.constraints != Constraints(tolerated=request.constraints.tolerated)
    return reason(Code.NEVER_FITS, resource="placement" if constrained else "together", found=found, **facts)


def why_it_must_wait(request: Request, pool: Pool, ledger: Ledger) -> list[Reason]:
    """For a job that would fit empty nodes. No reasons means that it fits now."""
    places = [survey for survey in surveys(request, pool, ledger) if survey.if_empty.suffice(request)]
    if any(survey.now.suffice(request) for survey in places):
        return []
    closest = max(places, key=lambda survey: (len(survey.now.workers), len(survey.with_devices), len(survey.usable)))
    if len(closest.now.workers) >= request.nodes:
        seated = len(closest.now.assign(request.nodes, request.servers.count)[1])
        return [reason(Code.CPU_OR_MEMORY_BUSY, resource="servers", servers=request.servers.count, found=seated)]
    return _why_workers_wait(closest, request, pool, ledger)


def place(request: Request, pool: Pool, ledger: Ledger) -> tuple[Hold, ...]:
    """For a job that fits now. Of several racks or zones, the one with least to spare."""
    places = [survey for survey in surveys(request, pool, ledger) if survey.now.suffice(request)]
    seats = min((survey.now for survey in places), key=lambda seats: len(seats.workers))
    workers, servers = seats.assign(request.nodes, request.servers.count)
    return _holds([node.name for node in workers], [node.name for node in servers], request, pool)


def unplaced(request: Request, pool: Pool) -> tuple[Hold, ...]:
    """The job's pods before any node is chosen."""
    return _holds([""] * request.nodes, [""] * request.servers.count, request, pool)


def _holds(workers: list[str], servers: list[str], request: Request, pool: Pool) -> tuple[Hold, ...]:
    for_worker, for_server = worker_needs(request, pool), server_needs(request, pool)
    # Servers first: where a node has one of each and the snapshot counts one pod, the worker's hold is the one kept.
    return (*(Hold(name, for_server, Role.SERVER) for name in servers), *(Hold(name, for_worker) for name in workers))


def _why_workers_wait(survey: Survey, request: Request, pool: Pool, ledger: Ledger) -> list[Reason]:
    wanted, ready = request.nodes, len(survey.now.workers)
    facts = {"kind": pool.kind, "nodes": wanted, "devicesPerNode": request.devices_per_node}
    if request.constraints.topology and wanted > 1:
        facts["within"] = request.constraints.topology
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
