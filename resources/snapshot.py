"""The stored inventory as the planner's snapshot, kept by each process until its version changes."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from kube.ascend import ring_size
from planning import cluster as planning
from planning.parts import with_cards, with_rings
from resources.cards import SharedCards
from resources.device_types import Members, sort_nodes
from resources.models import Cluster, DeviceType, Inventory, Node


@dataclass(frozen=True)
class Picture:
    snapshot: planning.Snapshot
    types: Mapping[str, DeviceType]
    members: Mapping[str, Members]
    counted_pods: Mapping[str, Mapping[str, int]]  # attempt → node → pods that the snapshot includes


_pictures: dict[int, tuple[object, Picture]] = {}


def inventory_of(cluster: Cluster) -> Inventory:
    """Read afresh. For a cluster that was never collected: empty and stale."""
    inventory = Inventory.objects.filter(cluster=cluster).first() or Inventory()
    inventory.cluster = cluster
    return inventory


def picture_of(inventory: Inventory) -> Picture:
    types = list(DeviceType.objects.all())
    settings = [[getattr(each, field.attname) for field in DeviceType._meta.fields] for each in types]
    key = (inventory.version, inventory.cluster.overcommit_factor, settings)
    known = _pictures.get(inventory.cluster_id)
    if known is None or known[0] != key:
        known = _pictures[inventory.cluster_id] = key, _draw(inventory, types)
    return known[1]


def _draw(inventory: Inventory, types: list[DeviceType]) -> Picture:
    rows = list(Node.objects.filter(cluster_id=inventory.cluster_id).order_by("name"))
    nodes = {row.name: _planning_node(row) for row in rows}
    members = sort_nodes(rows, types)[0]
    ringed = set()
    for each in types:
        for row in members[each.name].nodes:
            if each.sharing:
                nodes[row.name] = _with_cards(nodes[row.name], each.resource, members[each.name].cards[row.name])
            elif size := ring_size(row.labels, each.resource, row.capacity.get(each.resource, 0)):
                ringed.add(each.name)
                nodes[row.name] = _with_rings(nodes[row.name], each.resource, size, row.free_chips)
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
            has_rings=each.name in ringed,
        )
        for each in types
    }
    counted: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for row in rows:
        for attempt, pods in row.counted_attempts.items():
            counted[attempt][row.name] = pods
    snapshot = planning.Snapshot(
        nodes=tuple(nodes.values()),
        pools=pools,
        waiting_groups=inventory.waiting_groups,
        waiting_requests=inventory.waiting_requests,
        overcommit_factor=inventory.cluster.overcommit_factor,
    )
    return Picture(snapshot, {each.name: each for each in types}, members, dict(counted))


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
