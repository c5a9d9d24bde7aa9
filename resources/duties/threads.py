"""Runs the duties on threads, for a site without Celery."""

import logging
import threading
import time

from django.conf import settings
from django.db import Error as DatabaseError
from django.db import close_old_connections, connection
from django.db.models import Q
from django.utils import timezone

from resources.duties import doorbell
from resources.duties.leases import duty_run
from resources.duties.standing import standing_duties_stop, standing_duty_start
from resources.duties.waking import period_of
from resources.models import Cluster, Duty

_LOOK_SECONDS = 1  # For new clusters, and for wake-ups that did not ring.
_FINISH_SECONDS = 3

logger = logging.getLogger(__name__)


def run_duties(stop: threading.Event) -> None:
    """To have it notice `stop` at once, ring the doorbell."""
    runners: dict[tuple[str, int], _Runner] = {}
    with doorbell.listening() as await_ring:
        while not stop.is_set():
            try:
                _dispatch(runners)
            except DatabaseError as error:
                logger.warning("The database did not answer: %s", error)
                connection.close()
                stop.wait(2)
            await_ring(_LOOK_SECONDS)
    # Finishing lets go of the leases, so that the next start need not wait them out.
    deadline = time.monotonic() + _FINISH_SECONDS
    for runner in runners.values():
        runner.dismiss()
    for runner in runners.values():
        runner.join(max(0, deadline - time.monotonic()))
    standing_duties_stop()
    connection.close()


def _dispatch(runners: dict[tuple[str, int], "_Runner"]) -> None:
    names = (*settings.BERTH_STANDING_DUTIES, *settings.BERTH_DUTIES)
    keys = [(name, cluster) for cluster in Cluster.objects.values_list("pk", flat=True) for name in names]
    free = Q(leased_until=None) | Q(leased_until__lt=timezone.now())
    wanted = set(Duty.objects.filter(free, wanted=True).values_list("name", "cluster_id"))
    for key in runners.keys() - keys:
        runners.pop(key).dismiss()
    for key in keys:
        if key not in runners:
            runners[key] = _Runner(*key)
            runners[key].start()
        elif key in wanted:
            runners[key].woken.set()


class _Runner(threading.Thread):
    """One duty on one cluster. It keeps its connection: opening one costs more than an idle run."""

    def __init__(self, duty: str, cluster_id: int) -> None:
        super().__init__(name=f"{duty}-{cluster_id}", daemon=True)
        self.woken = threading.Event()
        self._duty, self._cluster_id, self._dismissed = duty, cluster_id, False

    def dismiss(self) -> None:
        self._dismissed = True
        self.woken.set()

    def run(self) -> None:
        run = standing_duty_start if self._duty in settings.BERTH_STANDING_DUTIES else duty_run
        while not self._dismissed:
            due = time.monotonic() + period_of(self._duty)
            try:
                close_old_connections()
                run(self._duty, self._cluster_id)
            except Exception:
                logger.exception("Background work %r failed; it will run again", self._duty)
                connection.close()
            self.woken.wait(max(0, due - time.monotonic()))
            self.woken.clear()
        connection.close()
