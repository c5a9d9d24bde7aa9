"""Stores promised starts. Every promise is given, moved, broken and removed through this module."""

from collections.abc import Collection, Mapping
from datetime import UTC, datetime

import msgspec
from django.db import connection
from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone
from more_itertools import chunked

from jobs.models import Job, PromiseRevision, StartPromise
from planning.cluster_state import Promise
from planning.reasons import Reason

_BATCH_SIZE = 500


def promises_store(*, cluster_id: int, changes: Mapping[int, Promise | None], broken: Mapping[int, Reason]) -> None:
    """Gives or moves each job's promise, or removes it for None. `broken` says why some cannot keep their `latest`.

    The jobs are eligible in this cluster. The caller holds the locks of the cluster, the projects and the jobs.
    """
    if not changes:
        return
    revision, now = _next_revision(cluster_id), timezone.now()
    _delete([job for job, promise in changes.items() if promise is None])
    StartPromise.objects.bulk_create(
        [_build_row(promise, cluster_id, revision, now) for promise in changes.values() if promise],
        batch_size=_BATCH_SIZE,
        update_conflicts=True,
        update_fields=["cluster", "latest_start", "booking", "revision"],
        unique_fields=["job"] if connection.features.supports_update_conflicts_with_target else None,
    )


def promise_close(*, job: Job) -> None:
    """Removes the promise, if any, of a job whose attempt has just begun to run. The caller holds the job's lock."""
    _delete([job.pk])


def promises_drop(*, job_ids: Collection[int]) -> None:
    """Removes the promises of jobs that are held, corrected, requeued, moved or ended. The caller holds their locks."""
    _delete(job_ids)


def load_promises(rows: QuerySet[StartPromise]) -> list[tuple[int, Promise]]:
    """Returns the promises of the eligible jobs among these rows, each after the id of its cluster."""
    eligible = rows.filter(Exists(Job.objects.eligible().filter(pk=OuterRef("job")))).order_by("pk")
    return [
        (cluster_id, msgspec.convert({**booking, "job": job, "latest": int(latest.timestamp())}, Promise))
        for cluster_id, job, latest, booking in eligible.values_list("cluster", "job", "latest_start", "booking")
    ]


def _build_row(promise: Promise, cluster_id: int, revision: int, now: datetime) -> StartPromise:
    booking = msgspec.to_builtins(promise)
    job, latest = booking.pop("job"), datetime.fromtimestamp(booking.pop("latest"), UTC)
    return StartPromise(
        job_id=job, cluster_id=cluster_id, latest_start=latest, given_at=now, booking=booking, revision=revision
    )


def _next_revision(cluster_id: int) -> int:
    counter = PromiseRevision.objects.get_or_create(cluster_id=cluster_id)[0]
    counter.revision += 1
    counter.save(update_fields=["revision"])
    return counter.revision


def _delete(job_ids: Collection[int]) -> None:
    for batch in chunked(job_ids, _BATCH_SIZE):
        StartPromise.objects.filter(job__in=batch).delete()
