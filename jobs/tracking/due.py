"""Which attempts need a look while the collector's watches follow a cluster."""

from collections.abc import Collection, Iterator
from datetime import datetime

from django.db.models import QuerySet
from django.utils import timezone
from more_itertools import chunked

from jobs.models import Attempt
from resources.models import Cluster, Inventory


def is_watched(cluster: Cluster) -> bool:
    inventory = Inventory.objects.filter(cluster=cluster).only("watched_until").first()
    return inventory is not None and inventory.watched


def attempts_due(cluster: Cluster) -> QuerySet[Attempt]:
    """Those for which a clock runs: not created yet, slow to start, at their time limit, or stopping."""
    return Attempt.objects.filter(cluster=cluster, ended_at=None, look_from__lte=timezone.now()).order_by()


def attempts_named(keys: Collection[str]) -> Iterator[Attempt]:
    """Open or ended, on any cluster, and with few of their columns. A key comes from labels, so it can be any text."""
    job_ids = {int(text) for key in keys if (text := key.partition("-")[0]).isdecimal() and len(text) < 19}
    for some in chunked(job_ids, 500):
        attempts = Attempt.objects.filter(job__in=some).only("job", "number", "cluster", "ended_at").order_by()
        yield from (attempt for attempt in attempts if attempt.key in keys)


def is_older(moment: datetime | None, seconds: float) -> bool:
    return moment is not None and (timezone.now() - moment).total_seconds() > seconds
