"""What is free on each of a node's cards and rings. `left` says how much of one of the planner's resources is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from planning.devices import CARD_MEMORY, CORES, SLOTS, card_resource, ring_resources
from planning.snapshot import Node

Left = Callable[[str], int]


@dataclass(frozen=True)
class CardReport:
    """One card, or the sums over a node's."""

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
    """What is left on a node that takes no jobs."""
    return 0


def card_reports(node: Node, left: Left) -> list[CardReport]:
    """Empty where the cluster tells only the node's totals."""
    return [] if node.totals else planned_cards(node, left)


def planned_cards(node: Node, left: Left) -> list[CardReport]:
    """With only totals to go by, these show Berth's own jobs and nobody else's."""
    return [
        CardReport(
            card.id,
            card.healthy,
            card.slots,
            card.cores,
            card.memory,
            *(left(card_resource(number, name)) if card.healthy else 0 for name in ("slots", "cores", "memory")),
        )
        for number, card in enumerate(node.cards)
    ]


def card_sums(node: Node, left: Left) -> CardReport:
    if totals := node.totals:
        return CardReport("", True, totals.slots, totals.cores, totals.memory, *map(left, (SLOTS, CORES, CARD_MEMORY)))
    cards = planned_cards(node, left)
    names = ("slots", "cores", "memory", "free_slots", "free_cores", "free_memory")
    return CardReport("", True, *(sum(getattr(card, name) for card in cards) for name in names))


def largest_free_memory(node: Node, left: Left) -> int:
    """On one card that can take another share. With only totals to go by, it is an upper bound."""
    largest = max((card.free_memory for card in planned_cards(node, left) if card.has_room), default=0)
    if not node.totals:
        return largest
    sums = card_sums(node, left)
    return min(largest, sums.free_memory) if sums.has_room else 0


def ring_reports(node: Node, left: Left, free_ids: Sequence[int] | None) -> list[RingReport]:
    """Empty where the cluster does not tell which chips are free."""
    size = node.ring_size
    return [
        RingReport(size, left(name), [chip for chip in free_ids or () if chip // size == number])
        for number, name in enumerate(ring_resources(node))
    ]
