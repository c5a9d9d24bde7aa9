"""Keeps a cluster's inventory up to date from watches, for as long as it holds the lease."""

import logging
import threading
import time
from contextlib import suppress

from django.db import Error as DatabaseError
from django.db import connection

from core.tasks import Lease
from kube.client import connect
from kube.credentials import credentials_version
from kube.errors import KubeError
from kube.informer import Informer
from resources.collector.recorder import Recorder, is_recent
from resources.models import Cluster, installation_key

RESYNC_SECONDS = 1800.0
LOOK_SECONDS = 2.0  # Between looks at the cluster's settings and at the device types.
_GATHER_SECONDS, _BETWEEN_WRITES_SECONDS = 0.01, 0.1

logger = logging.getLogger(__name__)


def watch(cluster: Cluster, lease: Lease) -> None:
    """Returns when the lease ends, or if the kubeconfig cannot be loaded, which `collect` then reports."""
    with suppress(Cluster.DoesNotExist, KubeError):
        while not lease.ended.is_set():
            _Watcher(cluster, lease).run()


class _Watcher:
    def __init__(self, cluster: Cluster, lease: Lease) -> None:
        self._cluster, self._lease, self._news = cluster, lease, threading.Event()
        self._credentials = self._read_credentials()
        self._connection, self._installation = connect(cluster.kubeconfig), installation_key()
        self._recorder = Recorder(cluster, lease)
        self._look_at = self._write_at = 0.0
        self._successor: Informer | None = None
        self._follower = self._start_follower()

    def run(self) -> None:
        """Until the lease ends or the credentials change."""
        self._lease.on_end = self._news.set
        try:
            while self._await_news():
                try:
                    if not self._take_turn():
                        return
                except DatabaseError as error:  # The census stays, as listing it again would not help the database.
                    logger.warning("Cannot store the inventory of cluster %s: %s", self._cluster, error)
                    connection.close()
                    self._lease.ended.wait(LOOK_SECONDS)
        finally:
            for follower in filter(None, (self._follower, self._successor)):
                follower.stop()
            with suppress(DatabaseError):
                self._recorder.sign_off()

    def _await_news(self) -> bool:
        if not self._lease.ended.is_set():
            self._news.wait(LOOK_SECONDS)
        ended = self._lease.ended.wait(max(_GATHER_SECONDS, self._write_at - time.monotonic()))
        self._news.clear()
        return not ended

    def _take_turn(self) -> bool:
        now = time.monotonic()
        if now >= self._look_at:
            self._look_at = now + LOOK_SECONDS
            if self._read_credentials() != self._credentials:
                return False
            self._recorder.rediscover()
        self._resync()
        if self._recorder.record(self._follower.take_changes()):
            self._write_at = now + _BETWEEN_WRITES_SECONDS
        return True

    def _resync(self) -> None:
        """A second follower lists everything while the first carries on, so that no change has to wait for it."""
        if self._successor is None:
            due = time.monotonic() - self._listed_at > RESYNC_SECONDS and is_recent(self._follower.complete_at())
            if due or self._follower.rewound:
                self._successor = self._start_follower()
        elif is_recent(self._successor.complete_at()) or self._successor.rewound:
            self._follower.stop()
            self._follower, self._successor = self._successor, None
            self._recorder.start_over()

    def _start_follower(self) -> Informer:
        self._listed_at = time.monotonic()
        name, installation = self._cluster.name, self._installation
        follower = Informer(self._connection, cluster=name, installation=installation, news=self._news)
        follower.start()
        return follower

    def _read_credentials(self) -> object:
        self._cluster.refresh_from_db(fields=["kubeconfig"])
        return credentials_version(self._cluster.kubeconfig)
