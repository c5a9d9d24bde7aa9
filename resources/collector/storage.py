"""Writes the changed rows of a cluster's inventory."""

import secrets
from collections.abc import Collection, Mapping, Set
from dataclasses import fields

from django.db import connection
from more_itertools import chunked

from core.tasks import Task, wake
from kube.limits import LimitListing
from kube.nodes import NodeState
from kube.store import Waiting
from resources.collector.limits import limits_store, load_limit_listing
from resources.models import Inventory, Node
from resources.reconcile_requests import THEN_SCHEDULE, reconcile_requests_add

_FIELDS = [field.name for field in fields(NodeState)]
_BATCH_SIZE = 200


class NodeWriter:
    """Remembers what it wrote, so that it reads the tables only if someone else has written since."""

    def __init__(self) -> None:
        self._stored: dict[str, NodeState] = {}
        self._limits = LimitListing()
        self._version: str | None = None

    def store(
        self,
        inventory: Inventory,
        nodes: Mapping[str, NodeState],
        waiting: Waiting,
        limits: LimitListing,
        *,
        touched: Collection[str] = (),
        requested: Set[str] = frozenset(),
    ) -> None:
        """The caller locks `inventory` first and saves it afterwards. Only `touched` nodes may have changed.

        `requested` are the attempts for which the caller adds reconcile requests in the same transaction.
        """
        # If this call fails or is rolled back, the remembered version matches no stored one, so the rows are reread.
        known, self._version = self._version, None
        if known != inventory.version:
            rows = Node.objects.filter(cluster_id=inventory.cluster_id).values_list(*_FIELDS)
            self._stored = {state.name: state for state in (NodeState(*row) for row in rows.iterator())}
            touched, self._limits = nodes.keys() | self._stored.keys(), load_limit_listing(inventory)
        removed = [name for name in touched if name in self._stored and name not in nodes]
        changed = [nodes[name] for name in sorted(touched) if name in nodes and nodes[name] != self._stored.get(name)]
        if new_limits := limits != self._limits or not inventory.limits_version:
            limits_store(inventory=inventory, stored=self._limits, listing=limits)
        new_groups = waiting != (inventory.waiting_groups, inventory.waiting_requests)
        if removed or changed or new_groups or new_limits or inventory.stale:
            inventory.version, inventory.revision = secrets.token_hex(8), inventory.revision + 1
            inventory.waiting_groups, inventory.waiting_requests = waiting
            if removed or any(state.name not in self._stored for state in changed):
                inventory.layout = secrets.token_hex(8)
            for names in chunked(removed, _BATCH_SIZE):
                Node.objects.filter(cluster_id=inventory.cluster_id, name__in=names).delete()
            _upsert(inventory, changed)
            # A node can become unreachable, or come back, without any event for its pods.
            flipped = [each for each in changed if each.unreachable != self._stored.get(each.name, each).unreachable]
            keys = {key for each in flipped for key in each.counted_attempts}
            # A cycle that came before the reconciler has closed these attempts would only delay the one that counts.
            if changed and all(self._list_ended(each) & requested for each in changed):
                keys.add(THEN_SCHEDULE)
            else:
                wake(Task.ADMIT, inventory.cluster_id)
            reconcile_requests_add(cluster_id=inventory.cluster_id, attempt_keys=keys)
        for name in removed:
            del self._stored[name]
        self._stored.update((name, nodes[name]) for name in touched if name in nodes)
        self._version, self._limits = inventory.version, limits

    def _list_ended(self, node: NodeState) -> set[str]:
        """Returns the keys of the attempts whose last pod on the node has ended since it was stored."""
        return self._stored.get(node.name, node).counted_attempts.keys() - node.counted_attempts.keys()


def _upsert(inventory: Inventory, states: list[NodeState]) -> None:
    Node.objects.bulk_create(
        [Node(cluster_id=inventory.cluster_id, revision=inventory.revision, **vars(each)) for each in states],
        batch_size=_BATCH_SIZE,
        update_conflicts=True,
        update_fields=[*(name for name in _FIELDS if name != "name"), "revision"],
        # SQLite needs the unique key to be named, and MySQL refuses that.
        unique_fields=["cluster", "name"] if connection.features.supports_update_conflicts_with_target else None,
    )
