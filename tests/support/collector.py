"""Berth's collector on real watches, driven one step at a time by the test's thread.

The informer's threads only read the cluster. `sync` waits until they have received every change, and then stores
those changes in the test's own transaction.
"""

import threading
import time
from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

import msgspec

from core.tasks import Task
from kube.client import Connection, connect
from kube.credentials import credentials_version
from kube.errors import KubeError
from kube.informer import Informer
from resources.collector import watcher
from resources.models import installation_key
from runner.leases import DatabaseLease

TIMEOUT_SECONDS = 60


class SteppedCollector:
    def __init__(self, cluster):
        self._cluster, self._informer = cluster, None

    def sync(self):
        """If Berth cannot reach the cluster, the watches end, which leaves the cluster to the poller."""
        began = time.time()
        self._cluster.refresh_from_db()
        try:
            connection = connect(self._cluster.kubeconfig)
            if self._informer and (self._connection is not connection or not self._lease.is_held()):
                self.stop()
            if self._informer or self._start(connection):
                self._catch_up()
                # Bookmarks would confirm the same, but only seconds later, and the test may have moved the clock.
                with patch.object(watcher, "REFRESH_SECONDS", 0):
                    self._writer.write(replace(self._informer.take_changes(), synced_at=began))
                self._writer.rediscover()
        except KubeError:
            self.stop()

    def stop(self):
        if self._informer:
            self._writer.mark_unwatched()
            self._lease.__exit__()
            self.close()

    def close(self):
        """Ends the threads without touching the database, which a failed test may have left unusable."""
        if self._informer:
            self._informer.stop()
            self._informer = None

    def _start(self, connection):
        """Returns False if a collector that the test started holds the lease."""
        with connection.open("GET", "/api/v1/nodes", {"limit": 1}):  # The informer would retry instead of raising.
            pass
        if not (lease := DatabaseLease.acquire(Task.WATCH, self._cluster)):
            return False
        self._connection, self._lease, self._writer = connection, lease, watcher.InventoryWriter(self._cluster, lease)
        self._tap, self._changed = _TappedConnection(self._cluster.kubeconfig), threading.Event()
        options = {"cluster": self._cluster.name, "installation": installation_key(), "changed": self._changed}
        self._informer = Informer(self._tap, **options)
        self._informer.start()
        return True

    def _catch_up(self):
        caught_up, deadline = set(), time.monotonic() + TIMEOUT_SECONDS
        while True:
            while not self._informer.synced_at():
                assert self._changed.wait(deadline - time.monotonic()), "The watches did not start."
                self._changed.clear()
            if not (behind := set(self._tap.watches.values()) - caught_up):
                return
            for watch in behind:  # A new Ascend node starts one more watch, which the next round waits for.
                watch.catch_up(self._connection)
            caught_up |= behind


class _Metadata(msgspec.Struct, rename="camel"):
    resource_version: str = "0"
    uid: str = ""


class _Object(msgspec.Struct):
    metadata: _Metadata


class _Listing(msgspec.Struct):
    items: list[_Object] | None


class _Event(msgspec.Struct):
    type: str
    object: _Object


class _TappedConnection(Connection):
    """The informer's own connection. Tests that patch `Connection` do not disturb its threads."""

    pages, _open = Connection.pages, Connection.open

    def __init__(self, kubeconfig):
        super().__init__(credentials_version(kubeconfig)[0])
        self.watches = {}

    @contextmanager
    def open(self, method, path, query=None, *arguments, **options):
        with self._open(method, path, query, *arguments, **options) as reply:
            if query and "watch" in query:
                watch = self.watches.setdefault(path, _WatchProgress(path, query["labelSelector"]))
                watch.follow(reply, int(query["resourceVersion"]))
            yield reply


class _WatchProgress:
    """Knows which events of one watch the informer has applied."""

    def __init__(self, path, selector):
        self._path, self._selector, self._advanced = path, selector, threading.Condition()
        self._version, self._seen, self._deleted = 0, set(), set()

    def follow(self, reply, version):
        read, received = reply.read1, bytearray()

        def read_more(size):
            """The informer asks for more only after it has applied all that it received."""
            *lines, received[:] = received.split(b"\n")
            with self._advanced:
                for event in (msgspec.json.decode(line, type=_Event) for line in lines if line):
                    self._version = max(self._version, int(event.object.metadata.resource_version))
                    if uid := event.object.metadata.uid:
                        (self._deleted if event.type == "DELETED" else self._seen).add(uid)
                self._advanced.notify_all()
            received.extend(block := read(size))
            return block

        reply.read1 = read_more
        with self._advanced:
            if version != self._version:  # The informer has listed everything, so no earlier deletion is pending.
                self._version, self._seen = version, set()

    def catch_up(self, connection):
        """A deletion leaves no resource version in a listing, so each is awaited by the object's UID."""
        with connection.open("GET", self._path, {"labelSelector": self._selector}) as reply:
            listed = [item.metadata for item in msgspec.json.decode(reply.read(), type=_Listing).items or ()]
        newest, present = max((int(each.resource_version) for each in listed), default=0), {each.uid for each in listed}
        with self._advanced:
            done = self._advanced.wait_for(
                lambda: self._version >= newest and self._seen - self._deleted <= present, TIMEOUT_SECONDS
            )
            assert done, f"The watch of {self._path} did not catch up."
            self._seen |= present
