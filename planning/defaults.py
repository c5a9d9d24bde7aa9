"""The CPU and memory of a job that does not ask for any.

Whether such a job fits is decided with the least amounts, from `planning.request`. Once it has its nodes, the amounts
grow towards the full default, which is its devices' share of a node or what the device type sets.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from planning.checks import Demand, validate, why_volcano_would_wait
from planning.cluster_state import ClusterState, Placement
from planning.columns import NodeSet
from planning.devices import card_resource
from planning.free_resources import PodAssignment, Role
from planning.index import NodeIndex, get_index
from planning.request import MEBIBYTE, Request, default_per_device, least_amounts, within_limits, worth_of_a_device
from planning.shape import FreeAmount, JobShape, get_shape
from planning.snapshot import CPU, MEMORY, Amounts, Pool, Snapshot

# No share includes this much of a node. It is for injected sidecars, new daemons and small jobs without devices.
_MARGIN = {CPU: 2000, MEMORY: 8 * 2**30}
_ROUNDING = {CPU: (1000, 100), MEMORY: (2**30, 64 * MEBIBYTE)}  # The steps for large amounts and for small ones.


class _Layout(NamedTuple):
    """The devices on a type's nodes. A node with several kinds, such as MIG profiles, is divided among them all."""

    pools: list[Pool]  # One for each resource name.
    floors: list[Amounts]  # The least CPU and memory for one device of each pool.
    by_devices: dict[int, NodeSet]


def round_down(resource: str, amount: int) -> int:
    large, small = _ROUNDING[resource]
    return amount - amount % (large if amount >= 2 * large else small) or max(1, amount)


def full_amounts(request: Request, pool: Pool, snapshot: Snapshot) -> Amounts:
    """Returns the most CPU and memory that a worker can get."""
    amounts = least_amounts(request, pool)
    if growing := _growing(request, pool):
        shape = get_shape(request, pool, get_index(snapshot))
        for resource in growing:
            share = _share_range(resource, shape, snapshot)[1]
            amounts[resource] = max(amounts[resource], _full_default(resource, share, request, pool))
    return amounts


def roomy_nodes(request: Request, shape: JobShape, cluster: ClusterState) -> NodeSet:
    """Returns the nodes where the full default is free, as it is on the smallest nodes that fit the job."""
    nodes = cluster.index.all_nodes
    for resource in _growing(request, shape.pool):
        share = _share_range(resource, shape, cluster.snapshot)[0]
        nodes &= cluster.free.column(resource).at_least(_full_default(resource, share, request, shape.pool))
    return nodes


def grow(
    request: Request,
    demand: Demand,
    pods: tuple[PodAssignment, ...],
    cluster: ClusterState,
    free: FreeAmount,
    has_quota: Callable[[Demand], bool],
    planned: Sequence[PodAssignment] = (),
) -> Placement:
    """Gives all the workers the same larger amounts, as far as their nodes and every limit allow.

    `free` is what the pods may take for as long as the job runs. The workers get no more than those in `planned`.
    """
    pool, worker = demand.shape.pool, demand.shape.worker
    if not (growing := _growing(request, pool)):
        return Placement(pods, demand.charge)
    least = least_amounts(request, pool)
    most = _most_on_nodes(request, demand.shape, pods, cluster, free, {name: least[name] for name in growing})
    if before := next((pod.needs for pod in planned if pod.role == Role.WORKER), None):
        most = {name: min(amount, least[name] + max(0, before[name] - worker[name])) for name, amount in most.items()}

    def allowed(amounts: Amounts) -> Demand | None:
        grown = validate(request.replace(cpu=amounts[CPU], memory=amounts[MEMORY]), cluster)
        if not isinstance(grown, Demand) or grown.charge.weight > demand.charge.weight:
            return None
        return grown if has_quota(grown) and not why_volcano_would_wait(grown.shape, cluster) else None

    amounts = least | most
    if (grown := allowed(amounts)) is None:
        amounts = least
        for resource, amount in most.items():
            amounts = _largest_allowed(amounts, resource, amount, allowed)
        grown = allowed(amounts) or demand
    larger = {name: grown.shape.worker[name] for name in growing}
    pods = tuple(PodAssignment(pod.node, {**pod.needs, **larger}) if pod.role == Role.WORKER else pod for pod in pods)
    return Placement(pods, grown.charge)


def _growing(request: Request, pool: Pool) -> list[str]:
    """A job without devices has no share of a node, so it grows only on a CPU-only type that sets amounts."""
    if not request.grows or (pool.resource and not request.devices_per_node):
        return []
    omitted = [name for name, asked in ((CPU, request.cpu), (MEMORY, request.memory)) if asked is None]
    return omitted if pool.resource else [name for name in omitted if name in pool.default_amounts]


def _full_default(resource: str, share: int, request: Request, pool: Pool) -> int:
    """`share` is what a node has for each device."""
    amount = pool.default_amounts.get(resource) or min(share, worth_of_a_device(resource, pool))
    if limits := request.limits:
        # The project must be able to use all its devices, of every type, within its cap and the cluster's own limits.
        ceilings = pool.limits.of(request.owner.project).ceilings_on(resource)
        if caps := list(filter(None, (limits.cpu if resource == CPU else limits.memory, *ceilings))):
            devices = max(1, min(limits.project_devices, pool.devices) + limits.other_devices)
            amount = min(amount, min(caps) // devices - pool.runtime_class.overhead.get(resource, 0))
    amount = max(0, amount) * max(1, request.devices_per_node)
    amount = round_down(resource, amount * request.share.cores // 100 if request.share else amount)
    return within_limits(resource, amount, request, pool)


def _most_on_nodes(
    request: Request,
    shape: JobShape,
    pods: tuple[PodAssignment, ...],
    cluster: ClusterState,
    free: FreeAmount,
    least: Amounts,
) -> dict[str, int]:
    """Returns what every worker's node can give, if its other free devices keep their least amounts."""
    pool, index, layout = shape.pool, cluster.index, _get_layout(shape.pool, cluster.snapshot)
    with_server = {pod.node for pod in pods if pod.role == Role.SERVER}
    shares, rooms = defaultdict(list), defaultdict(list)
    for pod in pods[len(with_server) :]:
        node = index.nodes[position := index.position[pod.node]]
        devices = sum(node.capacity.get(each.resource, 0) for each in layout.pools)
        left = [_percent_left(each, position, pod.needs, free) for each in layout.pools]
        for name, amount in least.items():
            taken = (shape.together if pod.node in with_server else shape.worker)[name]
            kept = sum(percent * floor[name] // 100 for percent, floor in zip(left, layout.floors, strict=True))
            margin = 0 if name in pool.default_amounts else _MARGIN[name]
            shares[name].append(_share(name, index.beside_daemons(name).values[position], devices))
            rooms[name].append(amount + free(position, name) - taken - kept - margin)
    return {
        name: max(
            amount, min(_full_default(name, min(shares[name]), request, pool), round_down(name, min(rooms[name])))
        )
        for name, amount in least.items()
    }


def _percent_left(pool: Pool, position: int, needs: Amounts, free: FreeAmount) -> int:
    """Returns the pool's devices that stay free beside the pod, in percent of one."""
    if not pool.card_memory:
        return 100 * max(0, free(position, pool.resource) - needs.get(pool.resource, 0))
    cores = (card_resource(number, "cores") for number in range(pool.largest))
    return sum(max(0, free(position, name) - needs.get(name, 0)) for name in cores)


def _largest_allowed(
    amounts: Amounts, resource: str, most: int, allowed: Callable[[Amounts], object]
) -> dict[str, int]:
    """Raises one amount in whole CPUs or GiB."""
    step = _ROUNDING[resource][0]
    options = [amounts[resource], *range((amounts[resource] // step + 1) * step, most, step), most]
    refused = bisect_left(options, True, 1, key=lambda amount: not allowed({**amounts, resource: amount}))
    return {**amounts, resource: options[refused - 1]}


def _share(resource: str, beside_daemons: int, devices: int) -> int:
    return max(0, beside_daemons - _MARGIN[resource]) // max(1, devices)


def _share_range(resource: str, shape: JobShape, snapshot: Snapshot) -> tuple[int, int]:
    """Returns the least and the most that a node which fits the job has for each device."""
    index = get_index(snapshot)
    if (key := ("share", resource, shape)) not in index.memo:
        column = index.beside_daemons(resource)
        shares = [
            _share(resource, column.value(extreme(fitting)), devices)
            for devices, nodes in _get_layout(shape.pool, snapshot).by_devices.items()
            if (fitting := nodes & shape.if_empty.workers)
            for extreme in (column.lowest, column.highest)
        ]
        index.memo[key] = min(shares, default=0), max(shares, default=0)
    found: tuple[int, int] = index.memo[key]
    return found


def _get_layout(pool: Pool, snapshot: Snapshot) -> _Layout:
    index = get_index(snapshot)
    return index.cached(("devices", pool.name), _build_layout, pool, snapshot, index)


def _build_layout(pool: Pool, snapshot: Snapshot, index: NodeIndex) -> _Layout:
    sharing_nodes = [each for each in snapshot.pools.values() if index.in_pool(each) & index.in_pool(pool)]
    pools = list({each.resource: each for each in (*sharing_nodes, pool) if each.resource}.values())
    by_devices: defaultdict[int, NodeSet] = defaultdict(int)
    for node in pool.nodes:
        by_devices[sum(node.capacity.get(each.resource, 0) for each in pools)] |= 1 << index.position[node.name]
    return _Layout(pools, [default_per_device(each) for each in pools], dict(by_devices))
