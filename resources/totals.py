"""A device type's sums, for pages that show no single node. Each is worked out once for a picture."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import count, takewhile
from weakref import WeakKeyDictionary

from planning.columns import NodeSet, members
from planning.index import NodeIndex, get_index
from planning.request import default_per_device
from planning.snapshot import PODS, Pool, Snapshot
from resources.models import Cluster, DeviceType
from resources.part_reports import card_sums, largest_free_memory
from resources.picture import Picture, inventory_of, picture_of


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
    pictures = [(picture_of(inventory), inventory.stale) for inventory in map(inventory_of, clusters)]
    found = {}
    for name in names:
        parts = [replace(_totals(picture, name), stale=stale) for picture, stale in pictures if name in picture.types]
        if parts:
            found[name] = reduce(TypeTotals.__add__, (part for part in parts[1:] if part.nodes), parts[0])
    return found


def _totals(picture: Picture, name: str) -> TypeTotals:
    known = _known.setdefault(picture.snapshot, {})
    if name not in known:
        known[name] = _work_out(picture, picture.snapshot.pools[name], get_index(picture.snapshot))
    return known[name]


def _work_out(picture: Picture, pool: Pool, index: NodeIndex) -> TypeTotals:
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
