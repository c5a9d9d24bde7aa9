"""Writes the changed rows of a cluster's limits."""

import secrets
from collections.abc import Mapping
from typing import Any

from django.db import connection
from more_itertools import chunked

from core.cache_versions import Topic, record_change
from kube.limits import QUEUE, LimitKey, LimitListing, LimitState, with_ancestors
from resources.limits import load_links
from resources.models import ClusterLimit, Inventory

_BATCH_SIZE = 200


def load_limit_listing(inventory: Inventory) -> LimitListing:
    rows = ClusterLimit.objects.filter(cluster_id=inventory.cluster_id).values_list(
        *LimitKey._fields, *LimitState._fields
    )
    return LimitListing({LimitKey(*row[:3]): LimitState(*row[3:]) for row in rows}, tuple(inventory.unread_limits))


def limits_store(*, inventory: Inventory, stored: LimitListing, listing: LimitListing) -> None:
    """The caller locks `inventory` first and saves it afterwards."""
    old, new = stored.objects, listing.objects
    changed = [key for key in old.keys() | new.keys() if old.get(key) != new.get(key)]
    rows = ClusterLimit.objects.filter(cluster_id=inventory.cluster_id)
    if any(key not in new for key in changed):
        removed = [pk for pk, *key in rows.values_list("pk", *LimitKey._fields) if tuple(key) not in new]
        for batch in chunked(removed, _BATCH_SIZE):
            rows.filter(pk__in=batch).delete()
    can_name_key = connection.features.supports_update_conflicts_with_target  # SQLite needs that, and MySQL refuses it.
    ClusterLimit.objects.bulk_create(
        [
            ClusterLimit(cluster_id=inventory.cluster_id, **key._asdict(), **new[key]._asdict())
            for key in sorted(changed)
            if key in new
        ],
        batch_size=_BATCH_SIZE,
        update_conflicts=True,
        update_fields=LimitState._fields,
        unique_fields=["cluster", *LimitKey._fields] if can_name_key else None,
    )

    # Other teams' namespaces and Queues may change all the time, and that must not put Berth's plan out of date.
    places = _Places(inventory, listing)
    rules = [(places.rules(key, old.get(key)), places.rules(key, new.get(key))) for key in changed]
    new_rules = any(before != after for before, after in rules)
    if new_rules or stored.unread != listing.unread or not inventory.limits_version:
        inventory.limits_version, inventory.unread_limits = secrets.token_hex(8), list(listing.unread)
        record_change(Topic.SITE)
    elif any(places.counts_use(key) for key in changed):
        record_change(Topic.WORK)


class _Places:
    """The projects' namespaces, and their Queues with all those above them."""

    def __init__(self, inventory: Inventory, listing: LimitListing) -> None:
        links = load_links(inventory.cluster)
        parents = {key.name: state.spec["parent"] for key, state in listing.objects.items() if key.kind == QUEUE}
        self._namespaces = {link.namespace_and_queue[0] for link in links}
        self._queues = {name for link in links for name in with_ancestors(link.namespace_and_queue[1], parents)}
        self._named_queues = {link.queue for link in links}

    def rules(self, key: LimitKey, state: LimitState | None) -> Mapping[str, Any] | None:
        """Returns None if the object makes no difference to any project. Most Queues have no rules at all."""
        if state is None or (key.namespace and key.namespace not in self._namespaces):
            return None
        return state.spec if key.kind != QUEUE or key.name in self._named_queues or any(state.spec.values()) else None

    def counts_use(self, key: LimitKey) -> bool:
        return key.name in self._queues if key.kind == QUEUE else key.namespace in self._namespaces
