"""Background work, one runner for each duty and cluster at a time, by Celery or by the embedded server alike.

For these the lease only saves effort. Every duty is safe to repeat and to run twice at once.
"""

import logging
import os
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Self

from django.conf import settings
from django.db import Error as DatabaseError
from django.db import connection, transaction
from django.db.models import Q, QuerySet
from django.utils import timezone
from django.utils.module_loading import import_string
from kombu import Connection as Broker
from kombu.exceptions import OperationalError as BrokerError
from structlog.contextvars import bound_contextvars

from berth.celery import app
from resources import doorbell
from resources.models import Cluster, Duty

LEASE = timedelta(seconds=12)
_LONGEST_TURN_SECONDS = 20

logger = logging.getLogger(__name__)


class _Brokers(threading.local):
    """Each thread keeps its connection, as opening one costs several times as much as sending."""

    def __init__(self) -> None:
        self.by_process: dict[int, Broker] = {}  # Sockets must not be shared across a fork.


_brokers = _Brokers()


def wake(name: str, cluster_id: int) -> None:
    """Ask for a run soon after this transaction commits. If the request is lost, the timer stands behind it."""

    def ask() -> None:
        if not Duty.objects.filter(cluster_id=cluster_id, name=name, wanted=False).update(wanted=True):
            return
        if settings.REDIS_URL:
            send_duty(name, cluster_id)
        else:
            doorbell.ring()

    transaction.on_commit(ask, robust=True)


def duties_are_running() -> bool:
    """Anywhere. A fresh backup has leases too, so this waits to see whether any moves."""
    now, leases = timezone.now(), Duty.objects.order_by("pk").values_list("leased_until", "completed_at")
    before = list(leases)
    if not any(moment and moment > now - LEASE for moments in before for moment in moments):
        return False
    time.sleep(LEASE.total_seconds() / 2)
    return list(leases.all()) != before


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


def duty_run(name: str, cluster_id: int) -> None:
    """Run the duty, and again while it is wanted. Does nothing if someone else is at it."""
    cluster = Cluster.objects.filter(pk=cluster_id).first()
    if cluster is None:
        return
    work = import_string(settings.BERTH_DUTIES[name][0])
    turn_ends = time.monotonic() + _LONGEST_TURN_SECONDS
    if lease := Lease.take(name, cluster):
        with lease, bound_contextvars(duty=name, cluster=cluster.name):
            work(cluster)
            while not lease.let_go_unless_wanted() and time.monotonic() < turn_ends:
                work(cluster)


class Lease:
    """While entered it is renewed. `ended` is set once it is lost, or its holder is asked to stop."""

    def __init__(self, held: QuerySet[Duty]) -> None:
        self.ended = threading.Event()
        self.on_end: Callable[[], None] = lambda: None
        self._held, self._left = held, threading.Event()

    @classmethod
    def take(cls, name: str, cluster: Cluster) -> Self | None:
        duty, holder, now = (
            Duty.objects.get_or_create(cluster=cluster, name=name)[0],
            secrets.token_hex(8),
            timezone.now(),
        )
        if duty.leased_until and duty.leased_until >= now:
            return None
        free = Duty.objects.filter(Q(leased_until=None) | Q(leased_until__lt=now), pk=duty.pk)
        taken = free.update(holder=holder, leased_until=now + LEASE, wanted=False)
        return cls(Duty.objects.filter(pk=duty.pk, holder=holder)) if taken else None

    def __enter__(self) -> None:
        threading.Thread(target=self._renew, daemon=True).start()

    def __exit__(self, *_: object) -> None:
        if not self._left.is_set():
            self._left.set()
            self._held.update(holder="", leased_until=None)

    def end(self) -> None:
        self.ended.set()
        self.on_end()

    def is_held(self) -> bool:
        if not (held := self._held.exists()):
            self.end()
        return held

    def let_go_unless_wanted(self) -> bool:
        """After a run. Letting go only if not wanted closes the gap in which a wake-up would find the lease taken."""
        now = timezone.now()
        let_go = self._held.filter(wanted=False).update(holder="", leased_until=None, completed_at=now)
        if let_go or not self._held.update(wanted=False, completed_at=now):
            self._left.set()
        return self._left.is_set()

    def _renew(self) -> None:
        while not self._left.wait(LEASE.total_seconds() / 3):
            with suppress(DatabaseError):
                if not self._held.update(leased_until=timezone.now() + LEASE):
                    self.end()
            connection.close()
