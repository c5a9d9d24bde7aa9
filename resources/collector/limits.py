"""Writes the changed rows of a cluster's limits."""

import secrets
from collections.abc import Collection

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
    namespaces, queues = _list_places(inventory, listing)
    relevant = [key for key in changed if not key.namespace or key.namespace in namespaces]
    new_rules = any(key not in old or key not in new or old[key].spec != new[key].spec for key in relevant)
    if new_rules := new_rules or stored.unread != listing.unread or not inventory.limits_version:
        inventory.limits_version, inventory.unread_limits = secrets.token_hex(8), list(listing.unread)
    if new_rules or any(key.kind != QUEUE or key.name in queues for key in relevant):
        record_change(Topic.WORK)


def _list_places(inventory: Inventory, listing: LimitListing) -> tuple[Collection[str], Collection[str]]:
    """Returns the projects' namespaces, and their Queues with all above them."""
    places = [link.namespace_and_queue for link in load_links(inventory.cluster)]
    parents = {key.name: state.spec["parent"] for key, state in listing.objects.items() if key.kind == QUEUE}
    return {namespace for namespace, _ in places}, {
        name for _, queue in places for name in with_ancestors(queue, parents)
    }
