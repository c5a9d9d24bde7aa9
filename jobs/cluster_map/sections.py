"""The nodes of one device type that a viewer asked for, summed up and grouped."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from jobs.cluster_map.cards import held_cards
from jobs.cluster_map.devices import CARD_MEMORY, Devices, NodeState, default_needs, node_state
from jobs.cluster_map.occupancy import Claim, Occupancy
from jobs.cluster_map.topology import Label, Term, dividing_labels, layout_of, natural
from jobs.cluster_map.wording import stranded_message
from kube.ascend import ring_size
from planning.cluster import CPU, MEMORY, PODS, Closure, Node
from resources.part_reports import CardReport, RingReport, card_reports, card_sums, nothing, ring_reports
from resources.report import closure_message


@dataclass(frozen=True)
class Selection:
    within: Sequence[Term] = ()
    search: str = ""
    only: str = ""  # a DeviceState

    @property
    def filters(self) -> bool:
        return bool(self.search or self.only)


@dataclass(frozen=True)
class Gauge:
    """`free` is 0 on a node that takes no jobs."""

    total: int
    taken: int
    free: int


@dataclass(frozen=True)
class Tally:
    nodes: int
    devices: Devices
    closures: list[tuple[Closure, int]]

    @classmethod
    def of(cls, states: Sequence[NodeState]) -> "Tally":
        closures = Counter(state.closure for state in states if state.closure)
        return cls(len(states), Devices.sum_of(state.devices for state in states), closures.most_common())


@dataclass(frozen=True)
class Group:
    term: Term
    states: list[NodeState]

    @cached_property
    def tally(self) -> Tally:
        return Tally.of(self.states)


@dataclass(frozen=True)
class NodeEntry:
    """A node's state with its figures and sentences, which are worked out only for the nodes that are shown."""

    name: str
    cluster: str
    device_type: str
    devices: Devices
    held: int
    unavailable: dict[str, str] | None
    stranded: dict[str, object] | None
    cpu: Gauge
    memory: Gauge
    pods: Gauge
    cards: list[CardReport]
    card_sums: CardReport | None
    rings: list[RingReport]
    rings_unknown: bool


class Section:
    def __init__(
        self, occupancy: Occupancy, device_type: str, mine: Mapping[str, list[Claim]], selection: Selection
    ) -> None:
        self.cluster = occupancy.inventory.cluster.name
        self.device_type = occupancy.picture.types[device_type]
        self.members = occupancy.picture.members[device_type]
        self.pool = occupancy.picture.snapshot.pools[device_type]
        self.needs = default_needs(self.pool)
        self._occupancy, self._mine, self._selection = occupancy, mine, selection

    @cached_property
    def states(self) -> list[NodeState]:
        words, only = self._selection.search.lower().split(), self._selection.only
        named = (node for node in self._nodes_within if all(word in node.name for word in words))
        return [state for state in map(self.state_of, named) if not only or state.has(only)]

    @cached_property
    def tally(self) -> Tally:
        return Tally.of(self.states)

    @cached_property
    def labels(self) -> list[Label]:
        """Those on offer. A search or a filter does not change them."""
        labels = layout_of(self.pool).labels
        return dividing_labels(self._nodes_within, (each.key for each in labels)) if self._selection.within else labels

    @property
    def default_label(self) -> str:
        return next((label.key for label in self.labels if label.names_a_place), "")

    def groups(self, label: str) -> list[Group]:
        """The nodes without the label come last."""
        by_value = defaultdict(list)
        for state in self.states:
            by_value[state.node.labels.get(label)].append(state)
        values = sorted(by_value, key=lambda value: (value is None, natural(value or "")))
        return [Group(Term(label, value), by_value[value]) for value in values]

    def state_of(self, node: Node) -> NodeState:
        return node_state(node, self.pool, self.needs, self._occupancy, self._mine.get(node.name, ()))

    def entry(self, state: NodeState) -> NodeEntry:
        node, closure = state.node, state.closure

        def gauge(resource: str) -> Gauge:
            total, left = node.allocatable.get(resource, 0), self._occupancy.left(node, resource)
            return Gauge(total, total - left, 0 if closure else left)

        stranded: dict[str, object] | None = None
        if state.short_of:
            left = {resource: self._occupancy.left(node, resource) for resource in state.short_of}
            if CARD_MEMORY in left:
                left[CARD_MEMORY] = min(card.memory for card in node.cards)
            needs = {**self.needs, CARD_MEMORY: self.pool.card_memory}
            stranded = {"short_of": state.short_of, "message": stranded_message(left, needs)}
        free = nothing if closure else partial(self._occupancy.left, node)
        resource = self.pool.resource
        has_rings = bool(ring_size(node.labels, resource, node.capacity.get(resource, 0)))
        return NodeEntry(
            name=node.name,
            cluster=self.cluster,
            device_type=self.pool.name,
            devices=state.devices,
            held=held_cards(node, self._occupancy) if node.cards else self._occupancy.held(node, resource),
            unavailable={"code": closure, "message": closure_message(closure, node, self.pool)} if closure else None,
            stranded=stranded,
            cpu=gauge(CPU),
            memory=gauge(MEMORY),
            pods=gauge(PODS),
            cards=card_reports(node, free),
            card_sums=card_sums(node, free) if node.cards else None,
            rings=ring_reports(node, free, [] if closure else self.members.free_chips[node.name]),
            rings_unknown=has_rings and not node.ring_size,
        )

    @cached_property
    def _nodes_within(self) -> list[Node]:
        nodes = layout_of(self.pool).nodes
        for term in self._selection.within:
            nodes = [node for node in nodes if node.labels.get(term.key) == term.value]
        return nodes
