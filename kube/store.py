"""Holds a cluster's nodes, pods and PodGroups in memory. An informer or a single listing fills it."""

import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

from kube import kinds, labels
from kube.ascend import parse_device_info
from kube.client import Connection
from kube.errors import NotFound, Rejected
from kube.nodes import NodeState, ParsedNode, parse_node
from kube.objects import Named, Node, Pod, PodGroup
from kube.pods import PodRecord, PodRecordBuilder
from kube.quantities import amounts

T = TypeVar("T", bound=Named)
R = TypeVar("R")

BOUND_PODS = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"
DEVICE_INFO_NAMESPACE = "kube-system"
_NO_NODE = ""  # PodGroups are filed under this name.

Waiting = tuple[int, dict[str, int]]  # The number of other people's waiting PodGroups, and their summed requests.


class ObjectStore(Generic[T, R]):
    """Keeps a record of each object of one kind, by node. `read` returns the node and the record, or None to skip."""

    def __init__(
        self, read: Callable[[T], tuple[str, R] | None], lock: threading.Lock, changed_nodes: set[str]
    ) -> None:
        self._read, self._lock, self._changed_nodes = read, lock, changed_nodes
        self._node_by_key: dict[str, str] = {}
        self._by_node: dict[str, dict[str, R]] = {}

    def replace(self, items: Iterable[T]) -> None:
        """Replaces all records. If reading `items` fails, the store stays as it was."""
        node_by_key: dict[str, str] = {}
        by_node: dict[str, dict[str, R]] = {}
        for item in items:
            if found := self._read(item):
                key = _key(item)
                node = node_by_key[key] = sys.intern(found[0])
                by_node.setdefault(node, {})[key] = found[1]
        with self._lock:
            nodes = by_node.keys() | self._by_node.keys()
            self._changed_nodes.update(node for node in nodes if by_node.get(node) != self._by_node.get(node))
            self._node_by_key, self._by_node = node_by_key, by_node

    def put(self, item: T, *, deleted: bool = False) -> bool:
        """Adds, updates or deletes one object's record. Returns whether that changed anything."""
        key, found = _key(item), None if deleted else self._read(item)
        with self._lock:
            node = self._node_by_key.get(key)
            if found == (None if node is None else (node, self._by_node[node][key])):
                return False
            if node is not None:
                del self._node_by_key[key], self._by_node[node][key]
                if not self._by_node[node]:
                    del self._by_node[node]
                self._changed_nodes.add(node)
            if found:
                node = self._node_by_key[key] = sys.intern(found[0])
                self._by_node.setdefault(node, {})[key] = found[1]
                self._changed_nodes.add(node)
            return True

    def on_node(self, node: str) -> list[R]:
        """Sorts by name, so that a result does not depend on the order of events. The caller must hold the lock."""
        records = self._by_node.get(node, {})
        return [records[key] for key in sorted(records)]


class InformerCache:
    """One store for each kind, and the set of nodes whose records have changed. Threads may share it."""

    def __init__(self, installation: str) -> None:
        self.has_seen_rings = False  # Ascend's ConfigMaps are needed only once a node has rings.
        self._installation, self._pod_records = installation, PodRecordBuilder(installation)
        self._lock = threading.Lock()
        self._changed_nodes: set[str] = set()
        self._waiting: Waiting = (0, {})
        self.nodes = ObjectStore(self._read_node, self._lock, self._changed_nodes)
        self.pods = ObjectStore(self._read_pod, self._lock, self._changed_nodes)
        self.device_infos = ObjectStore(parse_device_info, self._lock, self._changed_nodes)
        self.pod_groups = ObjectStore(self._read_pod_group, self._lock, self._changed_nodes)

    def take_changes(self) -> tuple[dict[str, NodeState | None], Waiting]:
        """Returns the nodes that changed since the last call (None for a missing one), and the waiting groups."""
        with self._lock:
            if _NO_NODE in self._changed_nodes:
                groups, total = self.pod_groups.on_node(_NO_NODE), Counter[str]()
                for group in groups:
                    total.update(group)
                self._waiting = len(groups), dict(total)
            states = {name: self._node_state(name) for name in sorted(self._changed_nodes - {_NO_NODE})}
            self._changed_nodes.clear()
            return states, self._waiting

    def _node_state(self, name: str) -> NodeState | None:
        parsed, device_info = self.nodes.on_node(name), "".join(self.device_infos.on_node(name))
        return parsed[0].with_pods(self.pods.on_node(name), device_info) if parsed else None

    def _read_node(self, node: Node) -> tuple[str, ParsedNode]:
        parsed = ParsedNode.parse(node)
        self.has_seen_rings |= parsed.chips is not None
        return node.metadata.name, parsed

    def _read_pod(self, pod: Pod) -> tuple[str, PodRecord] | None:
        is_bound = pod.spec.node_name and not pod.finished
        return (pod.spec.node_name, self._pod_records.build(pod)) if is_bound else None

    def _read_pod_group(self, group: PodGroup) -> tuple[str, Counter[str]] | None:
        """Keeps other people's groups that Volcano has enqueued but not placed, since they can block later jobs."""
        if group.status.phase != "Inqueue" or group.metadata.labels.get(labels.INSTALLATION) == self._installation:
            return None
        try:
            return _NO_NODE, amounts(group.spec.min_resources or {})
        except ValueError:  # Volcano cannot read such a group either.
            return None


def _key(item: Named) -> str:
    return f"{item.metadata.namespace}/{item.metadata.name}"


@dataclass
class ClusterListing:
    nodes: list[NodeState]
    waiting_groups: int
    waiting_requests: dict[str, int]


def list_cluster(connection: Connection, *, installation: str) -> ClusterListing:
    """Raises KubeError unless everything was read, because a partly read cluster would look emptier than it is."""
    cache = InformerCache(installation)
    cache.nodes.replace(connection.list(kinds.NODES))
    if cache.has_seen_rings:
        with suppress(Rejected, NotFound):  # Berth need not have the right to read them.
            cache.device_infos.replace(connection.list(kinds.DEVICE_INFOS, namespace=DEVICE_INFO_NAMESPACE))
    cache.pods.replace(connection.list(kinds.PODS, fields=BOUND_PODS))
    try:
        cache.pod_groups.replace(connection.list(kinds.POD_GROUPS))
    except NotFound as error:
        raise NotFound("Volcano is not installed: the cluster does not serve PodGroups", status=404) from error
    states, waiting = cache.take_changes()
    return ClusterListing([state for state in states.values() if state], *waiting)


def list_nodes(connection: Connection) -> list[NodeState]:
    return [parse_node(node) for node in connection.list(kinds.NODES)]
