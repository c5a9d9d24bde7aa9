"""How the collector tells the tracker which attempts need a look. A periodic full listing catches what it misses."""

from collections.abc import Collection, Iterable

from core.tasks import Task, wake
from resources.models import ReconcileRequest

ALL_ATTEMPTS = "*"  # The watches began anew, and may have missed something.


def reconcile_requests_add(*, cluster_id: int, attempt_keys: Iterable[str]) -> None:
    if ReconcileRequest.objects.bulk_create(
        [ReconcileRequest(cluster_id=cluster_id, attempt_key=key) for key in attempt_keys], batch_size=500
    ):
        wake(Task.TRACK, cluster_id)


def reconcile_requests_list(*, cluster_id: int) -> dict[int, str]:
    """By id. Read them before looking and clear them after, so that neither a change nor a crash in between is lost."""
    return dict(
        ReconcileRequest.objects.filter(cluster_id=cluster_id).order_by("pk").values_list("pk", "attempt_key")[:5000]
    )


def reconcile_requests_delete(*, ids: Collection[int]) -> None:
    if ids:
        ReconcileRequest.objects.filter(pk__in=ids).delete()
