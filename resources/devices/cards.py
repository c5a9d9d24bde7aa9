"""A stored node's shared cards, in the planner's units."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from planning.snapshot import Card
from resources.models import Node
from sharing.annotations import MAX_CARDS
from sharing.plugins import SharingPlugin

_UNCOUNTED_SLOTS = 100  # Where nothing counts shares, a card has room for one for each percent.


@dataclass(frozen=True)
class SharedCards:
    cards: tuple[Card, ...]
    totals: Card | None = None


def shared_cards(node: Node, dialect: SharingPlugin, declared_memory: int | None = None) -> SharedCards:
    if dialect.per_card:
        return SharedCards(_registered(node, dialect))
    return _from_totals(node, dialect, declared_memory)


def _registered(node: Node, dialect: SharingPlugin) -> tuple[Card, ...]:
    unit = dialect.annotation_unit
    cards = [
        Card(
            slots=each["slots"],
            cores=each["cores"],
            memory=each["memory"] * unit,
            used_slots=each["used_slots"],
            used_cores=each["used_cores"],
            used_memory=each["used_memory"] * unit,
            healthy=each["healthy"],
            id=each["id"],
        )
        for each in node.cards
    ]
    cards = _within_allocatable(cards, node, dialect)
    for count, cores, memory in node.unplaced_shares:
        _charge_the_emptiest(cards, count, cores, memory * dialect.memory_unit)
    return tuple(cards)


def _charge_the_emptiest(cards: list[Card], count: int, cores: int, memory: int) -> None:
    """The pod does not say which cards it has. This guess leaves the least room for a large share."""
    order = sorted(range(len(cards)), key=lambda at: (not cards[at].healthy, cards[at].used_memory))
    for at in order[:count]:
        card = cards[at]
        cards[at] = replace(
            card,
            used_slots=card.used_slots + 1,
            used_cores=card.used_cores + cores,
            used_memory=card.used_memory + (memory or card.memory),
        )


def _from_totals(node: Node, dialect: SharingPlugin, declared_memory: int | None) -> SharedCards:
    unit, names = dialect.memory_unit, (dialect.count_resource, dialect.cores_resource, dialect.memory_resource)
    slots, cores, memory = (node.capacity.get(name, 0) for name in names)
    labelled = node.labels.get("nvidia.com/gpu.count", "")
    count = len(node.cards) or (int(labelled) if labelled.isdecimal() else 0) or cores // 100
    if not count and declared_memory:
        count = round(memory * unit / declared_memory)
    if not 0 < count <= MAX_CARDS:
        return SharedCards(())
    size = min(filter(None, (memory // count * unit, declared_memory)), default=0)
    card = Card(-(-slots // count) or _UNCOUNTED_SLOTS, 100, size)
    slots, cores, memory = (node.allocatable.get(name, 0) for name in names)
    used_slots, used_cores, used_memory = (node.requested.get(name, 0) for name in names)
    used_memory = used_memory * unit + node.requested.get(dialect.percent_resource, 0) * size // 100
    totals = Card(slots or card.slots * count, cores, memory * unit, used_slots, used_cores, used_memory)
    return SharedCards(tuple(_within_allocatable([card] * count, node, dialect)), totals)


def _within_allocatable(cards: Sequence[Card], node: Node, dialect: SharingPlugin) -> list[Card]:
    """The kubelet can know of a fault, or of a plugin that has stopped, before any register does."""
    advertised = node.capacity.get(dialect.advertised, 0)
    working = -(-len(cards) * node.allocatable.get(dialect.advertised, 0) // advertised) if advertised else len(cards)
    healthy = sorted((at for at, card in enumerate(cards) if card.healthy), key=lambda at: -cards[at].used_slots)
    doubted = set(healthy[working:])
    return [replace(card, healthy=False) if at in doubted else card for at, card in enumerate(cards)]
