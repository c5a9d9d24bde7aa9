"""Reports what is free on a node's cards and rings, and in a whole device type."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count, takewhile

from planning.columns import NodeSet, members
from planning.devices import CARD_MEMORY, CORES, SLOTS, card_resources, ring_resources
from planning.index import NodeIndex
from planning.request import default_per_device
from planning.snapshot import PODS, Node, Pool
from resources.devices.types import TypeMembers
from resources.models import DeviceType

FreeAmount = Callable[[str], int]  # It returns how much of one of the planner's resources is free on the node.


@dataclass(frozen=True)
class CardReport:
    """Describes one card, or the sums over a node's cards."""

    id: str
    healthy: bool
    slots: int
    cores: int
    memory: int
    free_slots: int
    free_cores: int
    free_memory: int

    @property
    def has_room(self) -> bool:
        return all((self.free_slots, self.free_cores, self.free_memory))

    @property
    def untouched(self) -> bool:
        return self.free_slots == self.slots


@dataclass(frozen=True)
class RingReport:
    chips: int
    free: int
    free_ids: list[int]


def nothing_free(resource: str) -> int:
    """The `FreeAmount` for a node that takes no jobs."""
    return 0


def card_reports(node: Node, free: FreeAmount) -> list[CardReport]:
    """Returns nothing if the plugin publishes only the node's totals."""
    return [] if node.totals else planned_cards(node, free)


def planned_cards(node: Node, free: FreeAmount) -> list[CardReport]:
    """If the plugin publishes only totals, these cards show Berth's own jobs and nobody else's."""
    return [
        CardReport(
            card.id,
            card.healthy,
            card.slots,
            card.cores,
            card.memory,
            *(free(resource) if card.healthy else 0 for resource in card_resources(number)),
        )
        for number, card in enumerate(node.cards)
    ]


def card_sums(node: Node, free: FreeAmount) -> CardReport:
    if totals := node.totals:
        return CardReport("", True, totals.slots, totals.cores, totals.memory, *map(free, (SLOTS, CORES, CARD_MEMORY)))
    cards = planned_cards(node, free)
    names = ("slots", "cores", "memory", "free_slots", "free_cores", "free_memory")
    return CardReport("", True, *(sum(getattr(card, name) for card in cards) for name in names))


def largest_free_memory(node: Node, free: FreeAmount) -> int:
    """Returns the most free memory on a card that can take a share. With only totals, this is an upper bound."""
    largest = max((card.free_memory for card in planned_cards(node, free) if card.has_room), default=0)
    if not node.totals:
        return largest
    sums = card_sums(node, free)
    return min(largest, sums.free_memory) if sums.has_room else 0


def ring_reports(node: Node, free: FreeAmount, free_ids: Sequence[int] | None) -> list[RingReport]:
    """Returns nothing if the cluster does not publish which chips are free."""
    size = node.ring_size
    return [
        RingReport(size, free(name), [chip for chip in free_ids or () if chip // size == number])
        for number, name in enumerate(ring_resources(node))
    ]


@dataclass(frozen=True)
class TypeTotals:
    """A device type's sums, for pages that show no single node. As on the map, `free` leaves out stranded devices."""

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


def compute_totals(device_type: DeviceType, type_members: TypeMembers, pool: Pool, index: NodeIndex) -> TypeTotals:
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
        architecture=device_type.architecture or type_members.architecture,
        model=type_members.model,
        memory_mib=type_members.memory_mib,
        sliced=type_members.sliced,
    )


def _free_devices(pool: Pool, index: NodeIndex, usable: NodeSet) -> int:
    """Adds up the nodes that have room for one device, those that have room for two, and so on."""
    for resource, amount in {PODS: 1, **pool.extra_resources}.items():
        usable &= index.free(resource).at_least(amount)
    for_each = {pool.resource: 1, **default_per_device(pool)}

    def nodes_with_room_for(devices: int) -> int:
        found = usable
        for resource, amount in for_each.items():
            found &= index.free(resource).at_least(amount * devices)
        return found.bit_count()

    return sum(takewhile(bool, map(nodes_with_room_for, count(1))))
