"""The nodes of one device type that a viewer asked for, summed up and grouped."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from jobs.cluster_map.cards import held_cards
from jobs.cluster_map.devices import CARD_MEMORY, Devices, NodeState, default_needs, node_state
from jobs.cluster_map.occupancy import Claim, Fact, Occupancy
from jobs.cluster_map.sums import Group, NodeSums, Summed
from jobs.cluster_map.topology import Label, Term, dividing_labels, layout_of, natural
from jobs.cluster_map.wording import stranded_message
from kube.ascend import ring_size
from planning.snapshot import CPU, MEMORY, PODS, Node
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

    @property
    def states(self) -> list[NodeState]:
        return self._selected.states

    @property
    def tally(self) -> NodeSums:
        return self._selected.tally

    @cached_property
    def labels(self) -> list[Label]:
        """Those on offer. A search or a filter does not change them."""
        labels = layout_of(self.pool).labels
        if not self._selection.within:
            return labels
        keys = [each.key for each in labels]
        return self._remember("labels", lambda: dividing_labels([each.node for each in self._within.states], keys))

    @property
    def default_label(self) -> str:
        return next((label.key for label in self.labels if label.names_a_place), "")

    def groups(self, label: str) -> list[Group]:
        """The nodes without the label come last."""
        if self._selection.filters:
            parts = _summed_by(label, self.states)
        else:
            own = _split_by(label, self._own)
            anyones = self._remember(("groups", label), lambda: _summed_by(label, self._within.states))
            parts = {value: part.seen_with(own[value]) for value, part in anyones.items()}
        return [Group(Term(label, value), part.states, part.tally) for value, part in parts.items()]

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
    def _selected(self) -> Summed:
        seen = self._within.seen_with(self._own)
        if not self._selection.filters:
            return seen
        words, only = self._selection.search.lower().split(), self._selection.only
        named = (state for state in seen.states if all(word in state.node.name for word in words))
        return Summed([state for state in named if not only or state.has(only)])

    @cached_property
    def _own(self) -> list[NodeState]:
        """Of the nodes that run the viewer's jobs. Every other node looks the same to everyone."""
        states, positions = self._within.states, self._within.positions
        return [self.state_of(states[positions[name]].node) for name in self._mine if name in positions]

    @cached_property
    def _within(self) -> Summed:
        """As someone who runs nothing sees them."""
        occupancy, pool, terms = self._occupancy, self.pool, self._selection.within

        def whole_type() -> list[NodeState]:
            return [node_state(node, pool, self.needs, occupancy, ()) for node in layout_of(pool).nodes]

        def narrowed() -> Summed:
            states = occupancy.remember(pool.name, whole_type)
            for term in terms:
                states = [state for state in states if state.node.labels.get(term.key) == term.value]
            return Summed(states)

        return self._remember("states", narrowed)

    def _remember(self, what: Hashable, work_out: Callable[[], Fact]) -> Fact:
        return self._occupancy.remember((self.pool.name, tuple(self._selection.within), what), work_out)


def _split_by(label: str, states: Sequence[NodeState]) -> defaultdict[str | None, list[NodeState]]:
    by_value = defaultdict(list)
    for state in states:
        by_value[state.node.labels.get(label)].append(state)
    return by_value


def _summed_by(label: str, states: Sequence[NodeState]) -> dict[str | None, Summed]:
    by_value = _split_by(label, states)
    values = sorted(by_value, key=lambda value: (value is None, natural(value or "")))
    return {value: Summed(by_value[value]) for value in values}
