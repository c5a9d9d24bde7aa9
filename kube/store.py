"""The census in memory. It takes objects one by one, and knows which nodes they have touched."""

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
from kube.pods import PodRecord, build_pod_record
from kube.quantities import amounts

T = TypeVar("T", bound=Named)
R = TypeVar("R")

_NO_NODE = ""


class ObjectStore(Generic[T, R]):
    """A record of each object of one kind that counts, by node. `read` gives the node and the record, or None."""

    def __init__(self, read: Callable[[T], tuple[str, R] | None], lock: threading.Lock, touched: set[str]) -> None:
        self._read, self._lock, self._touched = read, lock, touched
        self._node_of: dict[str, str] = {}
        self._by_node: dict[str, dict[str, R]] = {}

    def fill(self, items: Iterable[T]) -> None:
        """With these and no others. If reading them fails, nothing has changed."""
        node_of: dict[str, str] = {}
        by_node: dict[str, dict[str, R]] = {}
        for item in items:
            if found := self._read(item):
                key = _key(item)
                node = node_of[key] = sys.intern(found[0])
                by_node.setdefault(node, {})[key] = found[1]
        with self._lock:
            nodes = by_node.keys() | self._by_node.keys()
            self._touched.update(node for node in nodes if by_node.get(node) != self._by_node.get(node))
            self._node_of, self._by_node = node_of, by_node

    def put(self, item: T, *, gone: bool = False) -> bool:
        """Returns whether that changed anything."""
        key, found = _key(item), None if gone else self._read(item)
        with self._lock:
            node = self._node_of.get(key)
            if found == (None if node is None else (node, self._by_node[node][key])):
                return False
            if node is not None:
                del self._node_of[key], self._by_node[node][key]
                if not self._by_node[node]:
                    del self._by_node[node]
                self._touched.add(node)
            if found:
                node = self._node_of[key] = sys.intern(found[0])
                self._by_node.setdefault(node, {})[key] = found[1]
                self._touched.add(node)
            return True

    def on(self, node: str) -> list[R]:
        """In the order of their names, so that a sum does not depend on which came first. Hold the lock."""
        records = self._by_node.get(node, {})
        return [records[key] for key in sorted(records)]


class InformerCache:
    """Safe to share between threads."""

    def __init__(self, installation: str) -> None:
        self.has_seen_rings = False  # Until then, the device infos are of no use.
        self._installation = installation
        self._lock = threading.Lock()
        self._touched: set[str] = set()
        self._waiting: tuple[int, dict[str, int]] = (0, {})
        self.nodes = ObjectStore(self._read_node, self._lock, self._touched)
        self.pods = ObjectStore(self._read_pod, self._lock, self._touched)
        self.device_infos = ObjectStore(parse_device_info, self._lock, self._touched)
        self.pod_groups = ObjectStore(self._read_pod_group, self._lock, self._touched)

    def take_changes(self) -> tuple[dict[str, NodeState | None], tuple[int, dict[str, int]]]:
        """The nodes touched since the last call, with None for one that is not there; and the waiting groups."""
        with self._lock:
            if _NO_NODE in self._touched:
                groups, total = self.pod_groups.on(_NO_NODE), Counter[str]()
                for group in groups:
                    total.update(group)
                self._waiting = len(groups), dict(total)
            readings = {name: self._reading(name) for name in sorted(self._touched - {_NO_NODE})}
            self._touched.clear()
            return readings, self._waiting

    def _reading(self, name: str) -> NodeState | None:
        machines, device_info = self.nodes.on(name), "".join(self.device_infos.on(name))
        return machines[0].reading(self.pods.on(name), device_info) if machines else None

    def _read_node(self, node: Node) -> tuple[str, ParsedNode]:
        machine = ParsedNode.of(node)
        self.has_seen_rings |= machine.chips is not None
        return node.metadata.name, machine

    def _read_pod(self, pod: Pod) -> tuple[str, PodRecord] | None:
        holds_a_node = pod.spec.node_name and not pod.finished
        return (pod.spec.node_name, build_pod_record(pod, self._installation)) if holds_a_node else None

    def _read_pod_group(self, group: PodGroup) -> tuple[str, Counter[str]] | None:
        """Other people's groups that Volcano has let in but not placed. They can lock later jobs out."""
        if group.status.phase != "Inqueue" or group.metadata.labels.get(labels.INSTALLATION) == self._installation:
            return None
        try:
            return _NO_NODE, amounts(group.spec.min_resources or {})
        except ValueError:  # Volcano cannot read such a group either.
            return None


def _key(item: Named) -> str:
    return f"{item.metadata.namespace}/{item.metadata.name}"


# One reading of a whole cluster: each node with what its pods take, and the work that waits in Volcano.


BOUND_PODS = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"
DEVICE_INFO_NAMESPACE = "kube-system"


@dataclass
class ClusterListing:
    nodes: list[NodeState]
    waiting_groups: int
    waiting_requests: dict[str, int]


def list_cluster(connection: Connection, *, installation: str) -> ClusterListing:
    """Raises KubeError unless everything was read: part of a cluster would look emptier than it is."""
    tally = InformerCache(installation)
    tally.nodes.fill(connection.list(kinds.NODES))
    if tally.has_seen_rings:
        with suppress(Rejected, NotFound):  # Berth need not have the right to read them.
            tally.device_infos.fill(connection.list(kinds.DEVICE_INFOS, namespace=DEVICE_INFO_NAMESPACE))
    tally.pods.fill(connection.list(kinds.PODS, fields=BOUND_PODS))
    try:
        tally.pod_groups.fill(connection.list(kinds.POD_GROUPS))
    except NotFound as error:
        raise NotFound("Volcano is not installed: the cluster does not serve PodGroups", status=404) from error
    readings, waiting = tally.take_changes()
    return ClusterListing([reading for reading in readings.values() if reading], *waiting)


def list_nodes(connection: Connection) -> list[NodeState]:
    return [parse_node(node) for node in connection.list(kinds.NODES)]
