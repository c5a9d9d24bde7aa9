"""Holds a cluster's nodes, pods, PodGroups and limits in memory. An informer or a single listing fills it."""

import sys
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from kube import kinds, labels, limits
from kube.ascend import parse_device_info
from kube.client import Connection
from kube.errors import KubeError, NotFound, Rejected
from kube.kinds import Kind
from kube.limits import GroupRecord, LimitKey, LimitListing, LimitState, QuotaRecord
from kube.nodes import NodeState, ParsedNode, parse_node
from kube.objects import Named, Node, Pod, PodGroup, PriorityClass, ResourceQuota
from kube.pods import PodRecord, PodRecordBuilder, PodUse, own_attempt_key
from kube.quantities import amounts

T = TypeVar("T", bound=Named)
R = TypeVar("R")

UNFINISHED_PODS = "status.phase!=Succeeded,status.phase!=Failed"
DEVICE_INFO_NAMESPACE = "kube-system"
_NO_NODE = ""  # PodGroups, and pods that are not bound, are filed under this name.
_NO_NAMESPACE = ""

Waiting = tuple[int, dict[str, int]]  # The number of other people's waiting PodGroups, and their summed requests.


class ObjectStore(Generic[T, R]):
    """Keeps a record of each object of one kind, by node. `read` returns the node and the record, or None to skip."""

    def __init__(
        self,
        read: Callable[[T], tuple[str, R] | None],
        lock: threading.Lock,
        changed_nodes: set[str],
        count: Callable[[str, str, R, int], None] | None = None,
    ) -> None:
        """`count` is called under the lock with the key, the node and 1 or -1, for each record that comes or goes."""
        self._read, self._lock, self._changed_nodes, self._count = read, lock, changed_nodes, count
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
            for node in by_node.keys() | self._by_node.keys():
                if (new := by_node.get(node, {})) != (old := self._by_node.get(node, {})):
                    self._note_change(node, old, -1)
                    self._note_change(node, new, 1)
            self._node_by_key, self._by_node = node_by_key, by_node

    def put(self, item: T, *, deleted: bool = False) -> bool:
        """Adds, updates or deletes one object's record. Returns whether that changed anything."""
        key, found = _key(item), None if deleted else self._read(item)
        with self._lock:
            node = self._node_by_key.get(key)
            if found == (None if node is None else (node, self._by_node[node][key])):
                return False
            if node is not None:
                del self._node_by_key[key]
                self._note_change(node, {key: self._by_node[node].pop(key)}, -1)
                if not self._by_node[node]:
                    del self._by_node[node]
            if found:
                node = self._node_by_key[key] = sys.intern(found[0])
                self._by_node.setdefault(node, {})[key] = found[1]
                self._note_change(node, {key: found[1]}, 1)
            return True

    def on_node(self, node: str) -> list[R]:
        """Sorts by name, so that a result does not depend on the order of events. The caller must hold the lock."""
        records = self._by_node.get(node, {})
        return [records[key] for key in sorted(records)]

    def _note_change(self, node: str, records: dict[str, R], times: int) -> None:
        self._changed_nodes.add(node)
        if self._count:
            for key, record in records.items():
                self._count(key, node, record, times)


class LimitCache:
    """The objects that limit pods, and the external pods that count against them. Its stores file by namespace."""

    def __init__(self, installation: str, lock: threading.Lock) -> None:
        self.has_seen_priority_scope = False  # PriorityClasses are needed only once a quota selects pods by them.
        self._installation, self._default_priority = installation, ""
        self._changed: set[str] = set()
        self._pods: defaultdict[str, Counter[tuple[PodUse, str, bool]]] = defaultdict(Counter)
        self._states: dict[str, dict[LimitKey, LimitState]] = {}  # By namespace.
        self._listing = LimitListing()
        readers: dict[Kind[Any], tuple[str, Callable[[Any], Any]]] = {
            kinds.RESOURCE_QUOTAS: (limits.QUOTA, self._read_quota),
            kinds.LIMIT_RANGES: (limits.LIMIT_RANGE, limits.read_limit_range),
            kinds.QUEUES: (limits.QUEUE, lambda queue: limits.read_queue(queue, installation)),
            kinds.RUNTIME_CLASSES: (limits.RUNTIME_CLASS, limits.read_runtime_class),
            kinds.PRIORITY_CLASSES: (limits.PRIORITY_CLASS, _read_default_priority),
        }
        self._names = {kind: name for kind, (name, _) in readers.items()}
        self.stores = {
            kind: ObjectStore(_by_namespace(read), lock, self._changed) for kind, (_, read) in readers.items()
        }

    def is_needed(self, kind: Kind[Any]) -> bool:
        return kind != kinds.PRIORITY_CLASSES or self.has_seen_priority_scope

    def count_pod(self, key: str, node: str, pod: PodRecord, times: int) -> None:
        if pod.use and not pod.attempt_key:
            namespace, counted = key.partition("/")[0], (pod.use, pod.pod_group, node != _NO_NODE)
            pods = self._pods[namespace]
            pods[counted] += times
            if not pods[counted]:
                del pods[counted]
                if not pods:
                    del self._pods[namespace]
            self._changed.update((namespace, _NO_NAMESPACE) if pod.pod_group else (namespace,))

    def count_group(self, *_: object) -> None:
        self._changed.add(_NO_NAMESPACE)

    def get(self, groups: ObjectStore[PodGroup, GroupRecord], unread: Iterable[Kind[Any]]) -> LimitListing:
        """Returns the same object for as long as nothing changes. The caller must hold the lock."""
        priority = next(iter(self.stores[kinds.PRIORITY_CLASSES].on_node(_NO_NAMESPACE)), "")
        if priority != self._default_priority:
            self._default_priority = priority
            self._changed.update(self._states)
        names = tuple(self._names[kind] for kind in unread)
        differs = names != self._listing.unread
        for namespace in self._changed:
            states = self._in_namespace(namespace) if namespace else self._of_cluster(groups.on_node(_NO_NODE))
            differs |= states != self._states.pop(namespace, {})
            if states or self.stores[kinds.RESOURCE_QUOTAS].on_node(namespace):
                self._states[namespace] = states
        self._changed.clear()
        if differs:
            self._listing = LimitListing(
                {key: each for part in self._states.values() for key, each in part.items()}, names
            )
        return self._listing

    def _in_namespace(self, namespace: str) -> dict[LimitKey, LimitState]:
        quotas, ranges = (self.stores[kind].on_node(namespace) for kind in (kinds.RESOURCE_QUOTAS, kinds.LIMIT_RANGES))
        used = limits.quota_states(quotas, self._pods.get(namespace, {}), self._default_priority)
        states = {LimitKey(limits.QUOTA, namespace, name): state for name, state in used.items()}
        return states | {LimitKey(limits.LIMIT_RANGE, namespace, name): LimitState(spec) for name, spec in ranges}

    def _of_cluster(self, groups: list[GroupRecord]) -> dict[LimitKey, LimitState]:
        queues, classes = (self.stores[kind].on_node(_NO_NAMESPACE) for kind in (kinds.QUEUES, kinds.RUNTIME_CLASSES))
        used = limits.queue_states(queues, groups, self._pods)
        states = {LimitKey(limits.QUEUE, _NO_NAMESPACE, name): state for name, state in used.items()}
        return states | {
            LimitKey(limits.RUNTIME_CLASS, _NO_NAMESPACE, name): LimitState(spec) for name, spec in classes
        }

    def _read_quota(self, quota: ResourceQuota) -> QuotaRecord | None:
        record = limits.read_quota(quota, self._installation)
        if record and any(scope.scope_name == limits.PRIORITY_CLASS for scope in record.scopes):
            self.has_seen_priority_scope = True
        return record


def _read_default_priority(priority_class: PriorityClass) -> str | None:
    return priority_class.metadata.name if priority_class.global_default else None


def _by_namespace(read: Callable[[T], R | None]) -> Callable[[T], tuple[str, R] | None]:
    return lambda item: None if (record := read(item)) is None else (item.metadata.namespace, record)


class InformerCache:
    """One store for each kind, and the set of nodes whose records have changed. Threads may share it."""

    def __init__(self, installation: str) -> None:
        self.has_seen_rings = False  # Ascend's ConfigMaps are needed only once a node has rings.
        self._installation, self._pod_records = installation, PodRecordBuilder(installation)
        self._lock = threading.Lock()
        self._changed_nodes: set[str] = set()
        self._waiting: Waiting = (0, {})
        self.nodes = ObjectStore(self._read_node, self._lock, self._changed_nodes)
        self.limits = LimitCache(installation, self._lock)
        self.pods = ObjectStore(self._read_pod, self._lock, self._changed_nodes, self.limits.count_pod)
        self.device_infos = ObjectStore(parse_device_info, self._lock, self._changed_nodes)
        self.pod_groups = ObjectStore(self._read_pod_group, self._lock, self._changed_nodes, self.limits.count_group)

    def take_changes(self) -> tuple[dict[str, NodeState | None], Waiting]:
        """Returns the nodes that changed since the last call (None for a missing one), and the waiting groups."""
        with self._lock:
            if _NO_NODE in self._changed_nodes:
                groups = [each.awaited for each in self.pod_groups.on_node(_NO_NODE) if each.awaited is not None]
                total = Counter[str]()
                for group in groups:
                    total.update(group)
                self._waiting = len(groups), dict(total)
            states = {name: self._node_state(name) for name in sorted(self._changed_nodes - {_NO_NODE})}
            self._changed_nodes.clear()
            return states, self._waiting

    def get_limits(self, unread: Iterable[Kind[Any]] = ()) -> LimitListing:
        with self._lock:
            return self.limits.get(self.pod_groups, unread)

    def _node_state(self, name: str) -> NodeState | None:
        parsed, device_info = self.nodes.on_node(name), "".join(self.device_infos.on_node(name))
        return parsed[0].with_pods(self.pods.on_node(name), device_info) if parsed else None

    def _read_node(self, node: Node) -> tuple[str, ParsedNode]:
        parsed = ParsedNode.parse(node)
        self.has_seen_rings |= parsed.chips is not None
        return node.metadata.name, parsed

    def _read_pod(self, pod: Pod) -> tuple[str, PodRecord] | None:
        """An external pod counts against its namespace's quotas even before it is bound."""
        if pod.finished or (not pod.spec.node_name and own_attempt_key(pod.metadata.labels, self._installation)):
            return None
        return pod.spec.node_name, self._pod_records.build(pod)

    def _read_pod_group(self, group: PodGroup) -> tuple[str, GroupRecord] | None:
        """Keeps other people's groups that Volcano has enqueued. Those that it has not placed can block later jobs."""
        metadata, phase = group.metadata, group.status.phase
        if phase in ("", "Pending", "Completed") or metadata.labels.get(labels.INSTALLATION) == self._installation:
            return None
        try:
            awaited = amounts(group.spec.min_resources or {}) if phase == "Inqueue" else None
        except ValueError:  # Volcano cannot read such a group either.
            return None
        return _NO_NODE, GroupRecord(metadata.namespace, metadata.name, group.spec.queue, awaited)


def _key(item: Named) -> str:
    return f"{item.metadata.namespace}/{item.metadata.name}"


@dataclass
class ClusterListing:
    nodes: list[NodeState]
    waiting_groups: int
    waiting_requests: dict[str, int]
    limits: LimitListing = field(default_factory=LimitListing)


def list_cluster(connection: Connection, *, installation: str) -> ClusterListing:
    """Raises KubeError unless all nodes and pods were read, because a part of them would look emptier than it is."""
    cache = InformerCache(installation)
    cache.nodes.replace(connection.list(kinds.NODES))
    if cache.has_seen_rings:
        with suppress(Rejected, NotFound):  # Berth need not have the right to read them.
            cache.device_infos.replace(connection.list(kinds.DEVICE_INFOS, namespace=DEVICE_INFO_NAMESPACE))
    unread = []
    for kind in filter(cache.limits.is_needed, cache.limits.stores):
        try:
            cache.limits.stores[kind].replace(connection.list(kind))
        except KubeError:  # Jobs can run without these, and forecasts then say what was not counted.
            unread.append(kind)
    cache.pods.replace(connection.list(kinds.PODS, fields=UNFINISHED_PODS))
    try:
        cache.pod_groups.replace(connection.list(kinds.POD_GROUPS))
    except NotFound as error:
        raise NotFound("Volcano is not installed: the cluster does not serve PodGroups", status=404) from error
    states, waiting = cache.take_changes()
    return ClusterListing([state for state in states.values() if state], *waiting, cache.get_limits(unread))


def list_nodes(connection: Connection) -> list[NodeState]:
    return [parse_node(node) for node in connection.list(kinds.NODES)]
