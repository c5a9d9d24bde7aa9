"""The queue by which the collector tells the reconciler which attempts have changed.

A periodic listing of all of Berth's objects catches the changes that never reach this queue.
"""

from collections.abc import Collection, Iterable

from core.tasks import Task, wake
from resources.models import ReconcileRequest

ALL_ATTEMPTS = "*"  # This key says that the watches have restarted, and may have missed changes.
THEN_SCHEDULE = "+"  # This key asks for a scheduling cycle once the requests before it have been reconciled.


def reconcile_requests_add(*, cluster_id: int, attempt_keys: Iterable[str]) -> None:
    requests = [ReconcileRequest(cluster_id=cluster_id, attempt_key=key) for key in attempt_keys]
    if ReconcileRequest.objects.bulk_create(requests, batch_size=500):
        wake(Task.TRACK, cluster_id)


def reconcile_requests_list(*, cluster_id: int) -> dict[int, str]:
    """Returns the oldest requests' attempt keys by id.

    Call this before reading the cluster, and delete the requests afterwards. Then neither a crash nor a change that
    comes in between loses a request.
    """
    requests = ReconcileRequest.objects.filter(cluster_id=cluster_id).order_by("pk")
    return dict(requests.values_list("pk", "attempt_key")[:5000])


def reconcile_requests_delete(*, ids: Collection[int]) -> None:
    if ids:
        ReconcileRequest.objects.filter(pk__in=ids).delete()
