"""Asks for a duty to run before its timer would."""

import logging
import os
import threading

from django.conf import settings
from django.db import transaction
from kombu import Connection as Broker
from kombu.exceptions import OperationalError as BrokerError

from berth.celery import app
from resources.duties import doorbell
from resources.models import Duty

logger = logging.getLogger(__name__)


class _Brokers(threading.local):
    """Each thread keeps its connection, as opening one costs several times as much as sending."""

    def __init__(self) -> None:
        self.by_process: dict[int, Broker] = {}  # Sockets must not be shared across a fork.


_brokers = _Brokers()


def wake(name: str, cluster_id: int) -> None:
    """Ask for a run soon after this transaction commits. If the request is lost, the timer runs it anyway."""

    def ask() -> None:
        if not Duty.objects.filter(cluster_id=cluster_id, name=name, wanted=False).update(wanted=True):
            return
        if settings.REDIS_URL:
            send_duty(name, cluster_id)
        else:
            doorbell.ring()

    transaction.on_commit(ask, robust=True)


def period_of(name: str) -> float:
    return (settings.BERTH_DUTIES | settings.BERTH_STANDING_DUTIES)[name][1]


def send_duty(name: str, cluster_id: int) -> None:
    brokers, process = _brokers.by_process, os.getpid()
    if process not in brokers:
        brokers[process] = app.connection_for_write(transport_options={"max_retries": 0, "socket_timeout": 1})
    task, queue, expires = "resources.tasks.run_duty", settings.BERTH_DUTY_QUEUES.get(name), period_of(name) * 2
    try:
        app.send_task(task, (name, cluster_id), queue=queue, expires=expires, retry=False, connection=brokers[process])
    except BrokerError as error:
        logger.warning("Redis did not take a wake-up: %s", error)
        brokers.pop(process).collect()
