"""Puts each device of a node in exactly one state."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from django.db import models
from django.utils.translation import pgettext_lazy

from planning.availability import IdleDevices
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
    KEPT = "kept", pgettext_lazy("devices", "Kept")
    RESERVED = "reserved", pgettext_lazy("devices", "Reserved")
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
    kept: int = 0
    reserved: int = 0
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
    has_room: bool  # The type's smallest job fits, with the default CPU and memory.
    runs_mine: bool

    def has(self, state: str) -> bool:
        """Tells whether the filter `state` matches. Some also match nodes without such devices."""
        match state:
            case DeviceState.FREE:
                return self.has_room
            case DeviceState.MINE:
                return self.runs_mine
            case DeviceState.UNAVAILABLE:
                return self.unschedulable not in (None, UnschedulableReason.RESERVED)
            case DeviceState.RESERVED if self.unschedulable == UnschedulableReason.RESERVED:
                return True
        return bool(getattr(self.devices, state))


def compute_default_needs(pool: Pool) -> Amounts:
    """Returns the planner's default for a job of one device (none on a CPU-only type), before any project's caps."""
    request = Request(Owner(0, 0), limits=None, device_type=pool.name, devices_per_node=1 if pool.resource else 0)
    return {name: amount for name, amount in worker_needs(request, pool).items() if not is_synthetic(name)}


def find_unschedulable_reason(node: Node, pool: Pool, idle: IdleDevices) -> UnschedulableReason | None:
    """Returns why the node takes none of the viewer's jobs, or None if it takes them."""
    is_reserved = idle.reserved_now & idle.node(node.name)
    return node.unschedulable_reason(pool.tolerated) or (UnschedulableReason.RESERVED if is_reserved else None)


def compute_node_state(
    node: Node, pool: Pool, idle: IdleDevices, occupancy: Occupancy, mine: Sequence[JobPod]
) -> NodeState:
    """`idle` gives the states of the idle devices. This adds whose the others are."""
    resource, unschedulable, named = pool.resource, find_unschedulable_reason(node, pool, idle), idle.node(node.name)
    is_open = not named & idle.closed
    if not resource:
        needs = occupancy.memoize((pool.name, "needs"), lambda: compute_default_needs(pool))
        has_room = is_open and all(occupancy.left(node, name) >= amount for name, amount in needs.items())
        return NodeState(node, Devices(), unschedulable, has_room, bool(mine))

    capacity, counts = node.capacity.get(resource, 0), idle.count(named)
    healthy = capacity if node.unreadable else min(capacity, node.allocatable.get(resource, 0))
    taken = max(0, healthy - sum(counts))
    if node.cards:
        own, own_with_room, others_with_room = _count_own_cards(node, taken, occupancy, mine)
    else:
        own, own_with_room, others_with_room = min(taken, sum(pod.needs.get(resource, 0) for pod in mine)), 0, 0
    devices = Devices(
        mine=own,
        others=taken - own,
        unhealthy=capacity - healthy,
        mine_with_room=own_with_room if is_open else 0,
        others_with_room=others_with_room if is_open else 0,
        **counts._asdict(),
    )
    return NodeState(node, devices, unschedulable, bool(devices.free or devices.with_room), bool(mine))


def find_shortages(state: NodeState, pool: Pool, needs: Amounts, occupancy: Occupancy) -> dict[str, int]:
    """Returns what is left of each resource whose shortage strands the node's devices."""
    node, devices = state.node, state.devices
    if not devices.stranded:
        return {}
    idle, found = devices.free + devices.kept + devices.stranded, {}
    for resource, amount in needs.items():
        # CPU and memory are needed for each device; a pod slot or an extra resource once for all of them.
        left = occupancy.left(node, resource)
        if resource != pool.resource and left < amount * (idle if resource in (CPU, MEMORY) else 1):
            found[resource] = left
    cards = planned_cards(node, partial(occupancy.left, node))
    if small := [card.memory for card in cards if card.healthy and card.untouched and card.memory < pool.card_memory]:
        found[CARD_MEMORY] = min(small)
    return found


def _count_own_cards(node: Node, taken: int, occupancy: Occupancy, mine: Sequence[JobPod]) -> tuple[int, int, int]:
    """Of the `taken` cards, counts the viewer's, those of them with room for a share, and others' with room."""
    left = partial(occupancy.left, node)
    cards = {number: card for number, card in enumerate(planned_cards(node, left)) if card.healthy}
    used = {number for number, card in cards.items() if not card.untouched}
    roomy = {number for number in used if cards[number].has_room}
    planned = {number for pod in mine for number in cards_in(pod.needs)}
    own = min(taken, len(planned))
    if node.totals:
        # Only the node's totals are known, so the fewest cards count as taken. At most one of them is partly free.
        sums = card_sums(node, left)
        free = min(sums.free_cores / max(1, sums.cores), sums.free_memory / max(1, sums.memory)) * len(cards)
        with_room = int(taken > 0 and sums.has_room and round(free, 6) > len(cards) - taken)
        own_with_room = min(own, with_room) if own == taken or planned & roomy else 0
        return own, own_with_room, with_room - own_with_room
    # The scheduler may have chosen other cards than were planned.
    own_cards = set(sorted(used, key=lambda number: number not in planned)[:own])
    return own, len(roomy & own_cards), min(taken - own, len(roomy - own_cards))


def count_assumed_cards(node: Node, occupancy: Occupancy) -> int:
    """Counts the cards with a share that is admitted but not yet bound."""
    now = planned_cards(node, partial(occupancy.left, node))
    assumed = sum(before != after for before, after in zip(planned_cards(node, node.free), now, strict=True))
    return min(assumed, occupancy.assumed(node, SLOTS)) if node.totals else assumed
