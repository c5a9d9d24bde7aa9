"""Keeps an `InformerCache` up to date with watches, and knows the time up to which it is complete: `synced_at`.

An open connection may be dead or far behind, so each watch request lasts only a few seconds. Events come in order.
A request has therefore delivered every event from before its start once it sends a bookmark, or goes quiet and ends
on time. `synced_at` then moves up to that start.
"""

import logging
import random
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any, Generic, TypeVar

import msgspec
import urllib3

from kube import kinds, labels
from kube.client import Connection
from kube.errors import KubeError, NotFound, Rejected, Unavailable, error_for
from kube.kinds import Kind
from kube.limits import LimitListing
from kube.nodes import NodeState
from kube.objects import Bookmark, Named, Status, WatchEvent
from kube.pods import own_attempt_key
from kube.store import DEVICE_INFO_NAMESPACE, UNFINISHED_PODS, InformerCache, ObjectStore, Waiting

T = TypeVar("T", bound=Named)

WATCH_SECONDS = 5  # The API server sends a bookmark about two seconds before the end.
READ_TIMEOUT_SECONDS = 10.0
MIN_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS = 0.5, 15.0
_MAX_RETRY_AFTER = 300
_FAILURES_UNTIL_UNREAD = 3
_BLOCK_BYTES = 256 * 1024
_CANNOT_RESUME = (410, 504)  # The version is too old for the server, or too new.

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Source(Generic[T]):
    """What a `Watch` asks for, and where it delivers the objects."""

    kind: Kind[T]
    put: Callable[[T, bool], None]  # It receives an object, and whether that was deleted.
    replace: Callable[[Iterable[T]], None]  # It receives a whole listing, and need not consume it.
    namespace: str = ""
    labels: str = ""
    list_fields: str = ""  # This field selector applies to the listing, but not to the watch.
    # Without the right to watch, an optional kind is polled. Without the right to list, it counts as empty.
    optional: bool = False


class Watch(Generic[T]):
    """Lists one kind of object and then watches it, on a thread of its own. `synced_at` is 0 until it watches."""

    def __init__(self, connection: Connection, source: Source[T], *, cluster: str, on_sync: Callable[[], None]) -> None:
        self.synced_at = 0.0
        self._refused = False
        self._connection, self._source, self._cluster, self._on_sync = connection, source, cluster, on_sync
        self._version, self._listed_at, self._failures = "", 0.0, 0
        self._reply: urllib3.BaseHTTPResponse | None = None
        self._stopping = threading.Event()

    @property
    def is_failing(self) -> bool:
        """Whether the objects cannot be listed, or their watch keeps failing."""
        return self._refused or self._failures >= (_FAILURES_UNTIL_UNREAD if self.synced_at else 1)

    def start(self) -> None:
        threading.Thread(target=self._run, name=f"watch-{self._source.kind.plural}", daemon=True).start()

    def stop(self) -> None:
        """Returns at once. A request that is still waiting for its answer is left to time out."""
        self._stopping.set()
        if reply := self._reply:
            with suppress(OSError, ValueError, RuntimeError):  # The request has ended already.
                reply.shutdown()

    def _run(self) -> None:
        while not self._stopping.is_set():
            try:
                self._list_and_watch()
            except KubeError as error:
                delay = self._back_off(error)
                self._on_sync()
                self._stopping.wait(delay)
            except Exception:
                logger.exception("The watch of %s in cluster %s failed", self._source.kind.plural, self._cluster)
                self._version, self._failures = "", self._failures + 1
                self._stopping.wait(MAX_BACKOFF_SECONDS)

    def _list_and_watch(self) -> None:
        began = time.time()
        try:
            if not self._version:
                self._list()
            self._watch()
        except (Rejected, NotFound):
            if not self._source.optional:
                raise
            self._failures = 0
            if not self._version:
                self._refused = True
                self._source.replace(())
            self._mark_synced(self._listed_at if self._version else began)
            self._version = ""
            self._stopping.wait(WATCH_SECONDS)

    def _back_off(self, error: KubeError) -> float:
        if error.status in _CANNOT_RESUME:
            self._version = ""
        if not self._failures and not self._stopping.is_set():
            level = logging.INFO if error.status == 410 else logging.WARNING
            advice = ". Berth polls instead; deploy/rbac.yaml has the rights it needs" if error.status == 403 else ""
            plural = self._source.kind.plural
            logger.log(level, "Cannot watch %s in cluster %s: %s%s", plural, self._cluster, error, advice)
        backoff = min(MAX_BACKOFF_SECONDS, MIN_BACKOFF_SECONDS * 2.0 ** min(self._failures, 16))
        self._failures += 1
        return max(backoff * random.uniform(0.5, 1), min(error.retry_after, _MAX_RETRY_AFTER))

    def _list(self) -> None:
        source, began = self._source, time.time()
        pages = self._connection.pages(
            source.kind, namespace=source.namespace, labels=source.labels, fields=source.list_fields
        )
        first = next(pages)

        def items() -> Iterator[T]:
            for page in chain([first], pages):
                if self._stopping.is_set():
                    raise Unavailable("stopped")
                yield from page.items or ()

        source.replace(items())
        self._refused = False
        self._version, self._listed_at = first.metadata.resource_version, began

    def _watch(self) -> None:
        source, began, started = self._source, time.time(), time.monotonic()
        query = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(WATCH_SECONDS)}
        query |= {"resourceVersion": self._version, "labelSelector": source.labels}
        with self._connection.open(
            "GET", source.kind.path(source.namespace), query, read_seconds=READ_TIMEOUT_SECONDS
        ) as reply:
            self._reply = reply
            # The listing counts only now. Otherwise an account that may list but not watch would seem to be watching.
            self._mark_synced(self._listed_at)
            rest, quiet_since = b"", time.monotonic()
            while not self._stopping.is_set() and (block := reply.read1(_BLOCK_BYTES)):
                *lines, rest = (rest + block).split(b"\n")
                for line in filter(None, lines):
                    self._handle_event(line, began)
                quiet_since = time.monotonic()
        ended = time.monotonic()
        if rest or ended - started < WATCH_SECONDS * 0.9:
            raise Unavailable("the watch was closed early")
        self._failures = 0
        if ended - quiet_since > WATCH_SECONDS * 0.2 and not self._stopping.is_set():
            self._mark_synced(began)

    def _handle_event(self, line: bytes, watch_began: float) -> None:
        try:
            event = msgspec.json.decode(line, type=WatchEvent)
            if event.type == "ERROR":
                status = msgspec.json.decode(event.object, type=Status)
                raise error_for(status.code, status.message, status.reason)
            if event.type == "BOOKMARK":
                self._version = msgspec.json.decode(event.object, type=Bookmark).metadata.resource_version
                self._mark_synced(watch_began)
                return
            item = msgspec.json.decode(event.object, type=self._source.kind.struct)
        except msgspec.DecodeError as error:
            self._version = ""  # Resuming would meet the same event again.
            raise Unavailable(f"unreadable event: {error}") from error
        self._source.put(item, event.type == "DELETED")
        self._version = item.metadata.resource_version

    def _mark_synced(self, moment: float) -> None:
        if moment > self.synced_at:
            self.synced_at = moment
            self._on_sync()


@dataclass(frozen=True)
class Changes:
    """What has changed since the last `take_changes`. It includes all that happened before `synced_at`."""

    synced_at: float
    nodes: dict[str, NodeState | None]  # None means that the node does not exist.
    waiting: Waiting
    attempt_keys: set[str]  # The attempts whose Volcano Job or pods were added, changed or deleted.
    relisted: bool  # Jobs or pods were listed again, so `attempt_keys` may be incomplete.
    limits: LimitListing


class Informer:
    """Watches one cluster on threads of its own. It sets `changed` when `take_changes` has something new."""

    def __init__(self, connection: Connection, *, cluster: str, installation: str, changed: threading.Event) -> None:
        self.version_went_back = False  # The cluster was restored from a backup, so this informer must be replaced.
        self._connection, self._cluster, self._installation, self._changed = connection, cluster, installation, changed
        self._cache, self._lock, self._stopping = InformerCache(installation), threading.Lock(), threading.Event()
        self._attempt_keys: set[str] = set()
        self._relisted, self._probed_at = False, 0.0
        self._watches: dict[Kind[Any], Watch[Any]] = {}

    def start(self) -> None:
        self._watch(kinds.NODES, self._cache.nodes)
        self._watch(kinds.PODS, self._cache.pods, has_attempts=True, list_fields=UNFINISHED_PODS)
        self._watch(kinds.POD_GROUPS, self._cache.pod_groups)
        self._watch(kinds.JOBS, None, has_attempts=True, labels=f"{labels.INSTALLATION}={self._installation}")
        self._watch_limits()
        threading.Thread(target=self._probe_health, name="watch-probe", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()
        for watch in self._watches.values():
            watch.stop()

    def synced_at(self) -> float:
        """Returns 0 until every kind is watched. It also starts the watches that have become needed.

        The limits are awaited only until their first answer, so that a failure there never makes the inventory stale.
        """
        limits = self._cache.limits.stores
        moments = [self._probed_at, *(each.synced_at for kind, each in self._watches.items() if kind not in limits)]
        answered = all(each.synced_at or each.is_failing for kind, each in self._watches.items() if kind in limits)
        if self._cache.has_seen_rings and kinds.DEVICE_INFOS not in self._watches:
            self._watch(kinds.DEVICE_INFOS, self._cache.device_infos, namespace=DEVICE_INFO_NAMESPACE, optional=True)
            return 0
        return 0 if self._watch_limits() or not answered else min(moments)

    def take_changes(self) -> Changes:
        synced_at = self.synced_at()  # This is read first, so that all that follows is at least as new.
        with self._lock:
            keys, relisted = self._attempt_keys, self._relisted
            self._attempt_keys, self._relisted = set(), False
        nodes, waiting = self._cache.take_changes()
        failing = [
            kind for kind in self._cache.limits.stores if kind in self._watches and self._watches[kind].is_failing
        ]
        limits = self._cache.get_limits(failing)
        # If the first node with rings has just come, the ConfigMaps are not synced yet.
        return Changes(min(synced_at, self.synced_at()), nodes, waiting, keys, relisted, limits)

    def _watch_limits(self) -> bool:
        """Returns whether it started a watch."""
        limits = self._cache.limits
        missing = [kind for kind in limits.stores if kind not in self._watches and limits.is_needed(kind)]
        for kind in missing:
            self._watch(kind, limits.stores[kind], optional=True)
        return bool(missing)

    def _watch(
        self, kind: Kind[T], store: ObjectStore[T, Any] | None, *, has_attempts: bool = False, **scope: Any
    ) -> None:
        """With `has_attempts`, a change to an object of this installation also records its attempt's key."""

        def put(item: T, deleted: bool) -> None:
            differs = store and store.put(item, deleted=deleted)
            if key := has_attempts and own_attempt_key(item.metadata.labels, self._installation):
                with self._lock:
                    self._attempt_keys.add(key)
            if differs or key:
                self._changed.set()

        def replace(items: Iterable[T]) -> None:
            if store:
                store.replace(items)
            with self._lock:
                self._relisted |= has_attempts
            self._changed.set()

        source = Source(kind, put, replace, **scope)
        self._watches[kind] = Watch(self._connection, source, cluster=self._cluster, on_sync=self._changed.set)
        self._watches[kind].start()

    def _probe_health(self) -> None:
        """Lists one node. An API server that has lost etcd cannot do that, but still serves watches from its cache."""
        newest = 0
        while not self._stopping.is_set():
            began = time.time()
            try:
                version = next(self._connection.pages(kinds.NODES, size=1)).metadata.resource_version
                if version.isdecimal():
                    self.version_went_back |= int(version) < newest
                    newest = int(version)
                if not self.version_went_back:
                    self._probed_at = began
                self._changed.set()
            except KubeError:
                pass  # The watches get the same error, and report it.
            except Exception:
                logger.exception("Cannot probe the API server of cluster %s", self._cluster)
            self._stopping.wait(WATCH_SECONDS)
