"""Finds the allocations of a period without reading those from long before or after it."""

from datetime import datetime, timedelta

from django.db.models import F, Max, Q, QuerySet

from quotas.models import Allocation
from resources.models import Cluster
from usage.models import Sampler

_SETTLED = timedelta(minutes=10)  # By then the transaction that closed an allocation has committed.


def allocations_during(start: datetime, end: datetime) -> QuerySet[Allocation]:
    closed = Q(closed_at__gt=start)
    known = Sampler.objects.exclude(measured_until=None).order_by("-measured_until").first()
    if known and known.measured_until and end + known.longest_hold < known.measured_until:
        closed = Q(closed_at__gt=start, closed_at__lte=end + known.longest_hold) | Q(closed_at__gt=known.measured_until)
    return Allocation.objects.filter(closed | Q(closed_at=None), opened_at__lt=end)


def longest_hold_update(*, cluster: Cluster, now: datetime) -> None:
    """It measures every cluster's allocations, so that whichever Sampler is furthest on speaks for all."""
    sampler, until = Sampler.objects.get(cluster=cluster), now - _SETTLED
    closed = Allocation.objects.filter(closed_at__lte=until)
    if sampler.measured_until:
        closed = closed.filter(closed_at__gt=sampler.measured_until)
    longest = closed.aggregate(longest=Max(F("closed_at") - F("opened_at")))["longest"] or timedelta()
    Sampler.objects.filter(cluster=cluster, measured_until=sampler.measured_until).update(
        measured_until=until, longest_hold=max(longest, sampler.longest_hold)
    )
