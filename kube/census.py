"""One reading of a whole cluster: each node with what its pods take, and the work that waits in Volcano."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from kube import kinds, labels
from kube.ascend import Chips, read_device_infos
from kube.cards import CardReading, count_on_cards, dialect_on, read_cards
from kube.client import Connection
from kube.errors import NotFound
from kube.objects import Node, NodeAnnotations, Pod, Quantities
from kube.quantities import parse_amount
from kube.requests import amounts, effective_request

_HOLDS_A_NODE = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"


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


@dataclass
class Census:
    nodes: list[NodeReading]
    waiting_groups: int
    waiting_requests: dict[str, int]


def take_census(connection: Connection, *, installation: str) -> Census:
    """Raises KubeError unless everything was read: part of a cluster would look emptier than it is."""
    nodes: dict[str, NodeReading] = {}
    chips: dict[str, Chips] = {}
    for node in connection.list(kinds.NODES):
        reading = nodes[node.metadata.name] = _read_node(node)
        if found := Chips.on(reading.labels, reading.capacity):
            chips[reading.name] = found
            with _or_set_aside(reading):
                found.read_node(node.metadata.annotations or NodeAnnotations())
    for name, text in read_device_infos(connection, chips).items():
        with _or_set_aside(nodes[name]):
            chips[name].read_device_info(text)
    for pod in connection.list(kinds.PODS, fields=_HOLDS_A_NODE):
        if pod.spec.node_name in nodes and not pod.finished:
            _count_pod(nodes[pod.spec.node_name], chips.get(pod.spec.node_name), pod, installation)
    for name, found in chips.items():
        reading, resource = nodes[name], found.resource
        reading.free_chips = found.free(reading.allocatable.get(resource, 0) - reading.requested.get(resource, 0))
    return Census(list(nodes.values()), *_read_waiting(connection, installation))


def read_nodes(connection: Connection) -> list[NodeReading]:
    return [_read_node(node) for node in connection.list(kinds.NODES)]


def _read_node(node: Node) -> NodeReading:
    reading = NodeReading(
        name=node.metadata.name,
        architecture=node.metadata.labels.get("kubernetes.io/arch") or node.status.node_info.architecture,
        labels=node.metadata.labels,
        taints=[{"key": taint.key, "value": taint.value, "effect": taint.effect} for taint in node.spec.taints or ()],
        ready=all(each.status == "True" for each in node.status.conditions or () if each.type == "Ready"),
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


def _count_pod(node: NodeReading, chips: Chips | None, pod: Pod, installation: str) -> None:
    try:
        request = effective_request(pod)
    except ValueError as error:
        node.unreadable = str(error)
        return
    for resource, amount in request.items():
        node.requested[resource] = node.requested.get(resource, 0) + amount
    if pod.metadata.labels.get(labels.INSTALLATION) == installation:
        key = labels.attempt_key_of(pod.metadata.labels)
        node.counted_attempts[key] = node.counted_attempts.get(key, 0) + 1
    if node.cards or chips:
        with _or_set_aside(node):
            if node.cards and (unplaced := count_on_cards(node.sharing, node.cards, pod, request)):
                node.unplaced_shares.append(unplaced)
            if chips:
                chips.read_pod(pod)


def _read_waiting(connection: Connection, installation: str) -> tuple[int, dict[str, int]]:
    """Other people's PodGroups that Volcano has let in but not placed. They can lock later jobs out."""
    count = 0
    total: Counter[str] = Counter()
    try:
        for group in connection.list(kinds.POD_GROUPS):
            if group.status.phase == "Inqueue" and group.metadata.labels.get(labels.INSTALLATION) != installation:
                with suppress(ValueError):  # Volcano cannot read such a group either.
                    total.update(amounts(group.spec.min_resources or {}))
                    count += 1
    except NotFound as error:
        raise NotFound("Volcano is not installed: the cluster does not serve PodGroups", status=404) from error
    return count, dict(total)
