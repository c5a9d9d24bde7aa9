"""The duty that records, once a minute, how a cluster is used."""

from datetime import datetime, timedelta

from django.db import transaction
from django.utils import timezone

from jobs.cluster_map.occupancy import Occupancy
from resources.models import Cluster
from usage.allocations import longest_hold_update
from usage.idle_nodes import idle_nodes_update
from usage.measuring import measure
from usage.models import Sampler
from usage.prometheus.recording import device_use_prune, device_use_record
from usage.rollups import rollups_add, rollups_prune

COMMIT_LAG = timedelta(seconds=30)  # A row's time is set before its transaction commits.


def sample(cluster: Cluster) -> None:
    now = timezone.now()
    previous = Sampler.objects.get_or_create(cluster=cluster)[0].sampled_at
    if previous is None or previous.timestamp() // 60 < now.timestamp() // 60:
        _sample_nodes(cluster, previous, now)
        longest_hold_update(cluster=cluster, now=now)
        device_use_prune(now=now)
    device_use_record(cluster=cluster, now=now)


def _sample_nodes(cluster: Cluster, previous: datetime | None, now: datetime) -> None:
    occupancy = Occupancy(cluster, ())
    if occupancy.inventory.stale:
        return  # An unreachable cluster leaves a gap; it is not an idle one.
    by_type = measure(cluster, occupancy, admitted=((previous or now) - COMMIT_LAG, now - COMMIT_LAG))
    with transaction.atomic():
        if Sampler.objects.filter(cluster=cluster, sampled_at=previous).update(sampled_at=now):
            rollups_add(cluster=cluster, at=now, by_type=by_type)
            rollups_prune(cluster=cluster, now=now)
            idle_nodes_update(cluster=cluster, occupancy=occupancy, previous=previous, now=now)
