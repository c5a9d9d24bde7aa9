"""The inventory as people read it: for each device type, what its nodes have and what is free."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import reduce
from itertools import count, takewhile
from weakref import WeakKeyDictionary

from django.utils.translation import gettext as _

from planning.columns import NodeSet, members
from planning.index import NodeIndex, get_index
from planning.request import default_per_device
from planning.snapshot import CPU, MEMORY, PODS, Node, Pool, Snapshot, UnschedulableReason
from resources.devices.reports import (
    CardReport,
    RingReport,
    card_reports,
    card_sums,
    largest_free_memory,
    nothing_free,
    ring_reports,
)
from resources.models import Cluster, DeviceType
from resources.snapshot import InventorySnapshot, load_inventory, load_inventory_snapshot


@dataclass(frozen=True)
class NodeReport:
    """The `free` figures are 0 on a node that takes no jobs."""

    name: str
    cluster: str
    capacity: int
    in_use: int
    unhealthy: int
    free: int
    cpu_millis: int
    free_cpu_millis: int
    memory_bytes: int
    free_memory_bytes: int
    pod_slots: int
    free_pod_slots: int
    unavailable: dict[str, str] | None
    cards: list[CardReport]
    free_cores: int
    free_card_memory: int
    largest_free_memory: int
    rings: list[RingReport]


@dataclass
class TypeReport:
    device_type: DeviceType
    nodes: list[NodeReport]
    architecture: str = ""
    model: str = ""
    memory_mib: int | None = None
    sliced: bool = False
    collected_at: datetime | None = None
    stale: bool = False

    @property
    def capacity(self) -> int:
        return sum(node.capacity for node in self.nodes)

    @property
    def free(self) -> int:
        return sum(node.free for node in self.nodes)

    @property
    def sharing(self) -> str:
        return self.device_type.sharing

    @property
    def free_cores(self) -> int:
        return sum(node.free_cores for node in self.nodes)

    @property
    def free_card_memory(self) -> int:
        return sum(node.free_card_memory for node in self.nodes)

    @property
    def largest_free_memory(self) -> int:
        return max((node.largest_free_memory for node in self.nodes), default=0)


def inventory_report(open_types: Iterable[tuple[Cluster, DeviceType]]) -> dict[str, TypeReport]:
    """A type in several clusters is summed over them, and is as old as the oldest that has any of its nodes."""
    by_cluster: dict[Cluster, dict[str, DeviceType]] = {}
    for cluster, device_type in open_types:
        by_cluster.setdefault(cluster, {})[device_type.name] = device_type
    reports: dict[str, TypeReport] = {}
    readings = defaultdict(list)
    for cluster, types in by_cluster.items():
        inventory = load_inventory(cluster)
        picture = load_inventory_snapshot(inventory)
        for name in types.keys() & picture.members.keys():
            members, pool = picture.members[name], picture.snapshot.pools[name]
            report = reports.setdefault(name, TypeReport(types[name], []))
            report.nodes += [_node_report(node, pool, cluster, members.free_chips[node.name]) for node in pool.nodes]
            report.architecture = report.architecture or types[name].architecture or members.architecture
            report.model = report.model or members.model
            report.memory_mib = report.memory_mib or members.memory_mib
            report.sliced |= members.sliced
            readings[name].append((inventory, bool(pool.nodes)))
    for name, report in reports.items():
        read = [each for each, has_nodes in readings[name] if has_nodes] or [
            each for each, _has_nodes in readings[name]
        ]
        report.stale = any(each.stale for each in read)
        report.collected_at = min(filter(None, (each.collected_at for each in read)), default=None)
    return dict(sorted(reports.items()))


def _node_report(node: Node, pool: Pool, cluster: Cluster, free_chips: list[int] | None) -> NodeReport:
    closure = node.unschedulable_reason(pool.tolerated)
    free = nothing_free if closure else node.free
    sums = card_sums(node, free)
    capacity = node.capacity.get(pool.resource, 0)
    return NodeReport(
        name=node.name,
        cluster=cluster.name,
        capacity=capacity,
        in_use=node.requested.get(pool.resource, 0),
        unhealthy=0 if node.unreadable else max(0, capacity - node.allocatable.get(pool.resource, 0)),
        free=free(pool.resource),
        cpu_millis=node.allocatable.get(CPU, 0),
        free_cpu_millis=free(CPU),
        memory_bytes=node.allocatable.get(MEMORY, 0),
        free_memory_bytes=free(MEMORY),
        pod_slots=node.allocatable.get(PODS, 0),
        free_pod_slots=free(PODS),
        unavailable={"code": closure, "message": unschedulable_message(closure, node, pool)} if closure else None,
        cards=card_reports(node, free),
        free_cores=sums.free_cores,
        free_card_memory=sums.free_memory,
        largest_free_memory=largest_free_memory(node, free),
        rings=ring_reports(node, free, [] if closure else free_chips),
    )


def unschedulable_message(closure: UnschedulableReason, node: Node, pool: Pool) -> str:
    match closure:
        case UnschedulableReason.UNREADABLE:
            return _("Set aside, because an amount cannot be read: %(cause)s") % {"cause": node.unreadable}
        case UnschedulableReason.NOT_READY:
            return _("The node is not ready.")
        case UnschedulableReason.CORDONED:
            return _("An administrator has cordoned the node.")
        case UnschedulableReason.RESERVED:
            return _("An administrator has reserved the node. The queue page lists the reservations.")
        case UnschedulableReason.TAINTED:
            keys = ", ".join(dict.fromkeys(taint.key for taint in node.blocking_taints(pool.tolerated)))
            return _("The node is tainted: %(keys)s.") % {"keys": keys}


# A device type's sums, for pages that show no single node. Each is worked out once for a picture.


@dataclass(frozen=True)
class TypeTotals:
    """`free` leaves out stranded devices, as the cluster map does."""

    device_type: DeviceType
    nodes: int = 0
    capacity: int = 0
    free: int = 0
    free_cores: int = 0
    free_card_memory: int = 0
    largest_free_memory: int = 0
    architecture: str = ""
    model: str = ""
    memory_mib: int | None = None
    sliced: bool = False
    stale: bool = False

    @property
    def sharing(self) -> str:
        return self.device_type.sharing

    def __add__(self, other: "TypeTotals") -> "TypeTotals":
        return TypeTotals(
            device_type=self.device_type,
            nodes=self.nodes + other.nodes,
            capacity=self.capacity + other.capacity,
            free=self.free + other.free,
            free_cores=self.free_cores + other.free_cores,
            free_card_memory=self.free_card_memory + other.free_card_memory,
            largest_free_memory=max(self.largest_free_memory, other.largest_free_memory),
            architecture=self.architecture or other.architecture,
            model=self.model or other.model,
            memory_mib=self.memory_mib or other.memory_mib,
            sliced=self.sliced or other.sliced,
            stale=self.stale or other.stale,
        )


_known: WeakKeyDictionary[Snapshot, dict[str, TypeTotals]] = WeakKeyDictionary()


def inventory_totals(clusters: Sequence[Cluster], names: Iterable[str]) -> dict[str, TypeTotals]:
    """Each type over all these clusters. A further cluster without its nodes does not make it stale."""
    pictures = [(load_inventory_snapshot(inventory), inventory.stale) for inventory in map(load_inventory, clusters)]
    found = {}
    for name in names:
        parts = [replace(_totals(picture, name), stale=stale) for picture, stale in pictures if name in picture.types]
        if parts:
            found[name] = reduce(TypeTotals.__add__, (part for part in parts[1:] if part.nodes), parts[0])
    return found


def _totals(picture: InventorySnapshot, name: str) -> TypeTotals:
    known = _known.setdefault(picture.snapshot, {})
    if name not in known:
        known[name] = _work_out(picture, picture.snapshot.pools[name], get_index(picture.snapshot))
    return known[name]


def _work_out(picture: InventorySnapshot, pool: Pool, index: NodeIndex) -> TypeTotals:
    device_type, about = picture.types[pool.name], picture.members[pool.name]
    usable = index.in_pool(pool) & ~sum(index.by_unschedulable_reason(pool.tolerated).values())
    shared = [index.nodes[position] for position in members(usable)] if device_type.sharing else []
    sums = [card_sums(node, node.free) for node in shared]
    return TypeTotals(
        device_type=device_type,
        nodes=len(pool.nodes),
        capacity=pool.devices,
        free=_free_devices(pool, index, usable) if pool.resource else 0,
        free_cores=sum(each.free_cores for each in sums),
        free_card_memory=sum(each.free_memory for each in sums),
        largest_free_memory=max((largest_free_memory(node, node.free) for node in shared), default=0),
        architecture=device_type.architecture or about.architecture,
        model=about.model,
        memory_mib=about.memory_mib,
        sliced=about.sliced,
    )


def _free_devices(pool: Pool, index: NodeIndex, usable: NodeSet) -> int:
    """The nodes with room for one, plus those with room for two, and so on."""
    for resource, amount in {PODS: 1, **pool.extra_resources}.items():
        usable &= index.free(resource).at_least(amount)
    for_each = {pool.resource: 1, **default_per_device(pool)}

    def nodes_with_room_for(devices: int) -> int:
        found = usable
        for resource, amount in for_each.items():
            found &= index.free(resource).at_least(amount * devices)
        return found.bit_count()

    return sum(takewhile(bool, map(nodes_with_room_for, count(1))))
