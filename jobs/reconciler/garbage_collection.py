"""Slow housekeeping: deletes Berth's objects that no open attempt or unkept log needs, and rechecks obstacles.

While the cluster is watched, it looks only for what ended attempts have left. Now and then it lists everything, which
also finds any change that the watches missed.

It never deletes what the database has no attempt for. That is somebody's work from after the backup that was restored.
"""

import logging
from collections.abc import Mapping
from datetime import timedelta

from django.utils import timezone
from more_itertools import chunked

from jobs.lifecycle.counters import unknown_jobs_record
from jobs.lifecycle.transitions import cleanups_schedule
from jobs.models import Attempt, FullScan, Log, PendingCleanup
from jobs.reconciler.creation import admission_blocks_recheck
from jobs.reconciler.observation import (
    JOBS_PER_LISTING,
    ObservedState,
    delete_objects,
    is_watched,
    load_attempts_by_key,
    observe,
)
from kube.client import Connection
from kube.errors import KubeError
from kube.labels import attempt_key
from resources.models import Cluster, ReconcileRequest
from resources.pause import connect_for_writes
from resources.reconcile_requests import ALL_ATTEMPTS, reconcile_requests_add, reconcile_requests_delete

FULL_SCAN_INTERVAL = timedelta(minutes=5)

logger = logging.getLogger(__name__)


def collect_garbage(cluster: Cluster) -> None:
    now, watched = timezone.now(), is_watched(cluster)
    relists = list(
        ReconcileRequest.objects.filter(cluster=cluster, attempt_key=ALL_ATTEMPTS).values_list("pk", flat=True)
    )
    recent = FullScan.objects.filter(cluster=cluster, began_at__range=(now - FULL_SCAN_INTERVAL, now))
    leftovers = list(PendingCleanup.objects.filter(cluster=cluster).values_list("pk", flat=True))
    try:
        connection = connect_for_writes(cluster)
        if watched and not relists and recent.exists():
            _sweep_leftovers(connection, leftovers)
        else:
            _sweep_everything(connection, cluster, leftovers, watched=watched)
            reconcile_requests_delete(ids=relists)
            if watched:
                FullScan.objects.update_or_create({"began_at": now}, cluster=cluster)
        admission_blocks_recheck(cluster, connection)
    except KubeError as error:
        logger.debug("Cannot sweep %s: %s", cluster, error)


def _sweep_leftovers(connection: Connection, ids: list[int]) -> None:
    for some in chunked(ids, JOBS_PER_LISTING):
        attempts = list(Attempt.objects.filter(pk__in=some).only("job", "number", "cluster", "namespace"))
        seen = observe(connection, only=attempts)
        _forget([attempt.pk for attempt in attempts if attempt.key not in seen])
        _clear(connection, {each.key: seen[each.key] for each in attempts if each.key in seen}, attempts)


def _sweep_everything(connection: Connection, cluster: Cluster, leftovers: list[int], *, watched: bool) -> None:
    # The cluster is read first: an attempt is stored before its object exists, so none is taken for an orphan.
    seen = observe(connection)
    columns = ("job", "number", "cluster", "job__nodes", "job__parameter_servers")
    still_open, unsteady = set(), []
    for job, number, where, nodes, servers in Attempt.objects.filter(ended_at=None).order_by().values_list(*columns):
        still_open.add(key := attempt_key(job, number))
        if where == cluster.pk and not seen.get(key, ObservedState()).runs_steadily(nodes + servers):
            unsteady.append(key)
    if watched:  # The tracker looks again, in its own order.
        reconcile_requests_add(cluster_id=cluster.pk, attempt_keys=unsteady)
    unwanted = {key: sighting for key, sighting in seen.items() if key not in still_open}
    known = list(load_attempts_by_key(unwanted))
    _report_unknown(cluster, [unwanted.pop(key) for key in unwanted.keys() - {attempt.key for attempt in known}])
    ended = [attempt for attempt in known if attempt.cluster_id == cluster.pk]
    _forget(list(set(leftovers) - {attempt.pk for attempt in ended}))
    cleanups_schedule(ended)
    _clear(connection, unwanted, ended)


def _report_unknown(cluster: Cluster, unknown: list[ObservedState]) -> None:
    names = sorted(each.job.metadata.name for each in unknown if each.job)
    if unknown_jobs_record(cluster_id=cluster.pk, count=len(names)) and names:
        logger.warning("The database lacks %d of Berth's Volcano Jobs, such as %s. They stay", len(names), names[0])


def _clear(connection: Connection, unwanted: Mapping[str, ObservedState], ended: list[Attempt]) -> None:
    awaited = {key for some in chunked(ended, 500) for key in _with_logs_to_keep(some)}
    for key, sighting in unwanted.items():
        # What still holds a node goes at once, and its log is followed while it stops.
        if not (sighting.at_rest and key in awaited):
            delete_objects(connection, sighting)


def _with_logs_to_keep(attempts: list[Attempt]) -> set[str]:
    awaited = set(
        Log.objects.filter(attempt__in=attempts, archived=False, expired=False).values_list("attempt", flat=True)
    )
    return {attempt.key for attempt in attempts if attempt.pk in awaited}


def _forget(leftovers: list[int]) -> None:
    for some in chunked(leftovers, 500):
        PendingCleanup.objects.filter(pk__in=some).delete()
