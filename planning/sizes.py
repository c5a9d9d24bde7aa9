"""The device counts that each rule offers. They depend on the quota's limit, not on what is left of it."""

from bisect import bisect_right
from operator import neg

from planning.reasons import Code, Reason, reason
from planning.request import JobKind, Request, card_share
from planning.snapshot import DeviceKind, Pool, Rule

NPU_DISTRIBUTED_QUOTA = 16


def device_limit(request: Request, pool: Pool) -> int:
    """Returns the most devices that the job may ask for. A preemptible job is limited only by the cluster's size."""
    assert request.limits is not None
    most = request.limits.devices
    if share := card_share(request, pool):
        allowed = request.limits.share_limits(pool.card_memory)[0]
        by_charge = min(allowed.cores // share.cores, allowed.memory // share.memory)
        most = by_charge if request.share else min(most, by_charge)
    return max(most, pool.devices) if request.preemptible else most


def plugin_refusal(request: Request, pool: Pool) -> Reason | None:
    asked = {"kind": pool.kind, "nodes": request.nodes, "devicesPerNode": request.devices_per_node}
    if request.devices_per_node > request.plugin_limit.cards:
        return reason(Code.SIZE_NOT_OFFERED, cause="plugin", most=request.plugin_limit.cards, **asked)
    if request.devices_per_node and request.nodes + request.servers.count > request.plugin_limit.pods:
        return reason(Code.SIZE_NOT_OFFERED, cause=Code.NO_GANGS, **asked)
    return None


def regular_counts(pool: Pool, limit: int) -> list[int]:
    most = min(limit, pool.largest)
    return [0, *_powers_of_two(most)] if pool.kind == DeviceKind.NPU else list(range(most + 1))


def distributed_sizes(pool: Pool, limit: int) -> dict[int, int]:
    """Maps each offered count of devices on a node to the most nodes allowed. Empty if the kind is not offered."""
    whole = pool.largest
    if not whole or limit < _quota_that_opens_distributed(pool):
        return {}
    if pool.rule == Rule.WHOLE_NODE:
        return {whole: limit // whole}
    if pool.kind == DeviceKind.NPU:
        return {whole: min(len(pool.nodes), limit // whole)}
    return {
        count: min(bisect_right(pool.capacities, -count, key=neg), limit // count)
        for count in _powers_of_two(min(limit, whole))
    }


def why_distributed_is_hidden(pool: Pool, limit: int) -> Reason:
    if not pool.largest:
        return reason(Code.NO_DEVICES, kind=pool.kind)
    return reason(Code.QUOTA_TOO_SMALL, kind=pool.kind, limit=limit, needed=_quota_that_opens_distributed(pool))


def size_refusal(request: Request, pool: Pool, limit: int) -> Reason | None:
    asked = {"kind": pool.kind, "nodes": request.nodes, "devicesPerNode": request.devices_per_node}
    if request.kind == JobKind.REGULAR:
        counts = regular_counts(pool, limit)
        if request.nodes != 1:
            return reason(Code.SIZE_NOT_OFFERED, cause="one_node", **asked)
        if request.devices_per_node not in counts:
            cause = "count" if pool.nodes else "no_nodes"
            return reason(Code.SIZE_NOT_OFFERED, cause=cause, offered=counts, **asked)
        return None
    sizes = distributed_sizes(pool, limit)
    if not sizes:
        hidden = why_distributed_is_hidden(pool, limit)
        return reason(Code.SIZE_NOT_OFFERED, cause=hidden.code, **{**asked, **hidden.details})
    if request.devices_per_node not in sizes:
        if pool.rule == Rule.WHOLE_NODE and pool.kind == DeviceKind.GPU:
            needed = -(-request.nodes * request.devices_per_node // pool.largest)
            asked["wholeNodes"] = max(1, min(needed, sizes[pool.largest]))
        return reason(Code.SIZE_NOT_OFFERED, cause="count_per_node", offered=list(sizes), **asked)
    if request.nodes > sizes[request.devices_per_node]:
        return reason(Code.SIZE_NOT_OFFERED, cause="nodes", maxNodes=sizes[request.devices_per_node], **asked)
    return None


def could_be_offered(request: Request, pool: Pool) -> bool:
    """Returns whether the rule would offer this size on some cluster, whatever nodes this one has."""
    count = request.devices_per_node
    if request.kind == JobKind.DISTRIBUTED:
        return count > 0
    return request.nodes == 1 and (pool.kind != DeviceKind.NPU or count.bit_count() <= 1)


def _quota_that_opens_distributed(pool: Pool) -> int:
    if pool.kind == DeviceKind.NPU:
        return max(NPU_DISTRIBUTED_QUOTA, pool.largest) if pool.rule == Rule.WHOLE_NODE else pool.largest
    return pool.largest + 1 if pool.rule == Rule.WHOLE_NODE else 1


def _powers_of_two(most: int) -> list[int]:
    return [1 << exponent for exponent in range(most.bit_length())]
