"""Each sample is added to one row of every tier. Each tier deletes its rows at a fixed age, so storage is bounded."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from datetime import UTC, datetime, timedelta
from functools import reduce
from operator import or_

from django.db.models import Q

from jobs.models import OutcomeCount
from resources.models import Cluster
from usage.models import Rollup


@dataclass(frozen=True)
class Tier:
    span: timedelta
    retention: timedelta

    @property
    def seconds(self) -> int:
        return int(self.span.total_seconds())

    def start_of(self, moment: datetime) -> datetime:
        return datetime.fromtimestamp(moment.timestamp() // self.seconds * self.seconds, UTC)


TIERS = (
    Tier(timedelta(minutes=15), timedelta(days=8)),
    Tier(timedelta(hours=1), timedelta(days=100)),
    Tier(timedelta(days=1), timedelta(days=5 * 366)),
)


@dataclass
class Sums:
    """The figures of a Rollup, or of a single sample if `samples` is 1."""

    samples: int = 0
    capacity: float = 0
    held: float = 0
    fragmented: float = 0
    stranded: float = 0
    queued_jobs: int = 0
    admitted_jobs: int = 0
    waited_seconds: float = 0
    longest_wait_seconds: float = 0


FIGURES = [field.name for field in fields(Sums)]


def add_to(total: Sums | Rollup, part: Sums) -> None:
    for name in FIGURES:
        both = getattr(total, name), getattr(part, name)
        setattr(total, name, max(both) if name == "longest_wait_seconds" else sum(both))


def rollups_add(*, cluster: Cluster, at: datetime, by_type: Mapping[int, Sums]) -> None:
    """The caller holds the lock on the cluster's Sampler."""
    current = reduce(or_, (Q(span_seconds=tier.seconds, starts_at=tier.start_of(at)) for tier in TIERS))
    stored = {(row.device_type_id, row.span_seconds): row for row in Rollup.objects.filter(current, cluster=cluster)}
    new = []
    for device_type_id, sums in by_type.items():
        for tier in TIERS:
            row = stored.get((device_type_id, tier.seconds))
            if row is None:
                span = {"span_seconds": tier.seconds, "starts_at": tier.start_of(at)}
                row = Rollup(cluster=cluster, device_type_id=device_type_id, **span)
                new.append(row)
            add_to(row, sums)
    Rollup.objects.bulk_update(stored.values(), FIGURES, batch_size=50)
    Rollup.objects.bulk_create(new)


def rollups_prune(*, cluster: Cluster, now: datetime) -> None:
    for tier in TIERS:
        oldest = tier.start_of(now - tier.retention)
        Rollup.objects.filter(cluster=cluster, span_seconds=tier.seconds, starts_at__lt=oldest).delete()
    OutcomeCount.objects.filter(cluster=cluster, hour__lt=now - TIERS[-1].retention).delete()
