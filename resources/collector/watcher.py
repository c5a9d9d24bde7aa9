"""Stores what an informer sees, for as long as this process holds the lease. This is the task `watch`."""

import logging
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from django.db import Error as DatabaseError
from django.db import connection, transaction
from django.utils import timezone

from core.tasks import Lease
from kube.client import connect
from kube.credentials import credentials_version
from kube.errors import KubeError
from kube.informer import Changes, Informer
from kube.limits import LimitListing
from kube.nodes import NodeState
from kube.store import Waiting
from resources.collector.storage import NodeWriter
from resources.devices.types import device_types_discover
from resources.models import Cluster, DeviceType, Inventory, Node, installation_key
from resources.reconcile_requests import ALL_ATTEMPTS, reconcile_requests_add

RESYNC_SECONDS = 1800.0
CHECK_SECONDS = 2.0  # The time between checks of the cluster's kubeconfig and of the device types.
_DEBOUNCE_SECONDS, _MIN_WRITE_INTERVAL_SECONDS = 0.01, 0.1
REFRESH_SECONDS = 4.0  # The inventory's time is written this often, even if nothing changes.
TRUSTED_SECONDS = 20.0  # A healthy informer is synced to a time at most ten seconds ago.
_WATCHED_FOR = timedelta(seconds=10)  # This is longer than REFRESH_SECONDS, but shorter than the lease.

logger = logging.getLogger(__name__)


def watch(cluster: Cluster, lease: Lease) -> None:
    """Returns when the lease ends, or if the kubeconfig cannot be loaded, which `collect` then reports."""
    with suppress(Cluster.DoesNotExist, KubeError):
        while not lease.ended.is_set():
            _Watcher(cluster, lease).run()


class _Watcher:
    """Runs informers for one set of credentials, and hands their changes to an `InventoryWriter`."""

    def __init__(self, cluster: Cluster, lease: Lease) -> None:
        self._cluster, self._lease, self._changed = cluster, lease, threading.Event()
        self._credentials = self._read_credentials()
        self._connection, self._installation = connect(cluster.kubeconfig), installation_key()
        self._writer = InventoryWriter(cluster, lease)
        self._check_at = self._write_at = 0.0
        self._successor: Informer | None = None
        self._informer = self._start_informer()

    def run(self) -> None:
        """Returns when the lease ends or the credentials change."""
        self._lease.on_end = self._changed.set
        try:
            while self._wait_for_changes():
                try:
                    if not self._store_changes():
                        return
                except DatabaseError as error:  # The informer goes on, since a new listing would not help the database.
                    logger.warning("Cannot store the inventory of cluster %s: %s", self._cluster, error)
                    connection.close()
                    self._lease.ended.wait(CHECK_SECONDS)
        finally:
            for informer in filter(None, (self._informer, self._successor)):
                informer.stop()
            with suppress(DatabaseError):
                self._writer.mark_unwatched()

    def _wait_for_changes(self) -> bool:
        if not self._lease.ended.is_set():
            self._changed.wait(CHECK_SECONDS)
        ended = self._lease.ended.wait(max(_DEBOUNCE_SECONDS, self._write_at - time.monotonic()))
        self._changed.clear()
        return not ended

    def _store_changes(self) -> bool:
        """Returns False if the credentials have changed."""
        now = time.monotonic()
        if now >= self._check_at:
            self._check_at = now + CHECK_SECONDS
            if self._read_credentials() != self._credentials:
                return False
            self._writer.rediscover()
        self._resync()
        if self._writer.write(self._informer.take_changes()):
            self._write_at = now + _MIN_WRITE_INTERVAL_SECONDS
        return True

    def _resync(self) -> None:
        """A second informer lists everything while the first carries on, so that the listing delays no change."""
        if self._successor is None:
            due = time.monotonic() - self._listed_at > RESYNC_SECONDS and _is_recent(self._informer.synced_at())
            if due or self._informer.version_went_back:
                self._successor = self._start_informer()
        elif _is_recent(self._successor.synced_at()) or self._successor.version_went_back:
            self._informer.stop()
            self._informer, self._successor = self._successor, None
            self._writer.start_over()

    def _start_informer(self) -> Informer:
        self._listed_at = time.monotonic()
        name, installation = self._cluster.name, self._installation
        informer = Informer(self._connection, cluster=name, installation=installation, changed=self._changed)
        informer.start()
        return informer

    def _read_credentials(self) -> object:
        self._cluster.refresh_from_db(fields=["kubeconfig"])
        return credentials_version(self._cluster.kubeconfig)


def _is_recent(synced_at: float) -> bool:
    return time.time() - synced_at < TRUSTED_SECONDS


class InventoryWriter:
    """Stores changed nodes and reconcile requests. It keeps what it cannot store yet for the next call."""

    def __init__(self, cluster: Cluster, lease: Lease) -> None:
        self._cluster, self._lease, self._node_writer = cluster, lease, NodeWriter()
        self._nodes: dict[str, NodeState] = {}
        self._touched: set[str] = set()
        self._attempt_keys: set[str] = set()
        self._waiting: Waiting | None = None
        self._limits: LimitListing | None = None
        self._refresh_at = 0.0
        # The device types at the last discovery, or None if discovery is due.
        self._discovered_with: list[object] | None = None
        self._starting_over = False

    def start_over(self) -> None:
        """Makes the next changes count as the whole cluster, so that nodes which they lack are deleted."""
        self._node_writer, self._starting_over, self._refresh_at = NodeWriter(), True, 0

    def write(self, changes: Changes) -> bool:
        """Returns whether anything was written. Nodes are written only while the informer is synced."""
        self._merge(changes)
        trusted = _is_recent(changes.synced_at)
        differs = changes.waiting != self._waiting or changes.limits is not self._limits
        due = self._touched or differs or time.monotonic() >= self._refresh_at
        if not (self._attempt_keys or (trusted and due)):
            return False
        if trusted and self._waiting is None:
            self._discover()
        with transaction.atomic():
            if inventory := self._lock():
                reconcile_requests_add(cluster_id=self._cluster.pk, attempt_keys=self._attempt_keys)
                if trusted:
                    self._store(inventory, changes)
        self._attempt_keys.clear()
        if trusted:
            self._touched.clear()
            self._waiting, self._limits = changes.waiting, changes.limits
            self._refresh_at = time.monotonic() + REFRESH_SECONDS
        return True

    def rediscover(self) -> None:
        """Discovery reads every node, so it runs only if a device type or a node's hardware has changed."""
        if self._waiting is not None and self._discovered_with != list(DeviceType.objects.values_list()):
            self._discover()

    def mark_unwatched(self) -> None:
        with transaction.atomic():
            if self._lock():
                Inventory.objects.filter(cluster=self._cluster).update(watched_until=None)

    def _merge(self, changes: Changes) -> None:
        gone = dict.fromkeys(self._nodes if self._starting_over else ())
        self._starting_over = False
        for name, state in (gone | changes.nodes).items():
            before = self._nodes.pop(name, None)
            if state:
                self._nodes[name] = state
            if state != before:
                self._touched.add(name)
                if _discovery_key(state) != _discovery_key(before):
                    self._discovered_with = None
        self._attempt_keys |= changes.attempt_keys | ({ALL_ATTEMPTS} if changes.relisted else set())

    def _discover(self) -> None:
        types: list[object] = list(DeviceType.objects.values_list())
        missing = device_types_discover([Node(**vars(state)) for state in self._nodes.values()])
        self._discovered_with = None if missing else types

    def _lock(self) -> Inventory | None:
        """Returns None without the lease. A successor takes the lease before this lock, so no old write follows it."""
        inventory = Inventory.objects.select_for_update().filter(cluster=self._cluster).first()
        if not self._lease.is_held():
            return None
        return inventory or Inventory.objects.select_for_update().get_or_create(cluster=self._cluster)[0]

    def _store(self, inventory: Inventory, changes: Changes) -> None:
        if inventory.error:
            logger.info("Cluster %s answers again", self._cluster)
        self._node_writer.store(
            inventory, self._nodes, changes.waiting, changes.limits, touched=self._touched, requested=self._attempt_keys
        )
        # The time goes back if the poller has read the cluster later, because the rows are now only this recent.
        inventory.collected_at, inventory.error = datetime.fromtimestamp(changes.synced_at, UTC), ""
        trusted_until = inventory.collected_at + timedelta(seconds=TRUSTED_SECONDS)
        inventory.watched_until = min(trusted_until, timezone.now() + _WATCHED_FOR)
        inventory.save()


def _discovery_key(node: NodeState | None) -> object:
    """Returns the facts about a node that discovery depends on."""
    if node is None:
        return None
    cards = [(card["model"], card["memory"]) for card in node.cards]
    return node.architecture, node.labels, node.capacity, node.sharing, cards, bool(node.unreadable)
