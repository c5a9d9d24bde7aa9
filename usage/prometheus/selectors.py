from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import QuerySet
from django.utils import timezone

from accounts.models import User
from jobs.models import Job
from usage.models import LONGEST_GAP, DeviceUse, Fault, Prometheus
from usage.scope import Scope


@dataclass(frozen=True)
class Trouble:
    cluster: str
    code: str
    message: str


@dataclass(frozen=True)
class UsePoint:
    start: datetime
    end: datetime
    percent: float | None


def uses_of(job: Job) -> QuerySet[DeviceUse]:
    """One for each attempt that was measured, oldest first."""
    uses = DeviceUse.objects.filter(attempt__job=job).select_related("attempt")
    return uses.defer("attempt__manifest", "attempt__assignments", "attempt__workers").order_by("attempt__number")


def curve_of(use: DeviceUse) -> Iterator[UsePoint]:
    start, step = use.first_read_at.replace(second=0, microsecond=0), timedelta(seconds=use.step_seconds)
    for number, (total, count) in enumerate(use.curve):
        yield UsePoint(start + number * step, start + (number + 1) * step, total / count if count else None)


def idle_jobs(scope: Scope) -> list[DeviceUse]:
    """Running jobs that hold idle cards, those with the most first."""
    flagged = DeviceUse.objects.filter(
        read_at__gte=timezone.now() - LONGEST_GAP, idle_cards__gt=0, attempt__ended_at=None
    )
    flagged = scope.narrow(flagged, through="attempt__job__").select_related(
        "attempt__job__project", "attempt__job__user", "attempt__job__device_type"
    )
    return list(flagged.defer("curve", "quiet_since", "attempt__manifest").order_by("-idle_cards", "idle_since", "pk"))


def troubles(viewer: User) -> list[Trouble]:
    """On the viewer's clusters. Only administrators get the detail, which can name hosts."""
    failing = Prometheus.objects.exclude(fault="").select_related("cluster")
    if not viewer.is_superuser:
        failing = failing.filter(cluster__project_links__project__memberships__user=viewer).distinct()
    return [
        Trouble(each.cluster.name, each.fault, each.last_error if viewer.is_superuser else str(Fault(each.fault).label))
        for each in failing
    ]
