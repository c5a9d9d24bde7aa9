"""Shared cards and Ascend rings. A pod must fit within single cards or rings, not only within the node's totals.

"Part" in this module means one card or one ring. Its amounts are modelled as synthetic resources of the node, such as
`#card3/memory`, so the rest of the planner treats them like CPU or memory. Those names never reach the cluster.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil

from planning.columns import NodeSet
from planning.free_resources import PodAssignment
from planning.index import NodeIndex
from planning.quota import Share
from planning.snapshot import Amounts, Card, Node, Pool

SLOTS, CORES, CARD_MEMORY = "#slots", "#cores", "#memory"  # A node's totals.

_CARD, _RING = "#card", "#ring"


def is_synthetic(resource: str) -> bool:
    return resource.startswith("#")


def is_exclusive(resource: str) -> bool:
    """Every pod on a card takes the card's one `unused`, so that resource alone may be overcommitted."""
    return not resource.endswith("/unused")


def card_resource(number: int, name: str) -> str:
    return f"{_CARD}{number}/{name}"


def card_resources(number: int) -> list[str]:
    """Returns the names of one card's slots, cores and memory, in that order."""
    return [card_resource(number, name) for name in ("slots", "cores", "memory")]


def ring_resources(node: Node) -> list[str]:
    return [name for name in node.capacity if name.startswith(_RING)]


def _is_part_resource(resource: str) -> bool:
    return resource.startswith((_CARD, _RING))


def _card_needs(needs: Amounts) -> Amounts:
    return {name: amount for name, amount in needs.items() if name.startswith(_CARD)}


def unreported_card_use(counted: Iterable[PodAssignment], index: NodeIndex) -> Iterator[PodAssignment]:
    """Yields the cards of pods on nodes that report only totals. There, only the plan records which cards are used."""
    for pod in counted:
        if (cards := _card_needs(pod.needs)) and index.nodes[index.position[pod.node]].totals:
            yield PodAssignment(pod.node, cards)


def cards_in(needs: Amounts) -> list[int]:
    """Returns the positions, in the node's `cards`, of the cards that a pod uses."""
    return sorted({int(name.partition("/")[0].removeprefix(_CARD)) for name in _card_needs(needs)})


def memory_on_each_card(pool: Pool) -> list[str]:
    return [card_resource(number, "memory") for number in range(pool.largest)]


class DeviceMatcher:
    """Finds the cards or rings that a running pod really uses, since the cluster may not follow the plan."""

    def __init__(self, index: NodeIndex) -> None:
        self._index = index
        self._unmatched: dict[str, dict[str, int]] = {}

    def locate(self, node_name: str, needs: Amounts) -> Amounts:
        """Returns `needs` with parts whose reported use covers the pod. Call this for the largest pods first."""
        planned: defaultdict[str, dict[str, int]] = defaultdict(dict)
        for name, amount in needs.items():
            if _is_part_resource(name):
                planned[name.partition("/")[0]][name.partition("/")[2]] = amount
        if not planned or node_name not in self._index.position:
            return needs
        node = self._index.nodes[self._index.position[node_name]]
        if node.totals:
            return needs
        used = self._unmatched.setdefault(node_name, dict(node.requested))
        parts = sorted({name.partition("/")[0] for name in used if _is_part_resource(name)})
        found = {name: amount for name, amount in needs.items() if not _is_part_resource(name)}
        for amounts in planned.values():
            fitting = (it for it in parts if all(used.get(f"{it}/{name}", 0) >= amounts[name] for name in amounts))
            if part := min(fitting, key=lambda it: it not in planned, default=None):
                parts.remove(part)
                for name, amount in amounts.items():
                    used[f"{part}/{name}"] -= amount
                    found[f"{part}/{name}"] = amount
        return found


def with_cards(node: Node, resource: str, cards: Sequence[Card], totals: Card | None = None) -> Node:
    """Adds the cards' synthetic resources. `resource` then counts physical cards, and only unused ones are free.

    With `totals`, the cards must be given as empty. Berth's own jobs are still packed onto single cards.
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
    """Adds the rings' synthetic resources. `free_chips` is the number of free chips in each ring."""
    size = {f"{_RING}{number}/chips": ring_size for number in range(len(free_chips))}
    used = {name: ring_size - free for name, free in zip(size, free_chips, strict=True)}
    return replace(_with(node, size, used, {}), ring_size=ring_size)


def _with(node: Node, size: Amounts, used: Amounts, allocatable: Amounts) -> Node:
    """`allocatable` needs only the resources of which less than the size is allocatable."""
    allocatable = {**node.allocatable, **size, **allocatable}
    return replace(
        node, capacity={**node.capacity, **size}, allocatable=allocatable, requested={**node.requested, **used}
    )


@dataclass(frozen=True)
class _DeviceOption:
    """On these nodes a pod takes `count` of the parts, each of which must have what it `requires`."""

    nodes: NodeSet
    count: int
    requires: list[Amounts]
    takes: list[Amounts]


class DeviceRequirement:
    """What one worker needs of its node's cards or rings. The `unconstrained` nodes have none, and always fit."""

    def __init__(self, options: list[_DeviceOption], unconstrained: NodeSet) -> None:
        self._options, self._unconstrained = options, unconstrained

    def fit(self, *states: Callable[[Amounts], NodeSet]) -> NodeSet:
        """Returns the nodes where the same parts are free in all of these states, such as now and later.

        A state is a function that returns the nodes where given amounts are free.
        """
        found = self._unconstrained
        for option in self._options:
            at_least = [option.nodes] + [0] * option.count  # Item n is the nodes with n or more suitable parts.
            for requires in option.requires:
                suitable = option.nodes
                for fits in states:
                    suitable &= fits(requires)
                for count in range(option.count, 0, -1):
                    at_least[count] |= at_least[count - 1] & suitable
            found |= at_least[-1]
        return found

    def wanted(self, nodes: int) -> tuple[int, list[Amounts]]:
        """Returns how many suitable parts so many workers need at the least, and what makes each part suitable."""
        fewest = 0 if self._unconstrained else min(option.count for option in self._options)
        return nodes * fewest, [requires for option in self._options for requires in option.requires]

    def choose(self, position: int, free: Callable[[str], int], planned: Collection[str] = ()) -> Amounts | None:
        """Picks the `planned` parts if they fit, and otherwise the fullest that do. Returns None if too few fit."""
        option = next((option for option in self._options if option.nodes >> position & 1), None)
        if option is None:
            return {} if self._unconstrained >> position & 1 else None
        suitable = [
            (next(iter(takes)) not in planned, [free(name) for name in requires], number)
            for number, (requires, takes) in enumerate(zip(option.requires, option.takes, strict=True))
            if all(free(name) >= amount for name, amount in requires.items())
        ]
        if len(suitable) < option.count:
            return None
        return {
            name: amount for *_, part in sorted(suitable)[: option.count] for name, amount in option.takes[part].items()
        }


def device_requirement(pool: Pool, devices: int, share: Share | None, index: NodeIndex) -> DeviceRequirement | None:
    if not devices:
        return None
    if share:
        each = {"memory": share.memory, "cores": share.cores, "slots": 1}
        # Neither HAMi nor Volcano gives all the cores of a card that has a pod, even one that reserves none.
        requires = each | ({"unused": 1} if share.cores == 100 else {})
        parts = [_named(_CARD, pool.largest, amounts) for amounts in (requires, each | {"unused": 1})]
        return DeviceRequirement([_DeviceOption(index.in_pool(pool), devices, *parts)], 0)
    options = []
    for size, nodes in index.by_ring_size().items() if pool.has_rings else ():
        rings = ceil(devices / int(size))  # Chips that do not fit in one ring are split evenly.
        parts_needed = _named(_RING, ceil(pool.largest / int(size)), {"chips": ceil(devices / rings)})
        options.append(_DeviceOption(nodes, rings, parts_needed, parts_needed))
    return DeviceRequirement(options, index.all_nodes & ~sum(option.nodes for option in options)) if options else None


def _named(kind: str, count: int, amounts: Amounts) -> list[Amounts]:
    return [{f"{kind}{number}/{name}": amount for name, amount in amounts.items()} for number in range(count)]
