"""Writes what has changed of a cluster's inventory."""

import secrets
from collections.abc import Collection, Mapping
from dataclasses import fields

from django.db import connection
from more_itertools import chunked

from core.tasks import Task, wake
from kube.nodes import NodeState
from resources.models import Inventory, Node
from resources.reconcile_requests import reconcile_requests_add

_FIELDS = [field.name for field in fields(NodeState)]
_BATCH = 200


class NodeWriter:
    """Remembers what it wrote, so that it reads the table only if someone else has written since."""

    def __init__(self) -> None:
        self._stored: dict[str, NodeState] = {}
        self._version: str | None = None

    def store(
        self,
        inventory: Inventory,
        nodes: Mapping[str, NodeState],
        waiting: tuple[int, dict[str, int]],
        *,
        touched: Collection[str] = (),
    ) -> None:
        """Lock `inventory` before, and save it after. `touched` names the nodes that may differ from the last call."""
        known, self._version = self._version, None  # After a rollback, the version matches nothing either.
        if known != inventory.version:
            rows = Node.objects.filter(cluster_id=inventory.cluster_id).values_list(*_FIELDS)
            self._stored = {reading.name: reading for reading in (NodeState(*row) for row in rows.iterator())}
            touched = nodes.keys() | self._stored.keys()
        left = [name for name in touched if name in self._stored and name not in nodes]
        changed = [nodes[name] for name in sorted(touched) if name in nodes and nodes[name] != self._stored.get(name)]
        if left or changed or waiting != (inventory.waiting_groups, inventory.waiting_requests) or inventory.stale:
            inventory.version, inventory.revision = secrets.token_hex(8), inventory.revision + 1
            inventory.waiting_groups, inventory.waiting_requests = waiting
            if left or any(reading.name not in self._stored for reading in changed):
                inventory.layout = secrets.token_hex(8)
            _delete(inventory, left)
            _upsert(inventory, changed)
            wake(Task.ADMIT, inventory.cluster_id)
            # The pods on a node that falls silent, or comes back, need not change at all.
            turned = [each for each in changed if each.unreachable != self._stored.get(each.name, each).unreachable]
            keys = {key for each in turned for key in each.counted_attempts}
            reconcile_requests_add(cluster_id=inventory.cluster_id, attempt_keys=keys)
        for name in left:
            del self._stored[name]
        self._stored.update((name, nodes[name]) for name in touched if name in nodes)
        self._version = inventory.version


def _delete(inventory: Inventory, names: list[str]) -> None:
    for batch in chunked(names, _BATCH):
        Node.objects.filter(cluster_id=inventory.cluster_id, name__in=batch).delete()


def _upsert(inventory: Inventory, readings: list[NodeState]) -> None:
    Node.objects.bulk_create(
        [Node(cluster_id=inventory.cluster_id, revision=inventory.revision, **vars(each)) for each in readings],
        batch_size=_BATCH,
        update_conflicts=True,
        update_fields=[*(name for name in _FIELDS if name != "name"), "revision"],
        # SQLite must be told the key, and MySQL must not.
        unique_fields=["cluster", "name"] if connection.features.supports_update_conflicts_with_target else None,
    )
