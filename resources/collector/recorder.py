"""Stores what the watches see: changed nodes, stirs, and how far the inventory can be trusted."""

import logging
import time
from datetime import UTC, datetime, timedelta

from django.db import transaction
from django.utils import timezone

from core.tasks import Lease
from kube.informer import Changes
from kube.nodes import NodeState
from resources.collector.storage import NodeWriter
from resources.devices.types import device_types_discover
from resources.models import Cluster, DeviceType, Inventory, Node
from resources.reconcile_requests import ALL_ATTEMPTS, reconcile_requests_add

HEARTBEAT_SECONDS = 4.0
TRUSTED_SECONDS = 20.0  # Sound watches prove themselves up to a time at most ten seconds ago.
_WATCHED_FOR = timedelta(seconds=10)  # Outlasts the heartbeat, but not the lease.

logger = logging.getLogger(__name__)


def is_recent(complete_at: float) -> bool:
    return time.time() - complete_at < TRUSTED_SECONDS


class Recorder:
    """What it cannot store yet, it keeps for the next call."""

    def __init__(self, cluster: Cluster, lease: Lease) -> None:
        self._cluster, self._lease, self._rows = cluster, lease, NodeWriter()
        self._nodes: dict[str, NodeState] = {}
        self._touched: set[str] = set()
        self._stirs: set[str] = set()
        self._waiting: tuple[int, dict[str, int]] | None = None
        self._heartbeat_at = 0.0
        self._discovered_with: list[object] | None = None  # The device types then. None: discovery is due.
        self._starting_over = False

    def start_over(self) -> None:
        """The next changes are the whole cluster."""
        self._rows, self._starting_over, self._heartbeat_at = NodeWriter(), True, 0

    def record(self, changes: Changes) -> bool:
        """Returns whether it wrote."""
        self._absorb(changes)
        trusted = is_recent(changes.complete_at)
        due = self._touched or changes.waiting != self._waiting or time.monotonic() >= self._heartbeat_at
        if not (self._stirs or (trusted and due)):
            return False
        if trusted and self._waiting is None:
            self._discover()
        with transaction.atomic():
            if inventory := self._lock():
                reconcile_requests_add(cluster_id=self._cluster.pk, attempt_keys=self._stirs)
                if trusted:
                    self._store(inventory, changes)
        self._stirs.clear()
        if trusted:
            self._touched.clear()
            self._waiting, self._heartbeat_at = changes.waiting, time.monotonic() + HEARTBEAT_SECONDS
        return True

    def rediscover(self) -> None:
        """Discovery reads every node, so it runs only if a device type, or what a node offers, has changed."""
        if self._waiting is not None and self._discovered_with != list(DeviceType.objects.values_list()):
            self._discover()

    def sign_off(self) -> None:
        with transaction.atomic():
            if self._lock():
                Inventory.objects.filter(cluster=self._cluster).update(watched_until=None)

    def _absorb(self, changes: Changes) -> None:
        gone = dict.fromkeys(self._nodes if self._starting_over else ())
        self._starting_over = False
        for name, reading in (gone | changes.nodes).items():
            before = self._nodes.pop(name, None)
            if reading:
                self._nodes[name] = reading
            if reading != before:
                self._touched.add(name)
                if _offered(reading) != _offered(before):
                    self._discovered_with = None
        self._stirs |= changes.attempt_keys | ({ALL_ATTEMPTS} if changes.relisted else set())

    def _discover(self) -> None:
        types: list[object] = list(DeviceType.objects.values_list())
        missing = device_types_discover([Node(**vars(reading)) for reading in self._nodes.values()])
        self._discovered_with = None if missing else types

    def _lock(self) -> Inventory | None:
        """A successor takes the lease and then this lock, so nothing is written after its first write."""
        inventory = Inventory.objects.select_for_update().filter(cluster=self._cluster).first()
        if not self._lease.is_held():
            return None
        return inventory or Inventory.objects.select_for_update().get_or_create(cluster=self._cluster)[0]

    def _store(self, inventory: Inventory, changes: Changes) -> None:
        if inventory.error:
            logger.info("Cluster %s answers again", self._cluster)
        self._rows.store(inventory, self._nodes, changes.waiting, touched=self._touched)
        # It goes back if polling had read the cluster later: this is all that the rows now vouch for.
        inventory.collected_at, inventory.error = datetime.fromtimestamp(changes.complete_at, UTC), ""
        trusted_until = inventory.collected_at + timedelta(seconds=TRUSTED_SECONDS)
        inventory.watched_until = min(trusted_until, timezone.now() + _WATCHED_FOR)
        inventory.save()


def _offered(node: NodeState | None) -> object:
    """What discovery goes by."""
    if node is None:
        return None
    cards = [(card["model"], card["memory"]) for card in node.cards]
    return node.architecture, node.labels, node.capacity, node.sharing, cards, bool(node.unreadable)
