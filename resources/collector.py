"""Reads a cluster and stores its inventory."""

import logging
import secrets
from dataclasses import fields
from datetime import datetime

from django.db import transaction
from django.utils import timezone

from kube.census import Census, NodeReading, take_census
from kube.client import connect
from kube.errors import KubeError
from resources.device_types import device_types_discover
from resources.duties import wake
from resources.models import Cluster, Inventory, Node, installation_key

_NODE_FIELDS = [field.name for field in fields(NodeReading) if field.name != "name"]
_BATCH = 200

logger = logging.getLogger(__name__)


def collect(cluster: Cluster) -> None:
    """A failure leaves the last inventory as it is, to age."""
    inventory = Inventory.objects.get_or_create(cluster=cluster)[0]
    began = timezone.now()
    try:
        census = take_census(connect(cluster.kubeconfig), installation=installation_key())
    except KubeError as error:
        if not inventory.error:
            logger.warning("Cannot read cluster %s: %s", cluster, error)
        Inventory.objects.filter(cluster=cluster).update(error=error.message)
        return
    if inventory.error:
        logger.info("Cluster %s answers again", cluster)
    inventory_store(cluster=cluster, census=census, began=began)


def inventory_store(*, cluster: Cluster, census: Census, began: datetime) -> None:
    nodes = [Node(cluster=cluster, **vars(reading)) for reading in census.nodes]
    device_types_discover(nodes)
    with transaction.atomic():
        inventory = Inventory.objects.select_for_update().get_or_create(cluster=cluster)[0]
        if inventory.collected_at and began < inventory.collected_at <= timezone.now():
            return  # A collector that began later has finished first.
        waiting = (census.waiting_groups, census.waiting_requests)
        changed = _write_changes(inventory, nodes) or waiting != (inventory.waiting_groups, inventory.waiting_requests)
        if changed or inventory.stale:
            inventory.version, inventory.revision = secrets.token_hex(8), inventory.revision + 1
            wake("admit", cluster.pk)
        inventory.waiting_groups, inventory.waiting_requests = waiting
        inventory.collected_at, inventory.error = began, ""
        inventory.save()


def _write_changes(inventory: Inventory, nodes: list[Node]) -> bool:
    stored = {node.name: node for node in Node.objects.filter(cluster_id=inventory.cluster_id)}
    joined, altered = [], []
    for node in nodes:
        node.revision = inventory.revision + 1
        before = stored.pop(node.name, None)
        if before is None:
            joined.append(node)
        elif any(getattr(before, name) != getattr(node, name) for name in _NODE_FIELDS):
            node.pk = before.pk
            altered.append(node)
    Node.objects.filter(pk__in=[node.pk for node in stored.values()]).delete()
    Node.objects.bulk_create(joined, batch_size=_BATCH)
    Node.objects.bulk_update(altered, [*_NODE_FIELDS, "revision"], batch_size=_BATCH)
    if stored or joined:
        inventory.layout = secrets.token_hex(8)
    return bool(stored or joined or altered)
