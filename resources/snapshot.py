"""The stored inventory as the planner's snapshot, kept by each process until its version changes."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from planning import cluster as planning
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
    pools = {
        each.name: planning.Pool(
            name=each.name,
            kind=planning.DeviceKind(each.kind),
            resource=each.resource,
            rule=planning.Rule(each.rule),
            nodes=tuple(nodes[row.name] for row in members[each.name].nodes),
            extra_resources=each.extra_resources,
            tolerations=frozenset(each.tolerations),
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
