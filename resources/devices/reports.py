"""Reports what is free on a node's cards and rings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from planning.devices import CARD_MEMORY, CORES, SLOTS, card_resources, ring_resources
from planning.snapshot import Node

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
