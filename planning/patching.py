"""A later snapshot from an earlier one, where only what pods take has changed."""

from collections.abc import Sequence
from operator import gt

from planning.index import index_keep, index_of
from planning.snapshot import Amounts, Node, Pool, Snapshot


def patched(snapshot: Snapshot, changed: Sequence[Node], waiting_groups: int, waiting_requests: Amounts) -> Snapshot:
    """With nodes that differ from their namesakes only in what pods take. Nothing is worked out again for the rest."""
    index = index_of(snapshot)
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
    before, after = index_of(earlier), index_of(later)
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
