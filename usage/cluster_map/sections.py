"""The nodes of one device type that a viewer asked for, summed up and grouped."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from django.utils.translation import gettext as _

from core import units
from jobs.forecasting.availability import AvailabilityReader, ClusterAvailability, LargestSizes
from kube.ascend import ring_size
from planning.availability import IdleDevices
from planning.snapshot import CPU, MEMORY, PODS, Node, UnschedulableReason
from resources.devices.reports import CardReport, RingReport, card_reports, card_sums, nothing_free, ring_reports
from resources.selectors import unschedulable_message
from usage.cluster_map.devices import (
    CARD_MEMORY,
    Devices,
    NodeState,
    compute_default_needs,
    compute_node_state,
    count_assumed_cards,
    find_shortages,
)
from usage.cluster_map.occupancy import JobPod, Occupancy, Result
from usage.cluster_map.topology import (
    Label,
    LabelSelector,
    Layout,
    build_layout,
    find_dividing_labels,
    natural_sort_key,
)


@dataclass(frozen=True)
class Selection:
    """The nodes that a viewer asked for."""

    within: Sequence[LabelSelector] = ()
    search: str = ""
    only: str = ""  # A DeviceState.

    @property
    def is_filtered(self) -> bool:
        return bool(self.search or self.only)


@dataclass(frozen=True)
class ResourceUse:
    """One resource of a node. `free` is 0 on a node that takes no jobs."""

    total: int
    taken: int
    free: int


@dataclass(frozen=True)
class NodeEntry:
    """A node's state with its figures and messages, which are computed only for the nodes that are shown."""

    name: str
    cluster: str
    device_type: str
    devices: Devices
    assumed: int
    unavailable: dict[str, str] | None
    stranded: dict[str, object] | None
    cpu: ResourceUse
    memory: ResourceUse
    pods: ResourceUse
    cards: list[CardReport]
    card_sums: CardReport | None
    rings: list[RingReport]
    rings_unknown: bool


@dataclass(frozen=True)
class NodeSums:
    nodes: int
    devices: Devices
    unschedulable_counts: list[tuple[UnschedulableReason, int]]

    @classmethod
    def from_states(cls, states: Sequence[NodeState]) -> "NodeSums":
        reasons = Counter(state.unschedulable for state in states if state.unschedulable)
        return cls(len(states), Devices.add_up(state.devices for state in states), reasons.most_common())

    @classmethod
    def add_up(cls, parts: Sequence["NodeSums"]) -> "NodeSums":
        reasons = sum((Counter(dict(part.unschedulable_counts)) for part in parts), Counter[UnschedulableReason]())
        devices = Devices.add_up(part.devices for part in parts)
        return cls(sum(part.nodes for part in parts), devices, reasons.most_common())


class NodeSet:
    """The states of some nodes, and their sums."""

    def __init__(self, states: list[NodeState], sums: NodeSums | None = None) -> None:
        self.states = states
        self.sums = sums or NodeSums.from_states(states)

    @cached_property
    def positions(self) -> dict[str, int]:
        return {state.node.name: position for position, state in enumerate(self.states)}

    def with_own_nodes(self, own: Iterable[NodeState]) -> "NodeSet":
        """Replaces the states of the nodes that run the viewer's jobs. Only those nodes are summed again."""
        changed = {self.positions[state.node.name]: state for state in own if state.node.name in self.positions}
        if not changed:
            return self
        states = self.states.copy()
        before = Devices.add_up(states[position].devices for position in changed)
        after = Devices.add_up(state.devices for state in changed.values())
        for position, state in changed.items():
            states[position] = state
        devices = Devices(*(all_ - old + new for all_, old, new in zip(self.sums.devices, before, after, strict=True)))
        return NodeSet(states, NodeSums(self.sums.nodes, devices, self.sums.unschedulable_counts))


@dataclass(frozen=True)
class Group:
    selector: LabelSelector
    states: list[NodeState]
    sums: NodeSums


class Section:
    """The part of the map that shows one device type of one cluster."""

    def __init__(
        self,
        occupancy: Occupancy,
        device_type: str,
        mine: Mapping[str, list[JobPod]],
        selection: Selection,
        reader: AvailabilityReader,
        for_projects: Sequence[ClusterAvailability],
    ) -> None:
        """`for_projects` has the type's availability for each of the viewer's projects that may use it here."""
        self.cluster = occupancy.inventory_row.cluster.name
        self.device_type = occupancy.inventory.types[device_type]
        self.members = occupancy.inventory.members[device_type]
        self.pool = occupancy.inventory.snapshot.pools[device_type]
        self.needs = compute_default_needs(self.pool)
        self._occupancy, self._mine, self._selection = occupancy, mine, selection
        self._reader, self.for_projects = reader, for_projects

    @property
    def starts(self) -> LargestSizes:
        """These are for the whole type, whatever the selection."""
        return LargestSizes.among(self.for_projects)

    @property
    def states(self) -> list[NodeState]:
        return self._selected.states

    @property
    def sums(self) -> NodeSums:
        return self._selected.sums

    @cached_property
    def labels(self) -> list[Label]:
        """The labels offered for grouping. A search or a filter does not change them."""
        labels = self._layout.labels
        if not self._selection.within:
            return labels
        keys = [each.key for each in labels]
        return self._memoize("labels", lambda: find_dividing_labels([each.node for each in self._within.states], keys))

    @property
    def default_label(self) -> str:
        return next((label.key for label in self.labels if label.is_location), "")

    def groups(self, label: str) -> list[Group]:
        """Groups the nodes by a label's value. The nodes without the label come last."""
        if self._selection.is_filtered:
            parts = _group_by(label, self.states)
        else:
            own = _split_by(label, self._own)
            shared = self._memoize(("groups", label), lambda: _group_by(label, self._within.states))
            parts = {value: part.with_own_nodes(own[value]) for value, part in shared.items()}
        return [Group(LabelSelector(label, value), part.states, part.sums) for value, part in parts.items()]

    def compute_state(self, node: Node) -> NodeState:
        return compute_node_state(node, self.pool, self._idle, self._occupancy, self._mine.get(node.name, ()))

    def build_entry(self, state: NodeState) -> NodeEntry:
        node, unschedulable, occupancy = state.node, state.unschedulable, self._occupancy

        def measure(resource: str) -> ResourceUse:
            total, left = node.allocatable.get(resource, 0), occupancy.left(node, resource)
            return ResourceUse(total, total - left, 0 if unschedulable else left)

        stranded: dict[str, object] | None = None
        if left := find_shortages(state, self.pool, self.needs, occupancy):
            needs = {**self.needs, CARD_MEMORY: self.pool.card_memory}
            message = " ".join(_describe_shortage(name, amount, needs[name]) for name, amount in left.items())
            stranded = {"short_of": tuple(left), "message": message}
        unavailable = None
        if unschedulable:
            unavailable = {"code": unschedulable, "message": unschedulable_message(unschedulable, node, self.pool)}
        free = nothing_free if unschedulable else partial(occupancy.left, node)
        resource = self.pool.resource
        has_rings = bool(ring_size(node.labels, resource, node.capacity.get(resource, 0)))
        return NodeEntry(
            name=node.name,
            cluster=self.cluster,
            device_type=self.pool.name,
            devices=state.devices,
            assumed=count_assumed_cards(node, occupancy) if node.cards else occupancy.assumed(node, resource),
            unavailable=unavailable,
            stranded=stranded,
            cpu=measure(CPU),
            memory=measure(MEMORY),
            pods=measure(PODS),
            cards=card_reports(node, free),
            card_sums=card_sums(node, free) if node.cards else None,
            rings=ring_reports(node, free, [] if unschedulable else self.members.free_chips[node.name]),
            rings_unknown=has_rings and not node.ring_size,
        )

    @cached_property
    def _idle(self) -> IdleDevices:
        return self._reader.find_idle_devices(self._occupancy.inventory_row.cluster, self.pool.name, self.for_projects)

    @property
    def _layout(self) -> Layout:
        return build_layout(self.pool)

    @cached_property
    def _selected(self) -> NodeSet:
        seen = self._within.with_own_nodes(self._own)
        if not self._selection.is_filtered:
            return seen
        words, only = self._selection.search.lower().split(), self._selection.only
        named = (state for state in seen.states if all(word in state.node.name for word in words))
        return NodeSet([state for state in named if not only or state.has(only)])

    @cached_property
    def _own(self) -> list[NodeState]:
        """The states of the nodes that run the viewer's jobs. Every other node looks the same to everyone."""
        states, positions = self._within.states, self._within.positions
        return [self.compute_state(states[positions[name]].node) for name in self._mine if name in positions]

    @cached_property
    def _within(self) -> NodeSet:
        """The nodes that match `within`, as a viewer without jobs sees them. This result is shared."""
        occupancy, pool, selectors = self._occupancy, self.pool, self._selection.within

        def whole_type() -> list[NodeState]:
            return [compute_node_state(node, pool, self._idle, occupancy, ()) for node in self._layout.nodes]

        def narrowed() -> NodeSet:
            states = occupancy.memoize((pool.name, self._idle), whole_type)
            for selector in selectors:
                states = [state for state in states if state.node.labels.get(selector.key) == selector.value]
            return NodeSet(states)

        return self._memoize("states", narrowed)

    def _memoize(self, key: Hashable, compute: Callable[[], Result]) -> Result:
        """Viewers for whom the same devices are free share the result."""
        return self._occupancy.memoize((self.pool.name, self._idle, tuple(self._selection.within), key), compute)


def _split_by(label: str, states: Sequence[NodeState]) -> defaultdict[str | None, list[NodeState]]:
    by_value = defaultdict(list)
    for state in states:
        by_value[state.node.labels.get(label)].append(state)
    return by_value


def _group_by(label: str, states: Sequence[NodeState]) -> dict[str | None, NodeSet]:
    by_value = _split_by(label, states)
    values = sorted(by_value, key=lambda value: (value is None, natural_sort_key(value or "")))
    return {value: NodeSet(by_value[value]) for value in values}


def _describe_shortage(resource: str, left: int, needed: int) -> str:
    amounts = {"left": units.format_resource(resource, left), "needed": units.format_resource(resource, needed)}
    if resource in (CPU, MEMORY):
        return _("The node has %(left)s left, and by default a job gets at least %(needed)s per device.") % amounts
    if resource == CARD_MEMORY:
        return _("A card here has %(left)s and the type's have %(needed)s, so it takes only shares.") % amounts
    if resource == PODS:
        return _("The node has no pod slot left.")
    return _("The node has %(left)s left, and a job needs %(needed)s.") % amounts
