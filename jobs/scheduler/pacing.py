"""The background work's passes: published where the cluster is busy, and spaced out while little changes."""

import time
from typing import NamedTuple

from jobs.scheduler.marks import CacheVersions
from jobs.scheduler.passes import Pass, jobs_in_line, make_pass
from jobs.scheduler.publishing import bulletin_publish, publications_withdraw
from planning.index import may_have_more_devices
from resources.models import Cluster
from resources.snapshot import load_inventory, load_inventory_snapshot

# Rests, for each second that a pass takes. Time alone changes things too, as when a reservation opens.
_REST_WHILE_QUIET, _REST_WHILE_PODS_CHURN = 20, 4
_LONGEST_REST_SECONDS = 30


class _Published(NamedTuple):
    made: Pass
    version: str
    at: float
    seconds: float


_latest: dict[int, _Published] = {}


def pass_publish(*, cluster: Cluster, marks: CacheVersions) -> Pass:
    began = time.thread_time()
    made = make_pass(Cluster.objects.get(pk=cluster.pk), marks)  # The caller's may be older than the marks.
    if made.is_large:
        version = bulletin_publish(cluster=cluster, made=made)
        _latest[cluster.pk] = _Published(made, version, time.time(), time.thread_time() - began)
    else:
        _latest.pop(cluster.pk, None)
        if marks.bulletin or marks.foresight:
            publications_withdraw(cluster=cluster)
    return made


def latest_pass(cluster: Cluster, marks: CacheVersions) -> Pass | None:
    """The one that is published, if this process made it."""
    latest = _latest.get(cluster.pk)
    return latest.made if latest and latest.version == marks.bulletin else None


def pass_can_wait(cluster: Cluster, marks: CacheVersions) -> bool:
    latest = _latest.get(cluster.pk)
    if latest is None or latest.version != marks.bulletin:
        return False
    made, quiet = latest.made, latest.made.marks.inventory == marks.inventory
    rest = min(_LONGEST_REST_SECONDS, latest.seconds * (_REST_WHILE_QUIET if quiet else _REST_WHILE_PODS_CHURN))
    if not 0 <= time.time() - latest.at < rest or (made.marks.of_jobs, made.marks.stale) != (
        marks.of_jobs,
        marks.stale,
    ):
        return False
    if made.outlook.after.unbound_jobs > made.outlook.before.unbound_jobs:  # What it would start may still be queued.
        return False
    if quiet:  # No mark tells of a backoff that has ended, or of a job committed after one with a higher id.
        return jobs_in_line(cluster).count() == len(made.jobs)
    return not may_have_more_devices(
        made.standing.inventory.snapshot, load_inventory_snapshot(load_inventory(cluster)).snapshot
    )
