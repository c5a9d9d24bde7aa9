"""Keeps a cluster that does not answer from taking all of Celery's general workers."""

from django.conf import settings

from resources.duties.leases import Lease, duty_run
from resources.models import Inventory


def duty_run_sparingly(name: str, cluster_id: int) -> None:
    """While the cluster is silent or its last reading failed, those that call it take turns. Timers bring the rest."""
    inventories = Inventory.objects.filter(cluster=cluster_id).select_related("cluster")
    inventory = inventories.first() if name in settings.BERTH_CALLING_DUTIES else None
    if inventory is None or not (inventory.error or inventory.stale):
        duty_run(name, cluster_id)
    elif lease := Lease.take("unanswered", inventory.cluster):
        with lease:
            duty_run(name, cluster_id)
