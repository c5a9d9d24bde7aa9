"""What stays true of a snapshot's nodes whatever is planned on them, worked out once."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from planning.cluster import Amounts, Node, Pool, Snapshot
from planning.columns import Column, NodeSet

_MOST_REMEMBERED = 50_000  # Users can ask about any number of shapes, and a quiet cluster's snapshot lives long.

Fact = TypeVar("Fact")


class NodeIndex:
    def __init__(self, nodes: tuple[Node, ...]) -> None:
        self.nodes = nodes
        self.position = {node.name: position for position, node in enumerate(nodes)}
        self.everyone: NodeSet = (1 << len(nodes)) - 1
        self._facts: dict[Hashable, Any] = {}

    def remember(self, key: Hashable, work_out: Callable[..., Fact], *arguments: Any) -> Fact:
        fact: Fact | None = self._facts.get(key)
        if fact is None:
            if len(self._facts) > _MOST_REMEMBERED:
                self._facts = {}
            fact = self._facts[key] = work_out(*arguments)
        return fact

    def named(self, names: Iterable[str]) -> NodeSet:
        return sum(1 << self.position[name] for name in set(names) if name in self.position)

    def of_pool(self, pool: Pool) -> NodeSet:
        return self.remember(pool, lambda: self.named(node.name for node in pool.nodes))

    def by_label(self, key: str) -> dict[str, NodeSet]:
        return self.remember(("label", key), self._grouped, lambda node: node.labels.get(key))

    def by_closure(self, tolerated: frozenset[str]) -> dict[str, NodeSet]:
        """The nodes that take no jobs, by the reason."""
        return self.remember(("closure", tolerated), self._grouped, lambda node: node.closure(tolerated))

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
        return self._column("idle", resource, lambda node: node.size(resource) - node.requested.get(resource, 0))

    def free(self, resource: str) -> Column:
        def left(node: Node) -> int:
            return node.allocatable.get(resource, 0) - node.requested.get(resource, 0)

        return self._column("free", resource, left)

    def _column(self, kind: str, resource: str, number: Callable[[Node], int]) -> Column:
        return self.remember((kind, resource), lambda: Column([number(node) for node in self.nodes]))

    def _grouped(self, trait: Callable[[Node], str | None]) -> dict[str, NodeSet]:
        groups: defaultdict[str, NodeSet] = defaultdict(int)
        for position, node in enumerate(self.nodes):
            if (value := trait(node)) is not None:
                groups[str(value)] |= 1 << position
        return dict(sorted(groups.items()))


_indexes: WeakKeyDictionary[Snapshot, NodeIndex] = WeakKeyDictionary()


def index_of(snapshot: Snapshot) -> NodeIndex:
    if snapshot not in _indexes:
        _indexes[snapshot] = NodeIndex(snapshot.nodes)
    return _indexes[snapshot]
