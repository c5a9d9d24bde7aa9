"""Keeps the census of one cluster up to date with watches."""

import logging
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from kube import kinds, labels, watch
from kube.client import Connection
from kube.errors import KubeError
from kube.nodes import NodeState
from kube.objects import Named
from kube.pods import own_attempt_key
from kube.store import BOUND_PODS, DEVICE_INFO_NAMESPACE, InformerCache, ObjectStore
from kube.watch import Source, Watch

T = TypeVar("T", bound=Named)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Changes:
    """Since the last ones. They hold everything that happened in the cluster before `complete_at`."""

    complete_at: float
    nodes: dict[str, NodeState | None]  # None: there is no such node.
    waiting: tuple[int, dict[str, int]]
    attempt_keys: set[str]  # Of this installation's Volcano Jobs and pods that came, changed or went.
    relisted: bool  # Then `attempt_keys` may lack some.


class Informer:
    """Runs on threads of its own, and sets `news` when there is something to take."""

    def __init__(self, connection: Connection, *, cluster: str, installation: str, news: threading.Event) -> None:
        self.rewound = False  # The cluster was restored from a backup. Only a new follower can be right.
        self._connection, self._cluster, self._installation, self._news = connection, cluster, installation, news
        self._tally, self._lock, self._stopping = InformerCache(installation), threading.Lock(), threading.Event()
        self._attempt_keys: set[str] = set()
        self._relisted, self._answered_at = False, 0.0
        self._watches: dict[kinds.Kind[Any], Watch[Any]] = {}

    def start(self) -> None:
        self._watch(kinds.NODES, self._tally.nodes)
        self._watch(kinds.PODS, self._tally.pods, stirs=True, list_fields=BOUND_PODS)
        self._watch(kinds.POD_GROUPS, self._tally.pod_groups)
        self._watch(kinds.JOBS, None, stirs=True, labels=f"{labels.INSTALLATION}={self._installation}")
        threading.Thread(target=self._take_pulse, name="watch-pulse", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()
        for each in self._watches.values():
            each.stop()

    def complete_at(self) -> float:
        """0 until everything has been listed and is being watched."""
        moments = [self._answered_at, *(each.complete_at for each in self._watches.values())]
        if self._tally.has_seen_rings and kinds.DEVICE_INFOS not in self._watches:
            self._watch(kinds.DEVICE_INFOS, self._tally.device_infos, namespace=DEVICE_INFO_NAMESPACE, optional=True)
            return 0
        return min(moments)

    def take_changes(self) -> Changes:
        complete_at = self.complete_at()  # First, as whatever is read later is at least as new.
        with self._lock:
            keys, relisted = self._attempt_keys, self._relisted
            self._attempt_keys, self._relisted = set(), False
        nodes, waiting = self._tally.take_changes()
        return Changes(min(complete_at, self.complete_at()), nodes, waiting, keys, relisted)  # Rings may have come.

    def _watch(
        self, kind: kinds.Kind[T], shelf: ObjectStore[T, Any] | None, *, stirs: bool = False, **scope: Any
    ) -> None:
        def put(item: T, gone: bool) -> None:
            changed = shelf and shelf.put(item, gone=gone)
            if key := stirs and own_attempt_key(item.metadata.labels, self._installation):
                with self._lock:
                    self._attempt_keys.add(key)
            if changed or key:
                self._news.set()

        def fill(items: Iterable[T]) -> None:
            if shelf:
                shelf.fill(items)
            with self._lock:
                self._relisted |= stirs
            self._news.set()

        source = Source(kind, put, fill, **scope)
        self._watches[kind] = Watch(self._connection, source, cluster=self._cluster, on_proof=self._news.set)
        self._watches[kind].start()

    def _take_pulse(self) -> None:
        """An API server that has lost etcd still serves watches from its cache. It cannot serve this."""
        newest = 0
        while not self._stopping.is_set():
            began = time.time()
            try:
                version = next(self._connection.pages(kinds.NODES, size=1)).metadata.resource_version
                if version.isdecimal():
                    self.rewound |= int(version) < newest
                    newest = int(version)
                if not self.rewound:
                    self._answered_at = began
                self._news.set()
            except KubeError:
                pass  # The watches meet it too, and report it.
            except Exception:
                logger.exception("Cannot take the pulse of cluster %s", self._cluster)
            self._stopping.wait(watch.WATCH_SECONDS)
