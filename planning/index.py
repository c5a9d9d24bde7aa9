"""An index of a snapshot's nodes, which also caches whatever is computed from them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from copy import copy
from hashlib import sha256
from operator import gt
from typing import Any, TypeVar

from planning.columns import Column, NodeSet, members
from planning.snapshot import Amounts, Node, Pool, Snapshot

_MAX_CACHED = 50_000  # Users can ask about any number of shapes, and a quiet cluster's snapshot lives long.

T = TypeVar("T")
_Measure = Callable[[Node, str], int]


class NodeIndex:
    def __init__(self, nodes: tuple[Node, ...]) -> None:
        self.nodes = nodes
        self.position = {node.name: position for position, node in enumerate(nodes)}
        self.all_nodes: NodeSet = (1 << len(nodes)) - 1
        self._cache: dict[Hashable, Any] = {}  # A plain dict, because each cycle looks up every queued job in it.
        self._remaining: dict[tuple[_Measure, str], Column] = {}  # The only columns that depend on pods' requests.
        self._base: NodeIndex | None = None
        self.memo: dict[Hashable, Any] = {}  # For results that depend on pods' requests. A patch starts it anew.

    @property
    def base(self) -> "NodeIndex":
        """The index that this one was patched from, through any number of patches.

        Cached values refer to the base, so that they do not stop later indexes from being freed.
        """
        return self._base or self

    @property
    def layout(self) -> str:
        """A digest that is equal for two indexes in which each node has the same position."""
        return self.cached("layout", lambda: sha256("\n".join(self.position).encode()).hexdigest())

    def patched(self, nodes: tuple[Node, ...], changed: Collection[int]) -> "NodeIndex":
        """Returns the index of `nodes`, which differ only in what pods request of those at the `changed` positions."""
        index = copy(self)
        index.nodes, index._base, index.memo = nodes, self.base, {}
        index._remaining = {
            (measure, resource): column.with_numbers({each: measure(nodes[each], resource) for each in changed})
            for (measure, resource), column in list(self._remaining.items())
        }
        return index

    def cached(self, key: Hashable, compute: Callable[..., T], *arguments: Any) -> T:
        """The result must not depend on what pods request, because patched indexes share the cache."""
        value: T | None = self._cache.get(key)
        if value is None:
            if len(self._cache) > _MAX_CACHED:
                self._cache.clear()
            value = self._cache[key] = compute(*arguments)
        return value

    def named(self, names: Iterable[str]) -> NodeSet:
        return sum(1 << self.position[name] for name in set(names) if name in self.position)

    def names(self, nodes: NodeSet) -> list[str]:
        return [self.nodes[position].name for position in members(nodes)]

    def in_pool(self, pool: Pool) -> NodeSet:
        return self.cached(("pool", pool.name), lambda: self.named(node.name for node in pool.nodes))

    def by_label(self, key: str) -> dict[str, NodeSet]:
        return self.cached(("label", key), self._group, lambda node: node.labels.get(key))

    def by_unschedulable_reason(self, tolerated: frozenset[str]) -> dict[str, NodeSet]:
        return self.cached(("unschedulable", tolerated), self._group, lambda node: node.unschedulable_reason(tolerated))

    def by_ring_size(self) -> dict[str, NodeSet]:
        return self.cached("rings", self._group, lambda node: str(node.ring_size) if node.ring_size else None)

    def large_enough(self, needs: Amounts) -> NodeSet:
        """Returns the nodes that would fit a pod if they were empty and healthy."""
        found = self.all_nodes
        for resource, amount in needs.items():
            found &= self.sizes(resource).at_least(amount)
        return found

    def sizes(self, resource: str) -> Column:
        return self._fixed_column("size", resource, lambda node: node.size(resource))

    def healthy(self, resource: str) -> Column:
        return self._fixed_column("healthy", resource, lambda node: node.allocatable.get(resource, 0))

    def idle(self, resource: str) -> Column:
        """Like `free`, but unhealthy devices count too."""
        return self._remaining_column(_idle, resource)

    def free(self, resource: str) -> Column:
        return self._remaining_column(_free, resource)

    def beside_daemons(self, resource: str) -> Column:
        """What would be free if only DaemonSets and static pods ran."""
        return self._remaining_column(_beside_daemons, resource)

    def _remaining_column(self, measure: _Measure, resource: str) -> Column:
        if (measure, resource) not in self._remaining:
            self._remaining[measure, resource] = Column([measure(node, resource) for node in self.nodes])
        return self._remaining[measure, resource]

    def _fixed_column(self, kind: str, resource: str, number: Callable[[Node], int]) -> Column:
        return self.cached((kind, resource), lambda: Column([number(node) for node in self.nodes]))

    def _group(self, key: Callable[[Node], str | None]) -> dict[str, NodeSet]:
        groups: defaultdict[str, NodeSet] = defaultdict(int)
        for position, node in enumerate(self.nodes):
            if (value := key(node)) is not None:
                groups[str(value)] |= 1 << position
        return dict(sorted(groups.items()))


def _idle(node: Node, resource: str) -> int:
    return node.size(resource) - node.requested.get(resource, 0)


def _free(node: Node, resource: str) -> int:
    return node.allocatable.get(resource, 0) - node.requested.get(resource, 0)


def _beside_daemons(node: Node, resource: str) -> int:
    return node.allocatable.get(resource, 0) - node.daemons.get(resource, 0)


def get_index(snapshot: Snapshot) -> NodeIndex:
    """Builds the index on first use and stores it on the snapshot, as `cached_property` would."""
    index: NodeIndex = vars(snapshot).get("index") or vars(snapshot).setdefault("index", NodeIndex(snapshot.nodes))
    return index


def patch_snapshot(
    snapshot: Snapshot, changed: Sequence[Node], waiting_groups: int, waiting_requests: Amounts
) -> Snapshot:
    """Replaces nodes that differ only in what pods request of them. The new snapshot reuses the index's cache."""
    index = get_index(snapshot)
    by_position = {index.position[node.name]: node for node in changed}
    pools = {}
    for name, pool in snapshot.pools.items():
        position = index.cached(("positions", name), _positions, pool)
        in_pool = {position[node.name]: node for node in changed if node.name in position}
        pools[name] = pool.with_nodes(_replaced(pool.nodes, in_pool)) if in_pool else pool
    nodes = _replaced(snapshot.nodes, by_position)
    patched = Snapshot(nodes, pools, waiting_groups, waiting_requests, snapshot.overcommit_factor)
    vars(patched)["index"] = index.patched(nodes, by_position)
    return patched


def may_have_more_devices(earlier: Snapshot, later: Snapshot) -> bool:
    """Returns False only if the nodes are the same and none has more devices free."""
    before, after = get_index(earlier), get_index(later)
    if before.base is not after.base or earlier.waiting_requests != later.waiting_requests:
        return True
    resources = {pool.resource for pool in later.pools.values()} - {""}
    return any(any(map(gt, after.free(each).values, before.free(each).values)) for each in resources)


def _positions(pool: Pool) -> dict[str, int]:
    return {node.name: position for position, node in enumerate(pool.nodes)}


def _replaced(nodes: tuple[Node, ...], by_position: dict[int, Node]) -> tuple[Node, ...]:
    result = list(nodes)
    for position, node in by_position.items():
        result[position] = node
    return tuple(result)
