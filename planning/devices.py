"""Cards and rings: parts of a node, in which a pod must fit one by one.

Each part's amounts are resources of its node under names of the planner's own, such as `#card3/memory`, so taking,
keeping and releasing them needs nothing further. Those names never reach the cluster.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil

from planning.columns import Column, NodeSet
from planning.free_resources import PodAssignment
from planning.index import NodeIndex
from planning.quota import Share
from planning.snapshot import Amounts, Card, Node, Pool

SLOTS, CORES, CARD_MEMORY = "#slots", "#cores", "#memory"  # A node's totals.

_CARD, _RING = "#card", "#ring"


def is_synthetic(resource: str) -> bool:
    return resource.startswith("#")


def card_resource(number: int, name: str) -> str:
    return f"{_CARD}{number}/{name}"


def ring_resources(node: Node) -> list[str]:
    return [name for name in node.capacity if name.startswith(_RING)]


def _of_a_part(resource: str) -> bool:
    return resource.startswith((_CARD, _RING))


def on_cards(needs: Amounts) -> Amounts:
    return {name: amount for name, amount in needs.items() if name.startswith(_CARD)}


def unreported_card_use(counted: Iterable[PodAssignment], index: NodeIndex) -> Iterator[PodAssignment]:
    """Where the inventory has only a node's totals, the plan stays the only record of which cards are taken."""
    for hold in counted:
        if (cards := on_cards(hold.needs)) and index.nodes[index.position[hold.node]].totals:
            yield PodAssignment(hold.node, cards)


def cards_in(needs: Amounts) -> list[int]:
    """Their positions in the node's `cards`."""
    return sorted({int(name.partition("/")[0].removeprefix(_CARD)) for name in on_cards(needs)})


def memory_on_each_card(pool: Pool) -> list[str]:
    return [card_resource(number, "memory") for number in range(pool.largest)]


class DeviceMatcher:
    """The cluster may give a pod other parts than were planned. This finds parts whose use would account for it."""

    def __init__(self, index: NodeIndex) -> None:
        self._index = index
        self._unexplained: dict[str, dict[str, int]] = {}

    def locate(self, node_name: str, needs: Amounts) -> Amounts:
        """Ask about the largest pods first."""
        planned: defaultdict[str, dict[str, int]] = defaultdict(dict)
        for name, amount in needs.items():
            if _of_a_part(name):
                planned[name.partition("/")[0]][name.partition("/")[2]] = amount
        if not planned or node_name not in self._index.position:
            return needs
        node = self._index.nodes[self._index.position[node_name]]
        if node.totals:
            return needs
        used = self._unexplained.setdefault(node_name, dict(node.requested))
        parts = sorted({name.partition("/")[0] for name in used if _of_a_part(name)})
        found = {name: amount for name, amount in needs.items() if not _of_a_part(name)}
        for amounts in planned.values():
            fitting = (it for it in parts if all(used.get(f"{it}/{name}", 0) >= amounts[name] for name in amounts))
            if part := min(fitting, key=lambda it: it not in planned, default=None):
                parts.remove(part)
                for name, amount in amounts.items():
                    used[f"{part}/{name}"] -= amount
                    found[f"{part}/{name}"] = amount
        return found


def with_cards(node: Node, resource: str, cards: Sequence[Card], totals: Card | None = None) -> Node:
    """`resource` then counts physical cards, of which only untouched ones are free.

    With `totals`, the cards are given empty. Berth's own jobs are still packed onto them, one by one.
    """
    size, used = {resource: len(cards)}, {resource: sum(card.healthy and card.used_slots > 0 for card in cards)}
    allocatable = {resource: sum(card.healthy for card in cards)}
    for number, card in enumerate(cards):
        amounts = {
            "slots": (card.slots, card.used_slots),
            "cores": (card.cores, card.used_cores),
            "memory": (card.memory, card.used_memory),
            "unused": (1, card.used_slots),
        }
        for name, (whole, taken) in amounts.items():
            size[card_resource(number, name)], used[card_resource(number, name)] = whole, taken
        if not card.healthy:
            allocatable[card_resource(number, "slots")] = 0
    if totals:
        size |= {
            SLOTS: totals.slots or sum(card.slots for card in cards),
            CORES: totals.cores,
            CARD_MEMORY: totals.memory,
        }
        used |= {SLOTS: totals.used_slots, CORES: totals.used_cores, CARD_MEMORY: totals.used_memory}
        fullness = max(totals.used_cores / max(1, totals.cores), totals.used_memory / max(1, totals.memory))
        used[resource] = min(len(cards), ceil(fullness * len(cards)))
    return replace(_with(node, size, used, allocatable), cards=tuple(cards), totals=totals)


def with_rings(node: Node, ring_size: int, free_chips: Sequence[int]) -> Node:
    """`free_chips` is their number in each ring."""
    size = {f"{_RING}{number}/chips": ring_size for number in range(len(free_chips))}
    used = {name: ring_size - free for name, free in zip(size, free_chips, strict=True)}
    return replace(_with(node, size, used, {}), ring_size=ring_size)


def _with(node: Node, size: Amounts, used: Amounts, allocatable: Amounts) -> Node:
    """`allocatable` names what is less than its size."""
    allocatable = {**node.allocatable, **size, **allocatable}
    return replace(
        node, capacity={**node.capacity, **size}, allocatable=allocatable, requested={**node.requested, **used}
    )


@dataclass(frozen=True)
class _Way:
    """On these nodes a pod takes `count` of the parts, each of which must have what it `requires`."""

    nodes: NodeSet
    count: int
    requires: list[Amounts]
    takes: list[Amounts]


class DeviceRequirement:
    """What one worker needs of its node's cards or rings. A node that is in none of the ways has no such parts."""

    def __init__(self, ways: list[_Way], elsewhere: NodeSet) -> None:
        self._ways, self._elsewhere = ways, elsewhere

    def fit(self, *views: Callable[[str], Column]) -> NodeSet:
        """The nodes where the same parts have room in every view."""
        found = self._elsewhere
        for way in self._ways:
            at_least = [way.nodes] + [0] * way.count  # The nodes with so many suitable parts so far.
            for requires in way.requires:
                suitable = way.nodes
                for name, amount in requires.items():
                    for view in views:
                        suitable &= view(name).at_least(amount)
                for count in range(way.count, 0, -1):
                    at_least[count] |= at_least[count - 1] & suitable
            found |= at_least[-1]
        return found

    def choose(self, position: int, free: Callable[[str], int], planned: Collection[str] = ()) -> Amounts | None:
        """The fullest that will do, after any that were `planned`. None if too few will."""
        way = next((way for way in self._ways if way.nodes >> position & 1), None)
        if way is None:
            return {} if self._elsewhere >> position & 1 else None
        suitable = [
            (next(iter(takes)) not in planned, [free(name) for name in requires], number)
            for number, (requires, takes) in enumerate(zip(way.requires, way.takes, strict=True))
            if all(free(name) >= amount for name, amount in requires.items())
        ]
        if len(suitable) < way.count:
            return None
        return {name: amount for *_, part in sorted(suitable)[: way.count] for name, amount in way.takes[part].items()}


def device_requirement(pool: Pool, devices: int, share: Share | None, index: NodeIndex) -> DeviceRequirement | None:
    if not devices:
        return None
    if share:
        each = {"memory": share.memory, "cores": share.cores, "slots": 1}
        # Neither HAMi nor Volcano gives all the cores of a card that has a pod, even one that reserves none.
        requires = each | ({"unused": 1} if share.cores == 100 else {})
        parts = [_named(_CARD, pool.largest, amounts) for amounts in (requires, each | {"unused": 1})]
        return DeviceRequirement([_Way(index.in_pool(pool), devices, *parts)], 0)
    ways = []
    for size, nodes in index.by_ring_size().items() if pool.has_rings else ():
        rings = ceil(devices / int(size))  # More than one ring holds are split evenly.
        parts_needed = _named(_RING, ceil(pool.largest / int(size)), {"chips": ceil(devices / rings)})
        ways.append(_Way(nodes, rings, parts_needed, parts_needed))
    return DeviceRequirement(ways, index.everyone & ~sum(way.nodes for way in ways)) if ways else None


def _named(kind: str, count: int, amounts: Amounts) -> list[Amounts]:
    return [{f"{kind}{number}/{name}": amount for name, amount in amounts.items()} for number in range(count)]
