"""The cards that HAMi or Volcano shares on one node, and what the pods there take of each."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TypedDict

from kube.ascend import Chips
from kube.objects import Node, NodeAnnotations, Pod, Quantities
from kube.pods import PodRecord
from kube.quantities import parse_amount
from sharing import annotations
from sharing.plugins import Hami, SharingPlugin, VolcanoVgpu

_HAMI, _VOLCANO = Hami(Hami.usual_resource), VolcanoVgpu(VolcanoVgpu.usual_resource)


class CardState(TypedDict):
    """Memory is in the units of the dialect's annotations."""

    id: str
    model: str
    healthy: bool
    slots: int
    cores: int
    memory: int
    used_slots: int
    used_cores: int
    used_memory: int


def find_sharing_plugin(notes: NodeAnnotations, capacity: Mapping[str, int]) -> SharingPlugin | None:
    if capacity.get(_VOLCANO.resource):
        return _VOLCANO
    return _HAMI if notes.hami_register or notes.old_hami_register else None


def read_cards(dialect: SharingPlugin, notes: NodeAnnotations, capacity: Mapping[str, int]) -> list[CardState]:
    """Raises ValueError. Empty where HAMi has left its annotation behind on a node that now offers whole cards."""
    if dialect is _VOLCANO:
        if capacity.get(dialect.memory_resource) == 0:
            raise ValueError(f"{dialect.memory_resource} is 0; the device plugin needs a larger memory factor")
        cards = _register(annotations.volcano_register, notes.volcano_register, dialect)
    else:
        cards = _register(annotations.hami_register, notes.hami_register or notes.old_hami_register, dialect)
        if capacity.get(dialect.resource) == len(cards) < sum(card.slots for card in cards):
            return []
    return [
        CardState(
            id=card.id,
            model=card.model,
            healthy=card.healthy,
            slots=card.slots,
            cores=card.cores,
            memory=card.memory,
            used_slots=0,
            used_cores=0,
            used_memory=0,
        )
        for card in cards
    ]


def count_on_cards(sharing: str, cards: list[CardState], pod: Pod, request: Mapping[str, int]) -> list[int] | None:
    """Raises ValueError. For a pod that does not say which cards it has, returns the count, cores and memory asked."""
    dialect, notes = _HAMI if sharing == _HAMI.name else _VOLCANO, pod.metadata.annotations
    text = notes and (notes.volcano_cards if dialect is _VOLCANO else notes.any_hami_cards)
    if not text:
        names = (dialect.count_resource, dialect.cores_resource, dialect.memory_resource)
        count, cores, memory = (request.get(name, 0) for name in names)
        return [count or 1, cores, memory] if count or cores or memory else None
    leading = len(pod.spec.init_containers) if dialect is _HAMI else 0
    try:
        uses = annotations.pod_use(text, init_containers=leading, containers=len(pod.spec.containers))
    except ValueError as error:
        # Without the pod's name: everyone who may use the node reads this.
        raise ValueError(f"a pod's {sharing} annotation: {error}") from None
    for card in cards:
        if use := uses.get(card["id"]):
            card["used_slots"] += use.slots
            card["used_cores"] += use.cores
            card["used_memory"] += use.memory
    return None


def _register(
    parse: Callable[[str], list[annotations.Registered]], text: str, dialect: SharingPlugin
) -> list[annotations.Registered]:
    try:
        return parse(text)
    except ValueError as error:
        raise ValueError(f"the node's {dialect.name} register: {error}") from None


# One node: what it says of itself, and what that comes to with its pods.


@dataclass
class NodeState:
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
    cards: list[CardState] = field(default_factory=list)
    # The count, cores and memory asked by each pod that does not say which of those cards it has.
    unplaced_shares: list[list[int]] = field(default_factory=list)
    free_chips: list[int] | None = None  # Ascend's ids, where they lie in rings and the cluster tells them.
    unreadable: str = ""
    unreachable: bool = False  # Its kubelet has stopped reporting. One that reports a fault is only not ready.


@dataclass(frozen=True)
class ParsedNode:
    """A node without its pods. A heartbeat leaves it equal."""

    empty: NodeState
    chips: Chips | None

    @classmethod
    def of(cls, node: Node) -> "ParsedNode":
        reading = parse_node(node)
        if chips := Chips.on(reading.labels, reading.capacity):
            with _or_set_aside(reading):
                chips.read_node(node.metadata.annotations or NodeAnnotations())
        return cls(reading, chips)

    def reading(self, claims: Iterable[PodRecord], device_info: str) -> NodeState:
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


def parse_node(node: Node) -> NodeState:
    reading = NodeState(
        name=node.metadata.name,
        architecture=node.metadata.labels.get("kubernetes.io/arch") or node.status.node_info.architecture,
        labels=node.metadata.labels,
        taints=[{"key": taint.key, "value": taint.value, "effect": taint.effect} for taint in node.spec.taints or ()],
        ready=all(each.status == "True" for each in node.status.conditions or () if each.type == "Ready"),
        unreachable=any((each.type, each.status) == ("Ready", "Unknown") for each in node.status.conditions or ()),
        cordoned=node.spec.unschedulable,
    )
    reading.capacity = _readable(node.status.capacity, reading)
    reading.allocatable = _readable(node.status.allocatable, reading)
    notes = node.metadata.annotations or NodeAnnotations()
    if dialect := find_sharing_plugin(notes, reading.capacity):
        with _or_set_aside(reading):
            reading.cards = read_cards(dialect, notes, reading.capacity)
        reading.sharing = dialect.name if reading.cards or reading.unreadable else ""
    return reading


@contextmanager
def _or_set_aside(reading: NodeState) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        reading.unreadable = str(error)


def _readable(quantities: Quantities, reading: NodeState) -> dict[str, int]:
    found = {}
    for resource, text in quantities.items():
        try:
            found[resource] = parse_amount(resource, str(text))
        except ValueError as error:
            found[resource] = 0
            reading.unreadable = str(error)
    return found


def _count(node: NodeState, chips: Chips | None, claim: PodRecord) -> None:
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
