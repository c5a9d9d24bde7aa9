"""Explains why a job's pods do not fit the nodes, either ever or at present."""

from planning.cluster_limits import runtime_class_refusal
from planning.columns import NodeSet, members
from planning.devices import is_synthetic, memory_on_each_card
from planning.free_resources import FreeResources
from planning.reasons import Code, Reason, reason
from planning.shape import JobShape


def why_it_never_fits(shape: JobShape) -> Reason | None:
    if shape.domains:
        return None
    pool, needs = shape.pool, _real_needs(shape) | ({shape.pool.resource: shape.devices} if shape.devices else {})
    found = max(((shape.if_empty.workers & domain).bit_count() for domain in shape.all_domains), default=0)
    facts = {"kind": pool.kind, "nodes": shape.nodes}
    if not pool.nodes:
        return reason(Code.NEVER_FITS, resource="nodes", found=0, **facts)
    if found >= shape.nodes:
        return reason(Code.NEVER_FITS, resource="servers", found=found, servers=shape.servers, **facts)
    in_pool = shape.index.in_pool(pool)
    for resource in sorted(needs, key=lambda resource: resource != pool.resource):
        sizes = shape.index.sizes(resource)
        enough = (sizes.at_least(needs[resource]) & in_pool).bit_count()
        if enough < shape.nodes:
            numbers = {"asked": needs[resource], "largest": sizes.maximum(in_pool), "found": enough}
            named = "devices" if resource == pool.resource else resource
            return reason(Code.NEVER_FITS, resource=named, **numbers, **facts)
    for key, value in pool.runtime_class.node_selector.items():
        in_pool &= shape.index.by_label(key).get(value, 0)
    if in_pool.bit_count() < shape.nodes:
        return runtime_class_refusal(pool, "node_selector", nodes=shape.nodes, found=in_pool.bit_count())
    constrained = shape.constraints.labels or shape.constraints.avoided or shape.constraints.topology
    return reason(Code.NEVER_FITS, resource="placement" if constrained else "together", found=found, **facts)


def why_nodes_are_busy(shape: JobShape, free: FreeResources) -> tuple[Reason, ...]:
    """The job must fit empty nodes. The result is empty if it fits now."""
    key = ("why", shape)
    if key not in free.memo:
        free.memo[key] = () if shape.fits(free) else tuple(_explain(shape, free))
    reasons: tuple[Reason, ...] = free.memo[key]
    return reasons


def _explain(shape: JobShape, free: FreeResources) -> list[Reason]:
    """Describes the topology domain that is closest to fitting the job."""
    nodes, resource = shape.feasible(free), shape.pool.resource
    device_needs = {name: amount for name, amount in shape.worker.items() if name == resource or is_synthetic(name)}
    with_devices = shape.usable & free.fits(device_needs)
    if shape.parts:
        with_devices &= shape.parts.fit(free.fits)

    def closeness(domain: NodeSet) -> list[int]:
        return [(each & domain).bit_count() for each in (nodes.workers, with_devices, shape.usable)]

    closest = max(shape.domains, key=closeness) if shape.topology else shape.domains[0]
    nodes = nodes.within(closest)
    if nodes.workers.bit_count() >= shape.nodes:
        found = nodes.left_for_servers(shape.nodes)
        return [reason(Code.CPU_OR_MEMORY_BUSY, resource="servers", servers=shape.servers, found=found)]
    return _why_workers_wait(shape, free, closest, nodes.workers.bit_count(), with_devices & closest)


def _why_workers_wait(
    shape: JobShape, free: FreeResources, domain: NodeSet, fitting: int, with_devices: NodeSet
) -> list[Reason]:
    wanted, usable = shape.nodes, shape.usable & domain
    facts = {"kind": shape.pool.kind, "nodes": wanted, "devicesPerNode": shape.devices}
    if shape.topology and wanted > 1:
        facts["within"] = shape.topology
    reasons = []
    if (found := with_devices.bit_count()) < min(wanted, usable.bit_count()):
        reasons.append(reason(Code.DEVICES_BUSY, found=found, **_free_devices(shape, free, usable, found), **facts))
    if fitting < min(wanted, found):
        for name, amount in _real_needs(shape).items():
            column = free.column(name)
            if short := with_devices & ~column.at_least(amount):
                numbers = {"asked": amount, "short": short.bit_count(), "mostFree": column.maximum(short)}
                reasons.append(reason(Code.CPU_OR_MEMORY_BUSY, resource=name, **numbers, **facts))
    idle = free.index.idle(shape.pool.resource).at_least(shape.devices)
    idle_but_unusable = shape.if_empty.workers & domain & ~usable & idle
    if usable.bit_count() < wanted or fitting + idle_but_unusable.bit_count() >= wanted:
        causes = {why: (nodes & domain).bit_count() for why, nodes in shape.unavailable.items() if nodes & domain}
        reasons.append(reason(Code.NODES_UNAVAILABLE, unavailable=sum(causes.values()), causes=causes, **facts))
    return reasons


def _free_devices(shape: JobShape, free: FreeResources, usable: NodeSet, found: int) -> dict[str, int]:
    devices = free.column(shape.pool.resource)
    facts = {"mostFree": devices.maximum(usable)}
    if shape.share:
        most = max(free.column(card).maximum(usable) for card in memory_on_each_card(shape.pool))
        facts |= {"cores": shape.share.cores, "cardMemory": shape.share.memory, "mostCardMemory": most}
    elif (by_count := devices.at_least(shape.devices) & usable).bit_count() > found:
        facts["ring"] = max(shape.index.nodes[position].ring_size for position in members(by_count))
    return facts


def _real_needs(shape: JobShape) -> dict[str, int]:
    return {name: amount for name, amount in shape.worker.items() if not is_synthetic(name)}
