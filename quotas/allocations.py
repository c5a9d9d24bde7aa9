"""Charging and releasing quota. Callers do both inside the job's own transaction."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import attrgetter

from django.db.models import Count, Q, Sum
from django.utils import timezone

from core.database import insert_with_ids
from planning.quota import Charge, Owner, Usage
from quotas.models import Allocation, ProjectCluster
from quotas.past_use import use_record


def projects_lock(project_ids: Iterable[int]) -> None:
    """Take this after the cluster's lock. It keeps two clusters from spending one project's quota twice."""
    links = ProjectCluster.objects.select_for_update().filter(project_id__in=project_ids)
    list(links.order_by("project_id", "position").values_list("pk"))


def allocation_for(
    *, cluster_id: int, owner: Owner, device_type_id: int, charge: Charge, borrowed: bool = False
) -> Allocation:
    """Not stored until it is opened."""
    return Allocation(
        cluster_id=cluster_id,
        project_id=owner.project,
        user_id=owner.user,
        device_type_id=device_type_id,
        milli_devices=charge.milli_devices,
        cpu_millis=charge.cpu,
        memory_bytes=charge.memory,
        card_memory_mib=charge.card_memory,
        borrowed=borrowed,
    )


def allocations_open(allocations: Sequence[Allocation]) -> None:
    insert_with_ids(allocations)


def allocations_close(*, allocation_ids: Iterable[int]) -> None:
    """The caller holds their jobs' locks."""
    now, closing = timezone.now(), Allocation.objects.filter(pk__in=allocation_ids, closed_at=None)
    whose = ("cluster_id", "project_id", "user_id", "device_type_id")
    charged = list(closing.filter(borrowed=False).select_related("cluster").order_by(*whose))
    closing.update(closed_at=now)
    for _, alike in groupby(charged, attrgetter(*whose)):
        use_record(allocations=list(alike), closed_at=now)


def current_usage(*, leave_out: Q | None = None) -> Usage:
    usage = Usage()
    allocations = Allocation.objects.filter(closed_at=None, borrowed=False).exclude(leave_out or Q())
    groups = allocations.values_list("project_id", "user_id", "device_type__name")
    totals = groups.annotate(
        Sum("milli_devices"), Sum("cpu_millis"), Sum("memory_bytes"), Count("pk"), Sum("card_memory_mib")
    )
    for project, user, device_type, *amounts in totals:
        usage.add(Owner(project, user), device_type, Charge(*map(int, amounts)))
    return usage
