"""Duties that go on until they are stopped, each on a thread of the process that won its lease.

The task that starts one returns at once. So it meets no time limit, Redis has nothing to deliver again or to lose, and
it pins no slot of a worker, whatever its pool and however many clusters there are.
"""

import logging
import threading
import time

from django.conf import settings
from django.db import connection
from django.utils.module_loading import import_string

from resources.duties.leases import Lease
from resources.models import Cluster

_FINISH_SECONDS = 3

logger = logging.getLogger(__name__)

_running: dict[Lease, threading.Thread] = {}


def standing_duty_start(name: str, cluster_id: int) -> None:
    """Does nothing if someone is at it."""
    cluster = Cluster.objects.filter(pk=cluster_id).first()
    if cluster and (lease := Lease.take(name, cluster)):
        thread = threading.Thread(target=_run, args=(name, cluster, lease), name=f"{name}-{cluster}", daemon=True)
        _running[lease] = thread
        thread.start()


def standing_duties_stop() -> None:
    """Those of this process. They let go of their leases, so that another can take over without waiting."""
    running, deadline = _running.copy(), time.monotonic() + _FINISH_SECONDS
    for lease in running:
        lease.end()
    for thread in running.values():
        if thread.is_alive():
            thread.join(max(0, deadline - time.monotonic()))


def _run(name: str, cluster: Cluster, lease: Lease) -> None:
    try:
        with lease:
            import_string(settings.BERTH_STANDING_DUTIES[name][0])(cluster, lease)
    except Exception:
        logger.exception("Background work %r failed; it will start again", name)
    finally:
        connection.close()
        del _running[lease]
