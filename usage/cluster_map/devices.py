"""Puts each device of a node in exactly one state."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import NamedTuple

from django.db import models
from django.utils.translation import pgettext_lazy

from planning.devices import SLOTS, cards_in, is_synthetic
from planning.quota import Owner
from planning.request import Request, worker_needs
from planning.snapshot import CPU, MEMORY, Amounts, Node, Pool, UnschedulableReason
from resources.devices.reports import card_sums, planned_cards
from usage.cluster_map.occupancy import JobPod, Occupancy

CARD_MEMORY = "card_memory"  # The shortage that strands an idle card with less memory than its type's.


class DeviceState(models.TextChoices):
    """The states, in the order in which they are drawn."""

    MINE = "mine", pgettext_lazy("devices", "Mine")
    OTHERS = "others", pgettext_lazy("devices", "Other people's")
    FREE = "free", pgettext_lazy("devices", "Free")
    STRANDED = "stranded", pgettext_lazy("devices", "Stranded")
    UNHEALTHY = "unhealthy", pgettext_lazy("devices", "Unhealthy")
    UNAVAILABLE = "unavailable", pgettext_lazy("devices", "Unavailable")


class Devices(NamedTuple):
    """The number of devices in each state.

    The `with_room` counts are part of `mine` and `others`: they are the shared cards that can take another share.
    """

    mine: int = 0
    others: int = 0
    free: int = 0
    stranded: int = 0
    unhealthy: int = 0
    unavailable: int = 0
    mine_with_room: int = 0
    others_with_room: int = 0

    @property
    def total(self) -> int:
        return sum(self) - self.with_room

    @property
    def with_room(self) -> int:
        return self.mine_with_room + self.others_with_room

    @classmethod
    def add_up(cls, parts: Iterable["Devices"]) -> "Devices":
        return cls(*map(sum, zip(*parts, strict=True)))


@dataclass(frozen=True, slots=True)
class NodeState:
    """A node's devices of one device type."""

    node: Node
    devices: Devices
    unschedulable: UnschedulableReason | None
    short_of: tuple[str, ...]  # The resources whose shortage strands devices.
    has_room: bool  # The type's smallest job fits, with the default CPU and memory.
    runs_mine: bool

    def has(self, state: str) -> bool:
        """Tells whether the filter `state` matches. Free, mine and unavailable also match nodes without devices."""
        match state:
            case DeviceState.FREE:
                return self.has_room
            case DeviceState.MINE:
                return self.runs_mine
            case DeviceState.UNAVAILABLE:
                return self.unschedulable is not None
        return bool(getattr(self.devices, state))


class CardUse(NamedTuple):
    """A node's healthy cards, counted by how they are used."""

    taken: int
    own: int
    own_with_room: int = 0
    others_with_room: int = 0
    too_small: int = 0  # Idle cards with less memory than the type's cards have.


def compute_default_needs(pool: Pool) -> Amounts:
    """Returns the planner's default for a job of one device (none on a CPU-only type), before any project's caps."""
    request = Request(Owner(0, 0), limits=None, device_type=pool.name, devices_per_node=1 if pool.resource else 0)
    return {name: amount for name, amount in worker_needs(request, pool).items() if not is_synthetic(name)}


def compute_node_state(
    node: Node, pool: Pool, needs: Amounts, occupancy: Occupancy, mine: Sequence[JobPod]
) -> NodeState:
    resource, unschedulable = pool.resource, occupancy.unschedulable(node, pool)
    if not resource:
        has_room = not unschedulable and all(occupancy.left(node, name) >= amount for name, amount in needs.items())
        return NodeState(node, Devices(), unschedulable, (), has_room, bool(mine))

    capacity = node.capacity.get(resource, 0)
    healthy = capacity if node.unreadable else min(capacity, node.allocatable.get(resource, 0))
    if node.cards:
        healthy, use = node.allocatable[resource], _count_card_use(node, pool, occupancy, mine)
    else:
        taken = min(healthy, node.requested.get(resource, 0) + occupancy.assumed(node, resource))
        use = CardUse(taken, min(taken, sum(pod.needs.get(resource, 0) for pod in mine)))
    taken, own = use.taken, use.own
    idle = 0 if unschedulable else healthy - taken
    short = _find_shortages(node, idle, resource, needs, occupancy) if idle else {}
    if idle and use.too_small:
        short[CARD_MEMORY] = idle - use.too_small
    free = min(short.values(), default=idle)
    with_room = (0, 0) if unschedulable else (use.own_with_room, use.others_with_room)
    devices = Devices(own, taken - own, free, idle - free, capacity - healthy, healthy - taken - idle, *with_room)
    return NodeState(node, devices, unschedulable, tuple(short), free > 0 or any(with_room), bool(mine))


def _find_shortages(node: Node, idle: int, device: str, needs: Amounts, occupancy: Occupancy) -> dict[str, int]:
    """Returns, for each resource that is too short for all the idle devices, how many devices it is enough for."""
    found = {}
    for resource, amount in needs.items():
        if resource != device and amount:
            enough_for = occupancy.left(node, resource) // amount
            # CPU and memory are needed for each device; a pod slot or an extra resource once for all of them.
            if enough_for < (idle if resource in (CPU, MEMORY) else 1):
                found[resource] = enough_for
    return found


def _count_card_use(node: Node, pool: Pool, occupancy: Occupancy, mine: Sequence[JobPod]) -> CardUse:
    left = partial(occupancy.left, node)
    cards = {number: card for number, card in enumerate(planned_cards(node, left)) if card.healthy}
    used = {number for number, card in cards.items() if not card.untouched}
    roomy = {number for number in used if cards[number].has_room}
    planned = {number for pod in mine for number in cards_in(pod.needs)}
    too_small = sum(card.memory < pool.card_memory for number, card in cards.items() if number not in used)
    if node.totals:
        # Only the node's totals are known, so assume the fewest cards. At most one of them is then partly free.
        sums = card_sums(node, left)
        free = min(sums.free_cores / max(1, sums.cores), sums.free_memory / max(1, sums.memory)) * len(cards)
        taken = max(len(used), ceil(round(len(cards) - free, 6)))
        own, with_room = min(taken, len(planned)), int(sums.has_room and round(free, 6) > len(cards) - taken)
        own_with_room = min(own, with_room) if own == taken or planned & roomy else 0
        return CardUse(taken, own, own_with_room, with_room - own_with_room, min(too_small, len(cards) - taken))
    # The scheduler may have chosen other cards than were planned.
    own_cards = set(sorted(used, key=lambda number: number not in planned)[: len(planned)])
    return CardUse(len(used), len(own_cards), len(roomy & own_cards), len(roomy - own_cards), too_small)


def count_assumed_cards(node: Node, occupancy: Occupancy) -> int:
    """Counts the cards with a share that is admitted but not yet bound."""
    now = planned_cards(node, partial(occupancy.left, node))
    assumed = sum(before != after for before, after in zip(planned_cards(node, node.free), now, strict=True))
    return min(assumed, occupancy.assumed(node, SLOTS)) if node.totals else assumed
