"""What keeps a job's pods off the nodes: for ever, or for now."""

from planning.columns import NodeSet, members
from planning.devices import is_synthetic, memory_on_each_card
from planning.free_resources import FreeResources
from planning.reasons import Code, Reason, reason
from planning.shape import JobShape


def why_it_never_fits(job: JobShape) -> Reason | None:
    if job.domains:
        return None
    pool, needs = job.pool, _nameable(job) | ({job.pool.resource: job.devices} if job.devices else {})
    found = max(((job.if_empty.workers & domain).bit_count() for domain in job.all_domains), default=0)
    facts = {"kind": pool.kind, "nodes": job.nodes}
    if not pool.nodes:
        return reason(Code.NEVER_FITS, resource="nodes", found=0, **facts)
    if found >= job.nodes:
        return reason(Code.NEVER_FITS, resource="servers", found=found, servers=job.servers, **facts)
    in_pool = job.index.in_pool(pool)
    for resource in sorted(needs, key=lambda resource: resource != pool.resource):
        sizes = job.index.sizes(resource)
        enough = (sizes.at_least(needs[resource]) & in_pool).bit_count()
        if enough < job.nodes:
            numbers = {"asked": needs[resource], "largest": sizes.of(sizes.highest(in_pool)), "found": enough}
            named = "devices" if resource == pool.resource else resource
            return reason(Code.NEVER_FITS, resource=named, **numbers, **facts)
    constrained = job.constraints.labels or job.constraints.avoided or job.constraints.topology
    return reason(Code.NEVER_FITS, resource="placement" if constrained else "together", found=found, **facts)


def why_it_must_wait(job: JobShape, room: FreeResources) -> tuple[Reason, ...]:
    """For a job that would fit empty nodes. No reasons means that it fits now."""
    key = ("why", job)
    if key not in room.memo:
        room.memo[key] = () if job.places(job.seats(room)) else tuple(_explain(job, room))
    reasons: tuple[Reason, ...] = room.memo[key]
    return reasons


def _explain(job: JobShape, room: FreeResources) -> list[Reason]:
    seats = job.seats(room)
    with_devices = job.usable & room.fits(
        {name: amount for name, amount in job.worker.items() if _for_devices(job, name)}
    )
    if job.parts:
        with_devices &= job.parts.fit(room.free)

    def nearness(domain: NodeSet) -> list[int]:
        return [(nodes & domain).bit_count() for nodes in (seats.workers, with_devices, job.usable)]

    closest = max(job.domains, key=nearness) if job.topology else job.domains[0]
    seats = seats.within(closest)
    if seats.workers.bit_count() >= job.nodes:
        found = seats.left_for_servers(job.nodes)
        return [reason(Code.CPU_OR_MEMORY_BUSY, resource="servers", servers=job.servers, found=found)]
    return _why_workers_wait(job, room, closest, seats.workers.bit_count(), with_devices & closest)


def _why_workers_wait(
    job: JobShape, room: FreeResources, domain: NodeSet, ready: int, with_devices: NodeSet
) -> list[Reason]:
    wanted, usable, resource = job.nodes, job.usable & domain, job.pool.resource
    facts = {"kind": job.pool.kind, "nodes": wanted, "devicesPerNode": job.devices}
    if job.topology and wanted > 1:
        facts["within"] = job.topology
    reasons = []
    if with_devices.bit_count() < min(wanted, usable.bit_count()):
        found = with_devices.bit_count()
        reasons.append(reason(Code.DEVICES_BUSY, found=found, **_what_is_free(job, room, usable, found), **facts))
    if ready < min(wanted, with_devices.bit_count()):
        for name, amount in _nameable(job).items():
            free = room.free(name)
            if short := with_devices & ~free.at_least(amount):
                numbers = {"asked": amount, "short": short.bit_count(), "mostFree": free.of(free.highest(short))}
                reasons.append(reason(Code.CPU_OR_MEMORY_BUSY, resource=name, **numbers, **facts))
    idle_but_unusable = job.if_empty.workers & domain & ~usable & room.index.idle(resource).at_least(job.devices)
    if usable.bit_count() < wanted or ready + idle_but_unusable.bit_count() >= wanted:
        causes = {why: (nodes & domain).bit_count() for why, nodes in job.unavailable.items() if nodes & domain}
        reasons.append(reason(Code.NODES_UNAVAILABLE, unavailable=sum(causes.values()), causes=causes, **facts))
    return reasons


def _what_is_free(job: JobShape, room: FreeResources, usable: NodeSet, found: int) -> dict[str, int]:
    free = room.free(job.pool.resource)
    facts = {"mostFree": free.of(free.highest(usable))}
    if job.share:
        cards = map(room.free, memory_on_each_card(job.pool))
        most = max(card.of(card.highest(usable)) for card in cards)
        facts |= {"cores": job.share.cores, "cardMemory": job.share.memory, "mostCardMemory": most}
    elif (by_count := free.at_least(job.devices) & usable).bit_count() > found:
        facts["ring"] = max(job.index.nodes[position].ring_size for position in members(by_count))
    return facts


def _nameable(job: JobShape) -> dict[str, int]:
    return {name: amount for name, amount in job.worker.items() if not is_synthetic(name)}


def _for_devices(job: JobShape, resource: str) -> bool:
    return resource == job.pool.resource or is_synthetic(resource)
