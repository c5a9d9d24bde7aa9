"""Runs the duties on threads, for a site without Celery."""

import logging
import threading
import time

from django.conf import settings
from django.db import Error as DatabaseError
from django.db import connection
from django.db.models import Q
from django.utils import timezone

from resources.duties import duty_run
from resources.models import Cluster, Duty

_TICK_SECONDS = 0.1
_FINISH_SECONDS = 3

logger = logging.getLogger(__name__)


def run_duties(stop: threading.Event) -> None:
    runs: dict[tuple[str, int], tuple[float, threading.Thread]] = {}
    while not stop.wait(_TICK_SECONDS):
        try:
            clusters = list(Cluster.objects.values_list("pk", flat=True))
            free = Q(leased_until=None) | Q(leased_until__lt=timezone.now())
            wanted = set(Duty.objects.filter(free, wanted=True).values_list("name", "cluster_id"))
        except DatabaseError as error:
            logger.warning("The database did not answer: %s", error)
            connection.close()
            stop.wait(2)
            continue
        for key in ((name, cluster) for name in settings.BERTH_DUTIES for cluster in clusters):
            if key in runs:
                began, thread = runs[key]
                due = key in wanted or time.monotonic() - began >= settings.BERTH_DUTIES[key[0]][1]
                if thread.is_alive() or not due:
                    continue
            runs[key] = time.monotonic(), threading.Thread(target=_run, args=key, daemon=True)
            runs[key][1].start()
    # Finishing lets go of the leases, so that the next start need not wait them out.
    deadline = time.monotonic() + _FINISH_SECONDS
    for _, thread in runs.values():
        thread.join(max(0, deadline - time.monotonic()))


def _run(name: str, cluster_id: int) -> None:
    try:
        duty_run(name, cluster_id)
    except Exception:
        logger.exception("Background work %r failed; it will run again", name)
    finally:
        connection.close()
