"""Notices that a cluster has moved on without this database, and pauses Berth.

Every few seconds, a new random token is stored in the database and then in the cluster. A restored or copied database
lacks the cluster's token. A copy of a running site also holds this task's lease, and by the time that runs out the
real site has written further tokens. So the copy is paused, and the real site is not.
"""

import logging
import secrets
import time
from contextlib import suppress
from datetime import timedelta

from django.db import Error as DatabaseError
from django.db import connection as database
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from core.tasks import LEASE_DURATION, Lease, Task, wake, wake_clusters
from jobs.lifecycle.counters import CounterTopic
from jobs.models import Job, MetricCounter
from jobs.reconciler.observation import load_attempts_by_key
from jobs.restore.safeguards import IDS_TO_SKIP, credentials_suspend, ids_skip
from kube import kinds, labels
from kube.client import connect
from kube.errors import Conflict, KubeError, NotFound, Rejected
from kube.heartbeats import Beat, StoredBeat
from resources.models import Cluster, Heartbeat, installation_key
from resources.pause import PauseCause, database_location_store, is_current, pause_begin, pause_cause

BEAT_SECONDS = 3.0  # This is well below the 8 s that a renewed lease always has left.
_TRIES = 3
_CLOCK_SKEW = timedelta(minutes=1)

logger = logging.getLogger(__name__)


def run_heartbeat(cluster: Cluster, lease: Lease) -> None:
    """The long-running task `heartbeat`. A last beat at its end outdates even a copy from the last few seconds."""
    if cause := pause_cause():
        logger.error("Berth is paused, as its database was restored, copied or moved (%s). Run doctor", cause)
    first = True
    while True:
        is_last = lease.ended.is_set()
        try:
            cluster.refresh_from_db()
            heartbeat_send(cluster, first=first)
            first = False
        except Cluster.DoesNotExist:
            return
        except DatabaseError as error:
            logger.warning("Cannot store the heartbeat of cluster %s: %s", cluster, error)
            database.close()
        if is_last:
            return
        lease.ended.wait(BEAT_SECONDS)


def heartbeat_send(cluster: Cluster, *, first: bool = False) -> None:
    """Sends one beat. It is safe to run twice at once and to kill. `first` marks the first beat since a start."""
    if (cause := pause_cause()) == PauseCause.BEHIND:
        return
    if cause == PauseCause.MOVED:  # A moved database only reads, to learn whether it is also out of date.
        with suppress(KubeError):
            if is_behind(cluster):
                _pause(cluster)
        return
    database_location_store()
    before = Heartbeat.objects.get_or_create(cluster=cluster)[0]
    for _ in range(_TRIES):
        try:
            _try_once(cluster, check_jobs=first or not is_current(before.confirmed_at))
        except Conflict:  # Volcano or another installation wrote to the Queue in between.
            continue
        except KubeError:  # The collector reports an unreachable cluster.
            Heartbeat.objects.filter(cluster=cluster).update(tried_at=timezone.now())
        break
    if first or not is_current(before.tried_at):  # The other tasks have skipped their runs so far.
        for task in Task:
            if task not in (Task.HEARTBEAT, Task.WATCH):
                wake(task, cluster.pk)


def is_behind(cluster: Cluster) -> bool:
    """Whether the cluster has moved on without this database. It only reads, and raises KubeError without an answer."""
    own = Heartbeat.objects.filter(cluster=cluster).first() or Heartbeat(cluster=cluster)
    return _is_behind(own, _read(cluster).beat, check_jobs=True)


def heartbeat_take_over(cluster: Cluster) -> bool:
    """Copies the cluster's token into this database. Returns False if another Berth is still writing tokens."""
    beat = _read(cluster).beat
    own = Heartbeat.objects.get_or_create(cluster=cluster)[0]
    if beat and timezone.now() - beat.at < LEASE_DURATION + _CLOCK_SKEW:
        time.sleep(3 * BEAT_SECONDS)
        if _read(cluster).beat != beat:
            return False
    own.number, own.token, own.next_token = (beat.number, beat.token, "") if beat else (0, "", "")
    own.tried_at = own.confirmed_at = None
    own.save()
    return True


def _try_once(cluster: Cluster, *, check_jobs: bool) -> None:
    own = Heartbeat.objects.get(cluster=cluster)
    stored = _read(cluster)
    if _is_behind(own, stored.beat, check_jobs=check_jobs):
        _pause(cluster)
        return
    if stored.beat and stored.beat.token == own.next_token:  # The write arrived, but its reply was lost.
        _promote(own)
    if not own.next_token:  # A pending token is sent again, because an earlier write of it may still arrive.
        token = secrets.token_hex(16)
        if not _unchanged(own).update(next_token=token):
            return  # Another process is sending a token.
        own.next_token = token
    try:
        stored.replace(Beat(own.number + 1, own.next_token, timezone.now()))
    except Conflict:
        raise
    except KubeError as error:  # The tokens just agreed, so a missing right or a broken webhook stops no job.
        if not own.error:
            logger.warning("Cannot write the heartbeat to cluster %s: %s", cluster, error)
        _unchanged(own).update(error=error.message, tried_at=timezone.now(), confirmed_at=timezone.now())
    else:
        _promote(own, error="", tried_at=timezone.now(), confirmed_at=timezone.now())


def _is_behind(own: Heartbeat, beat: Beat | None, *, check_jobs: bool) -> bool:
    """`own` must have been read before `beat`."""
    # A lower number means that the cluster was itself restored, or that the kubeconfig leads to an earlier cluster.
    if beat and beat.number >= own.number and beat.token not in (own.token, own.next_token):
        # If the row has changed since `own` was read, another process of this site wrote that token.
        return _unchanged(own).exists() or not Heartbeat.objects.filter(pk=own.pk).exists()
    # Tokens say nothing before the first is written, as just after an upgrade, or while they cannot be written.
    return check_jobs and bool(own.error or not beat) and _has_new_unknown_jobs(own.cluster)


def _has_new_unknown_jobs(cluster: Cluster) -> bool:
    jobs = connect(cluster.kubeconfig).list(kinds.JOBS, labels=f"{labels.INSTALLATION}={installation_key()}")
    try:
        keys = {labels.read_attempt_key(job.metadata.labels) for job in jobs}
    except (NotFound, Rejected):  # Volcano or the right to list is missing, which the reconciler reports.
        return False
    unknown = keys - {attempt.key for attempt in load_attempts_by_key(keys)}
    reported = dict(MetricCounter.objects.filter(topic=CounterTopic.UNKNOWN).values_list("cluster", "count"))
    # A newly added cluster has had no full scan yet, and may lead to the same Kubernetes cluster as another.
    return len(unknown) > reported.get(cluster.pk, max(reported.values(), default=0))


def _pause(cluster: Cluster) -> None:
    with transaction.atomic():
        if not pause_begin():
            return
        credentials_suspend()
    ids_skip(Job, seen=(), count=IDS_TO_SKIP)  # Jobs are still accepted, and must not get the ids of lost ones.
    logger.error("Berth is paused: cluster %s has moved on without this database. Run doctor", cluster)
    wake_clusters(Task.ADMIT, Cluster.objects.values_list("pk", flat=True))


def _promote(own: Heartbeat, **fields: object) -> None:
    _unchanged(own).update(number=own.number + 1, token=own.next_token, next_token="", **fields)
    own.number, own.token, own.next_token = own.number + 1, own.next_token, ""


def _unchanged(own: Heartbeat) -> QuerySet[Heartbeat]:
    return Heartbeat.objects.filter(pk=own.pk, token=own.token, next_token=own.next_token)


def _read(cluster: Cluster) -> StoredBeat:
    return StoredBeat(connect(cluster.kubeconfig), installation=installation_key(), cluster_id=cluster.pk)
