"""The stored inventory as the planner's snapshot. Each process keeps it, and fetches only the nodes that change."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property

from kube.ascend import ring_size
from planning import snapshot as planning
from planning.devices import with_cards, with_rings
from planning.index import get_index, patch_snapshot
from resources.devices.cards import SharedCards, shared_cards
from resources.devices.types import TypeMembers, group_nodes
from resources.models import Cluster, DeviceType, Inventory, Node

_CountedPods = Mapping[str, Mapping[str, int]]  # attempt → node → pods that the snapshot includes


@dataclass(frozen=True, eq=False)
class InventorySnapshot:
    snapshot: planning.Snapshot
    types: Mapping[str, DeviceType]
    members: Mapping[str, TypeMembers]
    counted_pods: _CountedPods

    @cached_property
    def type_names(self) -> dict[int, str]:
        return {each.pk: name for name, each in self.types.items()}


@dataclass(frozen=True)
class _Known:
    inventory: Inventory
    settings: object
    rows: dict[str, Node]
    picture: InventorySnapshot
    types_of: Mapping[str, list[tuple[DeviceType, int]]]  # By node, each with the node's place among its members.


_known: dict[int, _Known] = {}
_locks: defaultdict[int, threading.Lock] = defaultdict(threading.Lock)


def load_inventory(cluster: Cluster) -> Inventory:
    """Read afresh. For a cluster that was never collected: empty and stale."""
    inventory = Inventory.objects.filter(cluster=cluster).first() or Inventory()
    inventory.cluster = cluster
    return inventory


def load_inventory_snapshot(inventory: Inventory, types: list[DeviceType] | None = None) -> InventorySnapshot:
    """At least as new as `inventory`. `types` spares a query to a caller who has them all."""
    types = list(DeviceType.objects.all()) if types is None else types
    columns = [[getattr(each, field.attname) for field in DeviceType._meta.fields] for each in types]
    settings = (inventory.cluster.overcommit_factor, columns)
    with _locks[inventory.cluster_id]:
        known = _known.get(inventory.cluster_id)
        if known and inventory.layout == known.inventory.layout and inventory.revision < known.inventory.revision:
            inventory = load_inventory(
                inventory.cluster
            )  # Another thread has read a later one, or a backup is restored.
        if known is None or (known.inventory.version, known.settings) != (inventory.version, settings):
            known = _known[inventory.cluster_id] = _renewed(known, copy(inventory), types, settings)
        return known.picture


def _renewed(known: _Known | None, inventory: Inventory, types: list[DeviceType], settings: object) -> _Known:
    stored = Node.objects.filter(cluster_id=inventory.cluster_id)
    if known is None or not _follows(inventory, known.inventory):
        return _draw(inventory, types, settings, {row.name: row for row in stored.order_by("name")})
    changed = {row.name: row for row in stored.filter(revision__gt=known.inventory.revision)}
    if settings == known.settings and (patched := _patched(known, inventory, changed)):
        return patched
    return _draw(inventory, types, settings, known.rows | changed)


def _follows(later: Inventory, earlier: Inventory) -> bool:
    return later.layout == earlier.layout and (later.revision > earlier.revision or later.version == earlier.version)


def _draw(inventory: Inventory, types: list[DeviceType], settings: object, rows: dict[str, Node]) -> _Known:
    members = group_nodes(list(rows.values()), types)[0]
    types_of = defaultdict(list)
    for each in types:
        for place, row in enumerate(members[each.name].nodes):
            types_of[row.name].append((each, place))
    nodes = {name: _with_parts(row, types_of.get(name, ()), members) for name, row in rows.items()}
    pools = {
        each.name: planning.Pool(
            name=each.name,
            kind=planning.DeviceKind(each.kind),
            resource=each.resource,
            rule=planning.Rule(each.rule),
            nodes=tuple(nodes[row.name] for row in members[each.name].nodes),
            extra_resources=each.extra_resources,
            tolerations=frozenset(each.tolerations),
            card_memory=members[each.name].card_memory,
            has_rings=any(_ring_size(row, each) for row in members[each.name].nodes),
        )
        for each in types
    }
    snapshot = planning.Snapshot(
        nodes=tuple(nodes.values()),
        pools=pools,
        waiting_groups=inventory.waiting_groups,
        waiting_requests=inventory.waiting_requests,
        overcommit_factor=inventory.cluster.overcommit_factor,
    )
    picture = InventorySnapshot(snapshot, {each.name: each for each in types}, members, _counted({}, (), rows.values()))
    return _Known(inventory, settings, rows, picture, dict(types_of))


def _patched(known: _Known, inventory: Inventory, changed: dict[str, Node]) -> _Known | None:
    """None unless the nodes differ only in what pods take of them."""
    before, index = known.picture, get_index(known.picture.snapshot)
    if any(name not in known.rows or _make(known.rows[name]) != _make(row) for name, row in changed.items()):
        return None
    members = dict(before.members)
    for name, row in changed.items():
        for each, place in known.types_of.get(name, ()):
            if members[each.name] is before.members[each.name]:
                members[each.name] = members[each.name].copy()
            members[each.name].nodes[place] = row
            if dialect := each.sharing_plugin:
                members[each.name].cards[name] = shared_cards(row, dialect, each.card_memory_mib)
    nodes = [_with_parts(row, known.types_of.get(name, ()), members) for name, row in changed.items()]
    if any(node.spec != index.nodes[index.position[node.name]].spec for node in nodes):
        return None
    snapshot = patch_snapshot(before.snapshot, nodes, inventory.waiting_groups, inventory.waiting_requests)
    counted = _counted(before.counted_pods, map(known.rows.__getitem__, changed), changed.values())
    picture = InventorySnapshot(snapshot, before.types, members, counted)
    return replace(known, inventory=inventory, rows=known.rows | changed, picture=picture)


def _make(row: Node) -> object:
    """What decides a node's types, beside its labels and sizes."""
    return row.architecture, row.sharing, [card["model"] for card in row.cards]


def _counted(before: _CountedPods, outdated: Iterable[Node], rows: Iterable[Node]) -> _CountedPods:
    counted = dict(before)
    for row in outdated:
        for attempt in row.counted_attempts:
            if elsewhere := {name: pods for name, pods in counted.pop(attempt).items() if name != row.name}:
                counted[attempt] = elsewhere
    for row in rows:
        for attempt, pods in row.counted_attempts.items():
            counted[attempt] = {**counted.get(attempt, {}), row.name: pods}
    return counted


def _with_parts(
    row: Node, types: Iterable[tuple[DeviceType, int]], members: Mapping[str, TypeMembers]
) -> planning.Node:
    node = _planning_node(row)
    for each, _ in types:
        if each.sharing:
            node = _with_cards(node, each.resource, members[each.name].cards[row.name])
        elif size := _ring_size(row, each):
            node = _with_rings(node, each.resource, size, row.free_chips)
    return node


def _ring_size(row: Node, device_type: DeviceType) -> int:
    resource = device_type.resource
    return 0 if device_type.sharing else ring_size(row.labels, resource, row.capacity.get(resource, 0))


def _with_cards(node: planning.Node, resource: str, shared: SharedCards) -> planning.Node:
    if not shared.cards and not node.unreadable:
        node = replace(node, unreadable="its resources and labels do not say how many cards it has")
    return with_cards(node, resource, shared.cards, shared.totals)


def _with_rings(node: planning.Node, resource: str, size: int, free_chips: list[int] | None) -> planning.Node:
    if free_chips is None:
        return node
    rings = range(-(-node.capacity[resource] // size))
    return with_rings(node, size, [sum(chip // size == ring for chip in free_chips) for ring in rings])


def _planning_node(row: Node) -> planning.Node:
    return planning.Node(
        name=row.name,
        capacity=row.capacity,
        allocatable=row.allocatable,
        requested=row.requested,
        labels=row.labels,
        taints=tuple(planning.Taint(**taint) for taint in row.taints),
        ready=row.ready,
        cordoned=row.cordoned,
        unreadable=row.unreadable,
    )
