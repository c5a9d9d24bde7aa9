"""Lists a whole cluster and stores its inventory. This is the task `collect`, which stands in for the watches."""

import logging
from datetime import datetime

from django.db import transaction
from django.utils import timezone

from kube.client import connect
from kube.errors import KubeError
from kube.store import ClusterListing, list_cluster
from resources.collector.storage import NodeWriter
from resources.devices.types import device_types_discover
from resources.models import Cluster, Inventory, Node, installation_key

logger = logging.getLogger(__name__)


def collect(cluster: Cluster) -> None:
    """Does nothing while the cluster is watched. After a failure the last inventory stays, and grows stale."""
    inventory = Inventory.objects.get_or_create(cluster=cluster)[0]
    if inventory.watched:
        return
    began = timezone.now()
    try:
        listing = list_cluster(connect(cluster.kubeconfig), installation=installation_key())
    except KubeError as error:
        if not inventory.error:
            logger.warning("Cannot read cluster %s: %s", cluster, error)
        Inventory.objects.filter(cluster=cluster).update(error=error.message)
        return
    if inventory.error:
        logger.info("Cluster %s answers again", cluster)
    inventory_store(cluster=cluster, listing=listing, began=began)


def inventory_store(*, cluster: Cluster, listing: ClusterListing, began: datetime) -> None:
    device_types_discover([Node(cluster=cluster, **vars(state)) for state in listing.nodes])
    with transaction.atomic():
        inventory = Inventory.objects.select_for_update().get_or_create(cluster=cluster)[0]
        if inventory.watched or (inventory.collected_at and began < inventory.collected_at <= timezone.now()):
            return  # The watches, or a collector that began later, have stored something newer.
        nodes = {state.name: state for state in listing.nodes}
        NodeWriter().store(inventory, nodes, (listing.waiting_groups, listing.waiting_requests), listing.limits)
        inventory.collected_at, inventory.error = began, ""
        inventory.save()
