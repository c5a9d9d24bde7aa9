"""Runs the background tasks through Celery. Beat sends `start_duty`, which sends one `run_duty` for each cluster."""

import logging
import os
import threading
from typing import Any

from celery import Celery, current_app, shared_task, signals
from django.db import close_old_connections
from kombu import Connection as Broker
from kombu.exceptions import OperationalError as BrokerError

from core.tasks import Task
from resources.models import Cluster
from runner.execution import long_running_tasks, run_serially_if_unreachable, switch_threads_sooner
from runner.registry import DEFAULT_QUEUE, TASKS, dedicated_queues

# Messages that wait in Redis during an upgrade carry these names, so they must not change.
_START, _RUN = "resources.tasks.start_duty", "resources.tasks.run_duty"

logger = logging.getLogger(__name__)


def configure(app: Celery) -> None:
    """Derives the queues and beat's schedule from the registry. A worker without --queues serves every queue."""
    queues = (DEFAULT_QUEUE, *dedicated_queues())
    app.conf.task_queues = {name: {"exchange": name, "routing_key": name} for name in queues}
    app.conf.beat_schedule = {
        task.value: {"task": _START, "args": [task.value], "schedule": spec.period, "options": _send_options(task)}
        for task, spec in TASKS.items()
    }
    signals.task_prerun.connect(_close_old_connections)
    signals.worker_init.connect(switch_threads_sooner)
    signals.worker_shutdown.connect(_stop_long_running_tasks)  # A pool of threads sends this signal.
    signals.worker_process_shutdown.connect(_stop_long_running_tasks)  # A pool of processes sends this one.


@shared_task(name=_START)
def start_duty(name: str) -> None:
    """Each cluster gets a message of its own, so that a slow cluster delays no other."""
    for cluster_id in Cluster.objects.values_list("pk", flat=True):
        send_task(Task(name), cluster_id)


@shared_task(name=_RUN)
def run_duty(name: str, cluster_id: int) -> None:
    run_serially_if_unreachable(Task(name), cluster_id)


class _Brokers(threading.local):
    """Each thread keeps its connection to Redis, as opening one costs several times as much as sending."""

    def __init__(self) -> None:
        self.by_process: dict[int, Broker] = {}  # Sockets must not be shared across a fork.


_brokers = _Brokers()


def send_task(task: Task, cluster_id: int) -> None:
    """Queues one run. If Redis is down the message is dropped, and the task's timer makes up for it later."""
    brokers, process = _brokers.by_process, os.getpid()
    if process not in brokers:
        brokers[process] = current_app.connection_for_write(transport_options={"max_retries": 0, "socket_timeout": 1})
    try:
        arguments = (task.value, cluster_id)
        current_app.send_task(_RUN, arguments, retry=False, connection=brokers[process], **_send_options(task))
    except BrokerError as error:
        logger.warning("Redis did not take a wake-up: %s", error)
        brokers.pop(process).collect()


def _send_options(task: Task) -> dict[str, Any]:
    return {"queue": TASKS[task].queue, "expires": TASKS[task].period * 2}


def _close_old_connections(**details: Any) -> None:
    close_old_connections()


def _stop_long_running_tasks(**details: Any) -> None:
    long_running_tasks.stop()
