"""Keeps the background work of a restored or copied database away from the clusters, the log storage and the mail.

`jobs.restore.heartbeat` finds out whether a cluster has changed without this database. This module stores and
reads that verdict, and `runner.execution` skips tasks accordingly.
"""

from datetime import datetime, timedelta
from enum import StrEnum
from pathlib import Path

from django.db import connection
from django.utils import timezone

from kube.client import Connection, connect
from kube.errors import Unavailable
from resources.models import Cluster, Heartbeat, Installation, installation_key

_STARTED_AT = timezone.now()
_TRUSTED_FOR = timedelta(seconds=60)  # This is longer than a call to an unreachable cluster takes.


class PauseCause(StrEnum):
    BEHIND = "behind"  # A cluster has changed without this database.
    MOVED = "moved"  # The database is not where it was last used.


def pause_cause() -> PauseCause | None:
    stored = Installation.objects.filter(pk=1).values_list("paused", "database_address", "database_server").first()
    if stored is None:
        return None
    paused, address, server = stored
    if paused:
        return PauseCause.BEHIND
    # After a failover only the server differs, and through a new name or a proxy only the address.
    moved = address and address != _database_address() and not (server and server == _database_server())
    return PauseCause.MOVED if moved else None


def pause_begin() -> bool:
    """Returns False if the site was already paused for being behind."""
    return bool(Installation.objects.filter(key=installation_key(), paused=False).update(paused=True))


def pause_end() -> None:
    Installation.objects.filter(paused=True).update(paused=False)
    database_location_store()


def database_location_store() -> None:
    location = {"database_address": _database_address(), "database_server": _database_server()}
    if elsewhere := Installation.objects.filter(key=installation_key()).exclude(**location):
        elsewhere.update(**location)


def connect_for_writes(cluster: Cluster) -> Connection:
    """Tasks run while a cluster is unreachable. Once it is back, the heartbeat must compare it before any write."""
    heartbeat = Heartbeat.objects.filter(cluster=cluster).exclude(tried_at=None).first()
    if heartbeat and not is_current(heartbeat.confirmed_at):
        raise Unavailable("the cluster has not been compared with the database yet")
    return connect(cluster.kubeconfig)


def is_current(moment: datetime | None) -> bool:
    """A time from before this process started does not count, as it may have been copied with the database."""
    return moment is not None and moment >= max(_STARTED_AT, timezone.now() - _TRUSTED_FOR)


def _database_address() -> str:
    database = connection.settings_dict
    if connection.vendor == "sqlite":
        # The inode is of no use here. It can change when a container restarts, or its volume is mounted again.
        return str(Path(database["NAME"]).resolve())
    return f"{database['HOST']}:{database['PORT'] or 3306}/{database['NAME']}"


def _database_server() -> str:
    if connection.vendor == "sqlite":
        return ""
    with connection.cursor() as cursor:
        cursor.execute("SELECT @@hostname, @@port, DATABASE()")
        return "{}:{}/{}".format(*cursor.fetchone())
