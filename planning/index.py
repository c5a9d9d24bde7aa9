"""What stays true of a snapshot's nodes whatever is planned on them, worked out once."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from copy import copy
from hashlib import sha256
from operator import gt
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from planning.columns import Column, NodeSet
from planning.snapshot import Amounts, Node, Pool, Snapshot

_MOST_REMEMBERED = 50_000  # Users can ask about any number of shapes, and a quiet cluster's snapshot lives long.

Fact = TypeVar("Fact")
_Measure = Callable[[Node, str], int]


class NodeIndex:
    def __init__(self, nodes: tuple[Node, ...]) -> None:
        self.nodes = nodes
        self.position = {node.name: position for position, node in enumerate(nodes)}
        self.everyone: NodeSet = (1 << len(nodes)) - 1
        self._facts: dict[Hashable, Any] = {}
        self._left: dict[tuple[_Measure, str], Column] = {}  # All that depends on what pods take.
        self._first: NodeIndex | None = None

    @property
    def first(self) -> "NodeIndex":
        """The earliest that shares its facts. They refer to that one, so that they keep no later one alive."""
        return self._first or self

    @property
    def layout(self) -> str:
        """The same for two indexes in which each node has the same position."""
        return self.remember("layout", lambda: sha256("\n".join(self.position).encode()).hexdigest())

    def after_use(self, nodes: tuple[Node, ...], changed: Collection[int]) -> "NodeIndex":
        """For nodes that differ from these only in what pods take of those at the `changed` positions."""
        twin = copy(self)
        twin.nodes, twin._first = nodes, self.first
        twin._left = {
            (measure, resource): column.with_numbers({each: measure(nodes[each], resource) for each in changed})
            for (measure, resource), column in list(self._left.items())
        }
        return twin

    def remember(self, key: Hashable, work_out: Callable[..., Fact], *arguments: Any) -> Fact:
        """Only for what does not depend on what pods take: later snapshots inherit it."""
        fact: Fact | None = self._facts.get(key)
        if fact is None:
            if len(self._facts) > _MOST_REMEMBERED:
                self._facts.clear()
            fact = self._facts[key] = work_out(*arguments)
        return fact

    def named(self, names: Iterable[str]) -> NodeSet:
        return sum(1 << self.position[name] for name in set(names) if name in self.position)

    def in_pool(self, pool: Pool) -> NodeSet:
        return self.remember(("pool", pool.name), lambda: self.named(node.name for node in pool.nodes))

    def by_label(self, key: str) -> dict[str, NodeSet]:
        return self.remember(("label", key), self._grouped, lambda node: node.labels.get(key))

    def by_unschedulable_reason(self, tolerated: frozenset[str]) -> dict[str, NodeSet]:
        """The nodes that take no jobs, by the reason."""
        return self.remember(("closure", tolerated), self._grouped, lambda node: node.unschedulable_reason(tolerated))

    def by_ring_size(self) -> dict[str, NodeSet]:
        return self.remember("rings", self._grouped, lambda node: str(node.ring_size) if node.ring_size else None)

    def could_hold(self, needs: Amounts) -> NodeSet:
        """If they were empty and healthy."""
        found = self.everyone
        for resource, amount in needs.items():
            found &= self.sizes(resource).at_least(amount)
        return found

    def sizes(self, resource: str) -> Column:
        return self._column("size", resource, lambda node: node.size(resource))

    def healthy(self, resource: str) -> Column:
        return self._column("healthy", resource, lambda node: node.allocatable.get(resource, 0))

    def idle(self, resource: str) -> Column:
        """Counting unhealthy devices too."""
        return self._what_is_left(_idle, resource)

    def free(self, resource: str) -> Column:
        return self._what_is_left(_free, resource)

    def _what_is_left(self, measure: _Measure, resource: str) -> Column:
        if (measure, resource) not in self._left:
            self._left[measure, resource] = Column([measure(node, resource) for node in self.nodes])
        return self._left[measure, resource]

    def _column(self, kind: str, resource: str, number: Callable[[Node], int]) -> Column:
        return self.remember((kind, resource), lambda: Column([number(node) for node in self.nodes]))

    def _grouped(self, trait: Callable[[Node], str | None]) -> dict[str, NodeSet]:
        groups: defaultdict[str, NodeSet] = defaultdict(int)
        for position, node in enumerate(self.nodes):
            if (value := trait(node)) is not None:
                groups[str(value)] |= 1 << position
        return dict(sorted(groups.items()))


def _idle(node: Node, resource: str) -> int:
    return node.size(resource) - node.requested.get(resource, 0)


def _free(node: Node, resource: str) -> int:
    return node.allocatable.get(resource, 0) - node.requested.get(resource, 0)


_indexes: WeakKeyDictionary[Snapshot, NodeIndex] = WeakKeyDictionary()


def get_index(snapshot: Snapshot) -> NodeIndex:
    if snapshot not in _indexes:
        _indexes[snapshot] = NodeIndex(snapshot.nodes)
    return _indexes[snapshot]


def index_keep(snapshot: Snapshot, index: NodeIndex) -> None:
    _indexes[snapshot] = index


# A later snapshot from an earlier one, where only what pods take has changed.


def patch_snapshot(
    snapshot: Snapshot, changed: Sequence[Node], waiting_groups: int, waiting_requests: Amounts
) -> Snapshot:
    """With nodes that differ from their namesakes only in what pods take. Nothing is worked out again for the rest."""
    index = get_index(snapshot)
    by_position = {index.position[node.name]: node for node in changed}
    pools = {}
    for name, pool in snapshot.pools.items():
        place = index.remember(("places", name), _places, pool)
        ours = {place[node.name]: node for node in changed if node.name in place}
        pools[name] = pool.with_nodes(_replaced(pool.nodes, ours)) if ours else pool
    nodes = _replaced(snapshot.nodes, by_position)
    later = Snapshot(nodes, pools, waiting_groups, waiting_requests, snapshot.overcommit_factor)
    index_keep(later, index.after_use(nodes, by_position))
    return later


def may_have_more_devices(earlier: Snapshot, later: Snapshot) -> bool:
    """False if the nodes are the same and none has more devices free."""
    before, after = get_index(earlier), get_index(later)
    if before.first is not after.first or earlier.waiting_requests != later.waiting_requests:
        return True
    resources = {pool.resource for pool in later.pools.values()} - {""}
    return any(any(map(gt, after.free(each).values, before.free(each).values)) for each in resources)


def _places(pool: Pool) -> dict[str, int]:
    return {node.name: place for place, node in enumerate(pool.nodes)}


def _replaced(nodes: tuple[Node, ...], by_position: dict[int, Node]) -> tuple[Node, ...]:
    result = list(nodes)
    for position, node in by_position.items():
        result[position] = node
    return tuple(result)
