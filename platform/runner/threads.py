"""Runs the background tasks on threads of `berth-admin serve`, for a site without Redis."""

import logging
import threading
import time

from django.db import Error as DatabaseError
from django.db import close_old_connections, connection

from core.tasks import Task
from resources.models import Cluster
from runner.execution import STOP_SECONDS, long_running_tasks, run_task, switch_threads_sooner
from runner.leases import unleased_tasks
from runner.registry import TASKS
from runner.wakeups import listen_on_pipe

_POLL_SECONDS = 1  # Polling finds new clusters, and wake-ups that did not come through the pipe.

logger = logging.getLogger(__name__)


def run_tasks(stop: threading.Event) -> None:
    """Returns after `stop` is set. Call `notify_pipe` after setting it, to have it noticed at once."""
    switch_threads_sooner()
    threads: dict[tuple[Task, int], _TaskThread] = {}
    with listen_on_pipe() as wait_for_wakeup:
        while not stop.is_set():
            try:
                _dispatch(threads)
            except DatabaseError as error:
                logger.warning("The database did not answer: %s", error)
                connection.close()
                stop.wait(2)
            wait_for_wakeup(_POLL_SECONDS)
    # Tasks that finish release their leases, so that the next start need not wait for those to expire.
    deadline = time.monotonic() + STOP_SECONDS
    for thread in threads.values():
        thread.stop()
    for thread in threads.values():
        thread.join(max(0, deadline - time.monotonic()))
    long_running_tasks.stop()
    connection.close()


def _dispatch(threads: dict[tuple[Task, int], "_TaskThread"]) -> None:
    """Keeps one thread for each task and cluster, and wakes those for which a run is requested."""
    keys = [(task, cluster) for cluster in Cluster.objects.values_list("pk", flat=True) for task in TASKS]
    requested = set(unleased_tasks().filter(run_requested=True).values_list("name", "cluster_id"))
    for key in threads.keys() - keys:
        threads.pop(key).stop()
    for key in keys:
        if key not in threads:
            threads[key] = _TaskThread(*key)
            threads[key].start()
        elif key in requested:
            threads[key].woken.set()


class _TaskThread(threading.Thread):
    """Runs one task on one cluster. It keeps its database connection, as opening one costs more than an idle run."""

    def __init__(self, task: Task, cluster_id: int) -> None:
        super().__init__(name=f"{task}-{cluster_id}", daemon=True)
        self.woken = threading.Event()
        self._task, self._cluster_id, self._stopping = task, cluster_id, False

    def stop(self) -> None:
        self._stopping = True
        self.woken.set()

    def run(self) -> None:
        while not self._stopping:
            due = time.monotonic() + TASKS[self._task].period
            try:
                close_old_connections()
                run_task(self._task, self._cluster_id)
            except Exception:
                logger.exception("Background work %r failed; it will run again", self._task.value)
                connection.close()
            self.woken.wait(max(0, due - time.monotonic()))
            self.woken.clear()
        connection.close()
