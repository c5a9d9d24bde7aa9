"""One node: what it says of itself, and what that comes to with its pods."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from kube.ascend import Chips
from kube.cards import CardReading, count_on_cards, dialect_on, read_cards
from kube.objects import Node, NodeAnnotations, Quantities
from kube.pod_records import PodRecord
from kube.quantities import parse_amount


@dataclass
class NodeReading:
    name: str
    architecture: str
    labels: dict[str, str]
    taints: list[dict[str, str]]
    ready: bool
    cordoned: bool
    capacity: dict[str, int] = field(default_factory=dict)
    allocatable: dict[str, int] = field(default_factory=dict)
    requested: dict[str, int] = field(default_factory=dict)
    # For each attempt of this installation, how many of its pods `requested` includes.
    counted_attempts: dict[str, int] = field(default_factory=dict)
    sharing: str = ""  # The dialect that publishes its `cards`.
    cards: list[CardReading] = field(default_factory=list)
    # The count, cores and memory asked by each pod that does not say which of those cards it has.
    unplaced_shares: list[list[int]] = field(default_factory=list)
    free_chips: list[int] | None = None  # Ascend's ids, where they lie in rings and the cluster tells them.
    unreadable: str = ""
    silent: bool = False  # Its kubelet has stopped reporting. One that reports a fault is only not ready.


@dataclass(frozen=True)
class Machine:
    """A node without its pods. A heartbeat leaves it equal."""

    empty: NodeReading
    chips: Chips | None

    @classmethod
    def of(cls, node: Node) -> "Machine":
        reading = read_node(node)
        if chips := Chips.on(reading.labels, reading.capacity):
            with _or_set_aside(reading):
                chips.read_node(node.metadata.annotations or NodeAnnotations())
        return cls(reading, chips)

    def reading(self, claims: Iterable[PodRecord], device_info: str) -> NodeReading:
        cards = [card.copy() for card in self.empty.cards]
        node = replace(self.empty, requested={}, counted_attempts={}, cards=cards, unplaced_shares=[])
        chips = self.chips and replace(self.chips, held=set(), faulty=set())
        if chips and device_info:
            with _or_set_aside(node):
                chips.read_device_info(device_info)
        for claim in claims:
            _count(node, chips, claim)
        if chips:
            resource = chips.resource
            node.free_chips = chips.free(node.allocatable.get(resource, 0) - node.requested.get(resource, 0))
        return node


def read_node(node: Node) -> NodeReading:
    reading = NodeReading(
        name=node.metadata.name,
        architecture=node.metadata.labels.get("kubernetes.io/arch") or node.status.node_info.architecture,
        labels=node.metadata.labels,
        taints=[{"key": taint.key, "value": taint.value, "effect": taint.effect} for taint in node.spec.taints or ()],
        ready=all(each.status == "True" for each in node.status.conditions or () if each.type == "Ready"),
        silent=any((each.type, each.status) == ("Ready", "Unknown") for each in node.status.conditions or ()),
        cordoned=node.spec.unschedulable,
    )
    reading.capacity = _readable(node.status.capacity, reading)
    reading.allocatable = _readable(node.status.allocatable, reading)
    notes = node.metadata.annotations or NodeAnnotations()
    if dialect := dialect_on(notes, reading.capacity):
        with _or_set_aside(reading):
            reading.cards = read_cards(dialect, notes, reading.capacity)
        reading.sharing = dialect.name if reading.cards or reading.unreadable else ""
    return reading


@contextmanager
def _or_set_aside(reading: NodeReading) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        reading.unreadable = str(error)


def _readable(quantities: Quantities, reading: NodeReading) -> dict[str, int]:
    found = {}
    for resource, text in quantities.items():
        try:
            found[resource] = parse_amount(resource, str(text))
        except ValueError as error:
            found[resource] = 0
            reading.unreadable = str(error)
    return found


def _count(node: NodeReading, chips: Chips | None, claim: PodRecord) -> None:
    if claim.unreadable:
        node.unreadable = claim.unreadable
        return
    requested = node.requested
    for resource, amount in claim.request.items():
        requested[resource] = requested.get(resource, 0) + amount
    if key := claim.attempt_key:
        node.counted_attempts[key] = node.counted_attempts.get(key, 0) + 1
    if node.cards or chips:
        with _or_set_aside(node):
            if node.cards and (unplaced := count_on_cards(node.sharing, node.cards, claim.outline, claim.request)):
                node.unplaced_shares.append(unplaced)
            if chips:
                chips.read_pod(claim.outline)
