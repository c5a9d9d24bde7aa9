"""Converts a stored node's shared cards into the planner's `Card`s."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from planning.snapshot import Card
from resources.models import Node
from sharing.annotations import MAX_CARDS
from sharing.plugins import SharingPlugin

_UNCOUNTED_SLOTS = 100  # If no resource counts shares, a card can hold one share for each percent.


@dataclass(frozen=True)
class SharedCards:
    cards: tuple[Card, ...]
    totals: Card | None = None  # It is set if the plugin publishes only the node's sums. `cards` then show no use.


def shared_cards(node: Node, plugin: SharingPlugin, declared_memory: int | None = None) -> SharedCards:
    if plugin.per_card:
        return SharedCards(_from_register(node, plugin))
    return _from_totals(node, plugin, declared_memory)


def _from_register(node: Node, plugin: SharingPlugin) -> tuple[Card, ...]:
    unit = plugin.annotation_unit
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
    cards = _limit_to_allocatable(cards, node, plugin)
    for count, cores, memory in node.unplaced_shares:
        _charge_the_emptiest(cards, count, cores, memory * plugin.memory_unit)
    return tuple(cards)


def _charge_the_emptiest(cards: list[Card], count: int, cores: int, memory: int) -> None:
    """Guesses the cards of a pod that names none. This guess leaves the least room for a large share."""
    order = sorted(range(len(cards)), key=lambda at: (not cards[at].healthy, cards[at].used_memory))
    for at in order[:count]:
        card = cards[at]
        cards[at] = replace(
            card,
            used_slots=card.used_slots + 1,
            used_cores=card.used_cores + cores,
            used_memory=card.used_memory + (memory or card.memory),
        )


def _from_totals(node: Node, plugin: SharingPlugin, declared_memory: int | None) -> SharedCards:
    unit = plugin.memory_unit
    slots, cores, memory = plugin.read_amounts(node.capacity)
    labelled = node.labels.get("nvidia.com/gpu.count", "")
    count = len(node.cards) or (int(labelled) if labelled.isdecimal() else 0) or cores // 100
    if not count and declared_memory:
        count = round(memory * unit / declared_memory)
    if not 0 < count <= MAX_CARDS:
        return SharedCards(())
    size = min(filter(None, (memory // count * unit, declared_memory)), default=0)
    card = Card(-(-slots // count) or _UNCOUNTED_SLOTS, 100, size)
    slots, cores, memory = plugin.read_amounts(node.allocatable)
    used_slots, used_cores, used_memory = plugin.read_amounts(node.requested)
    used_memory = used_memory * unit + node.requested.get(plugin.percent_resource, 0) * size // 100
    totals = Card(slots or card.slots * count, cores, memory * unit, used_slots, used_cores, used_memory)
    return SharedCards(tuple(_limit_to_allocatable([card] * count, node, plugin)), totals)


def _limit_to_allocatable(cards: Sequence[Card], node: Node, plugin: SharingPlugin) -> list[Card]:
    """Marks cards beyond the allocatable amount unhealthy. The kubelet can know of a failure before the register."""
    advertised = node.capacity.get(plugin.advertised, 0)
    working = -(-len(cards) * node.allocatable.get(plugin.advertised, 0) // advertised) if advertised else len(cards)
    healthy = sorted((at for at, card in enumerate(cards) if card.healthy), key=lambda at: -cards[at].used_slots)
    presumed_unhealthy = set(healthy[working:])
    return [replace(card, healthy=False) if at in presumed_unhealthy else card for at, card in enumerate(cards)]
