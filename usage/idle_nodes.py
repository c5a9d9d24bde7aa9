"""Nodes whose devices have had no work for long enough to power them down."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from django.db.models import Q, QuerySet
from django.utils import timezone

from jobs.cluster_map.occupancy import Occupancy
from jobs.models import Attempt
from planning.snapshot import Closure
from resources.models import Cluster
from usage.models import LONGEST_GAP, IdleNode, Sampler
from usage.scope import Scope

DEFAULT_HOURS = 2


def idle_nodes(scope: Scope, *, hours: float) -> QuerySet[IdleNode]:
    now = timezone.now()
    watched = Sampler.objects.filter(sampled_at__gte=now - LONGEST_GAP).values("cluster")
    found = IdleNode.objects.filter(cluster__in=watched, since__lte=now - timedelta(hours=hours))
    named = {"cluster__name": scope.cluster, "device_type__name": scope.device_type}
    found = found.filter(**{column: name for column, name in named.items() if name})
    return found.select_related("cluster", "device_type").order_by("since", "name")


def idle_nodes_update(*, cluster: Cluster, occupancy: Occupancy, previous: datetime | None, now: datetime) -> None:
    """The caller holds the cluster's Sampler. `previous` is when the last sample was taken."""
    stored = IdleNode.objects.filter(cluster=cluster)
    if previous is None or now - previous > LONGEST_GAP:
        stored.delete()  # Anything may have run meanwhile.
    busy = set(_visited(cluster, since=previous or now))
    idle = {}
    for name, pool in occupancy.picture.snapshot.pools.items():
        for node in pool.nodes if pool.resource else ():
            # A cordoned node may have been drained for this very purpose, so it stays on the list.
            closed = occupancy.closure(node, pool) in (Closure.UNREADABLE, Closure.NOT_READY, Closure.RESERVED)
            if closed or node.requested.get(pool.resource):
                busy.add(node.name)
            elif devices := node.capacity.get(pool.resource):
                device_type = occupancy.picture.types[name]
                idle[node.name] = IdleNode(
                    cluster=cluster, name=node.name, device_type=device_type, devices=devices, since=now
                )
    known, still = dict(stored.values_list("name", "pk")), idle.keys() - busy
    stored.filter(pk__in=[known[name] for name in known.keys() - still]).delete()
    IdleNode.objects.bulk_create([idle[name] for name in still - known.keys()], batch_size=500)


def _visited(cluster: Cluster, *, since: datetime) -> Iterator[str]:
    """Nodes that Berth's jobs hold, or have held between two samples."""
    recent = Attempt.objects.filter(Q(ended_at=None) | Q(ended_at__gte=since)).order_by()
    for where, holds, workers in recent.values_list("cluster", "assignments", "workers"):
        if where == cluster.pk:
            yield from (pod["node"] for pod in (*holds, *workers))
