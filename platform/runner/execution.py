"""Runs one task on one cluster under its lease. Celery's workers and the embedded server both call this module."""

import logging
import sys
import threading
import time

from django.db import connection
from structlog.contextvars import bound_contextvars

from core.tasks import Task, wake
from resources.models import Cluster, Heartbeat, Inventory
from resources.pause import is_current, pause_cause
from runner.leases import DatabaseLease
from runner.registry import TASKS, TaskSpec

STOP_SECONDS = 3  # How long a process that is stopping waits for its tasks to return.
_MAX_REPEAT_SECONDS = 20
_SWITCH_SECONDS = 0.0003

logger = logging.getLogger(__name__)


def switch_threads_sooner(**signal_details: object) -> None:
    """Keeps a task that computes from delaying the others, in a process that runs tasks on threads.

    After each query, a thread waits for the interpreter's lock for up to the switch interval, which is 5 ms by default.
    """
    sys.setswitchinterval(_SWITCH_SECONDS)


def run_task(task: Task, cluster_id: int) -> None:
    """Runs a periodic task, or starts a long-running one. Returns at once if another worker holds the lease."""
    cluster = Cluster.objects.filter(pk=cluster_id).first()
    if cluster is None or not (lease := DatabaseLease.acquire(task, cluster)):
        return
    if TASKS[task].long_running:
        long_running_tasks.start(task, cluster, lease)
    else:
        _run_while_requested(task, cluster, lease)


def run_serially_if_unreachable(task: Task, cluster_id: int) -> None:
    """Keeps an unreachable cluster from occupying all of Celery's general workers.

    While its inventory is stale or its last listing failed, the tasks that call it share one more lease. A task that
    does not get that lease is skipped, and its timer brings it back.
    """
    inventories = Inventory.objects.filter(cluster=cluster_id).select_related("cluster")
    inventory = inventories.first() if TASKS[task].calls_cluster else None
    if inventory is None or not (inventory.error or inventory.stale):
        run_task(task, cluster_id)
    elif lease := DatabaseLease.acquire("unanswered", inventory.cluster):
        with lease:
            run_task(task, cluster_id)


def _run_while_requested(task: Task, cluster: Cluster, lease: DatabaseLease) -> None:
    """For a periodic task the lease only saves effort, since the task is safe to run twice at once."""
    spec, deadline = TASKS[task], time.monotonic() + _MAX_REPEAT_SECONDS
    with lease, bound_contextvars(duty=task.value, cluster=cluster.name):
        while True:
            if not _may_run(spec, cluster):
                return
            spec.function(cluster)
            if lease.release_unless_requested():
                return
            if time.monotonic() >= deadline:
                break
    wake(task, cluster.pk)  # Another run is due, but other tasks get a chance at this worker first.


def _may_run(spec: TaskSpec, cluster: Cluster) -> bool:
    if spec.runs_while_paused and not spec.waits_for_heartbeat:
        return True
    if pause_cause():
        return spec.runs_while_paused
    compared_at = Heartbeat.objects.filter(cluster=cluster).values_list("tried_at", flat=True)
    return not spec.waits_for_heartbeat or is_current(compared_at.first())


class LongRunningTasks:
    """The long-running tasks whose leases this process has won, each on a thread of its own.

    The Celery task that starts one returns at once. The work therefore meets no time limit, occupies no slot of the
    worker, and leaves Redis nothing to lose or to deliver again.
    """

    def __init__(self) -> None:
        self.threads: dict[DatabaseLease, threading.Thread] = {}

    def start(self, task: Task, cluster: Cluster, lease: DatabaseLease) -> None:
        name = f"{task}-{cluster}"
        thread = threading.Thread(target=self._run, args=(task, cluster, lease), name=name, daemon=True)
        self.threads[lease] = thread
        thread.start()

    def stop(self) -> None:
        """The tasks release their leases as they return, so that another process can take over without waiting."""
        threads, deadline = self.threads.copy(), time.monotonic() + STOP_SECONDS
        for lease in threads:
            lease.end()
        for thread in threads.values():
            if thread.is_alive():
                thread.join(max(0, deadline - time.monotonic()))

    def _run(self, task: Task, cluster: Cluster, lease: DatabaseLease) -> None:
        try:
            with lease:
                TASKS[task].function(cluster, lease)
        except Exception:
            logger.exception("Background work %r failed; it will start again", task.value)
        finally:
            connection.close()
            del self.threads[lease]


long_running_tasks = LongRunningTasks()
