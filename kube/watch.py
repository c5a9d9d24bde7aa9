"""Lists one kind of object, then follows its changes, and knows up to when it has seen them all.

An open connection proves nothing: it may be dead, or far behind. So each watch lasts only a few seconds. Events come
in order, so a watch has told everything from before it began once it sends a bookmark, or falls quiet and ends on time.
"""

import logging
import random
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Generic, TypeVar

import msgspec
import urllib3

from kube.client import Connection
from kube.errors import KubeError, NotFound, Rejected, Unavailable, error_for
from kube.kinds import Kind
from kube.objects import Bookmark, Named, Status, WatchEvent

T = TypeVar("T", bound=Named)

WATCH_SECONDS = 5  # The API server sends a bookmark about two seconds before the end.
SILENT_SECONDS = 10.0
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.5, 15.0
_LONGEST_RETRY_AFTER = 300
_BLOCK_BYTES = 256 * 1024
_CANNOT_RESUME = (410, 504)  # The version is too old for the server, or too new.

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Source(Generic[T]):
    kind: Kind[T]
    put: Callable[[T, bool], None]  # Takes an object, and whether it is gone.
    fill: Callable[[Iterable[T]], None]  # Takes the whole list. It need not read it.
    namespace: str = ""
    labels: str = ""
    list_fields: str = ""  # Narrows the list, but not the watch.
    optional: bool = False  # Without the right to watch it is listed now and then, and without that it is empty.


class Watch(Generic[T]):
    """`complete_at` is a time up to which the source has been told everything, or 0."""

    def __init__(
        self, connection: Connection, source: Source[T], *, cluster: str, on_proof: Callable[[], None]
    ) -> None:
        self.complete_at = 0.0
        self._connection, self._source, self._cluster, self._on_proof = connection, source, cluster, on_proof
        self._version, self._listed_at, self._failures = "", 0.0, 0
        self._reply: urllib3.BaseHTTPResponse | None = None
        self._stopping = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._run, name=f"watch-{self._source.kind.plural}", daemon=True).start()

    def stop(self) -> None:
        """Returns at once. A request that is still waiting for its answer is left to time out."""
        self._stopping.set()
        if reply := self._reply:
            with suppress(OSError, ValueError, RuntimeError):  # It has ended already.
                reply.shutdown()

    def _run(self) -> None:
        while not self._stopping.is_set():
            try:
                self._take_turn()
            except KubeError as error:
                self._stopping.wait(self._pause_after(error))
            except Exception:
                logger.exception("The watch of %s in cluster %s failed", self._source.kind.plural, self._cluster)
                self._version = ""
                self._stopping.wait(LONGEST_PAUSE_SECONDS)

    def _take_turn(self) -> None:
        began = time.time()
        try:
            if not self._version:
                self._list()
            self._follow()
        except (Rejected, NotFound):
            if not self._source.optional:
                raise
            if not self._version:
                self._source.fill(())
            self._prove(self._listed_at if self._version else began)
            self._version = ""
            self._stopping.wait(WATCH_SECONDS)

    def _pause_after(self, error: KubeError) -> float:
        if error.status in _CANNOT_RESUME:
            self._version = ""
        if not self._failures and not self._stopping.is_set():
            level = logging.INFO if error.status == 410 else logging.WARNING
            advice = ". Berth polls instead; deploy/rbac.yaml has the rights it needs" if error.status == 403 else ""
            plural = self._source.kind.plural
            logger.log(level, "Cannot watch %s in cluster %s: %s%s", plural, self._cluster, error, advice)
        pause = min(LONGEST_PAUSE_SECONDS, FIRST_PAUSE_SECONDS * 2.0 ** min(self._failures, 16))
        self._failures += 1
        return max(pause * random.uniform(0.5, 1), min(error.retry_after, _LONGEST_RETRY_AFTER))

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

        source.fill(items())
        self._version, self._listed_at = first.metadata.resource_version, began

    def _follow(self) -> None:
        source, began, started = self._source, time.time(), time.monotonic()
        query = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(WATCH_SECONDS)}
        query |= {"resourceVersion": self._version, "labelSelector": source.labels}
        with self._connection.open(
            "GET", source.kind.path(source.namespace), query, read_seconds=SILENT_SECONDS
        ) as reply:
            self._reply = reply
            self._prove(self._listed_at)  # Not sooner, or an account that may only list would pass for watching.
            rest, quiet_since = b"", time.monotonic()
            while not self._stopping.is_set() and (block := reply.read1(_BLOCK_BYTES)):
                *lines, rest = (rest + block).split(b"\n")
                for line in filter(None, lines):
                    self._take_event(line, began)
                quiet_since = time.monotonic()
        ended = time.monotonic()
        if rest or ended - started < WATCH_SECONDS * 0.9:
            raise Unavailable("the watch was closed early")
        self._failures = 0
        if ended - quiet_since > WATCH_SECONDS * 0.2 and not self._stopping.is_set():
            self._prove(began)

    def _take_event(self, line: bytes, watch_began: float) -> None:
        try:
            event = msgspec.json.decode(line, type=WatchEvent)
            if event.type == "ERROR":
                status = msgspec.json.decode(event.object, type=Status)
                raise error_for(status.code, status.message, status.reason)
            if event.type == "BOOKMARK":
                self._version = msgspec.json.decode(event.object, type=Bookmark).metadata.resource_version
                self._prove(watch_began)
                return
            item = msgspec.json.decode(event.object, type=self._source.kind.shape)
        except msgspec.DecodeError as error:
            self._version = ""  # Resuming would meet the same event again.
            raise Unavailable(f"unreadable event: {error}") from error
        self._source.put(item, event.type == "DELETED")
        self._version = item.metadata.resource_version

    def _prove(self, moment: float) -> None:
        if moment > self.complete_at:
            self.complete_at = moment
            self._on_proof()
