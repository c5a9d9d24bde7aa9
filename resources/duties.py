"""Background work, one runner for each duty and cluster at a time, by Celery or by the embedded server alike.

The lease only saves effort. Every duty is safe to repeat and to run twice at once.
"""

import logging
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from django.conf import settings
from django.db import DatabaseError, connection, transaction
from django.db.models import Q, QuerySet
from django.utils import timezone
from django.utils.module_loading import import_string
from kombu.exceptions import OperationalError as BrokerError

from berth.celery import app
from resources.models import Cluster, Duty

LEASE = timedelta(seconds=12)
_LONGEST_TURN_SECONDS = 20

logger = logging.getLogger(__name__)


def wake(name: str, cluster_id: int) -> None:
    """Ask for a run soon after this transaction commits. If the request is lost, the timer stands behind it."""

    def ask() -> None:
        newly_wanted = Duty.objects.filter(cluster_id=cluster_id, name=name, wanted=False).update(wanted=True)
        if newly_wanted and settings.REDIS_URL:
            send_duty(name, cluster_id)

    transaction.on_commit(ask, robust=True)


def send_duty(name: str, cluster_id: int) -> None:
    _, every = settings.BERTH_DUTIES[name]
    try:
        with app.connection_for_write(transport_options={"max_retries": 0, "socket_timeout": 1}) as broker:
            task = "resources.tasks.run_duty"
            app.send_task(task, (name, cluster_id), expires=every * 2, retry=False, connection=broker)
    except BrokerError as error:
        logger.warning("Redis did not take a wake-up: %s", error)


def duty_run(name: str, cluster_id: int) -> None:
    """Run the duty, and again while it is wanted. Does nothing if someone else is at it."""
    cluster = Cluster.objects.filter(pk=cluster_id).first()
    if cluster is None:
        return
    work = import_string(settings.BERTH_DUTIES[name][0])
    turn_ends = time.monotonic() + _LONGEST_TURN_SECONDS
    with _lease(Duty.objects.get_or_create(cluster=cluster, name=name)[0]) as held:
        while held is not None:
            work(cluster)
            # Letting go only if not wanted closes the gap in which a wake-up would find the lease taken.
            if held.filter(wanted=False).update(holder="", leased_until=None) or not held.update(wanted=False):
                return
            if time.monotonic() > turn_ends:
                return


@contextmanager
def _lease(duty: Duty) -> Iterator[QuerySet[Duty] | None]:
    holder, now = secrets.token_hex(8), timezone.now()
    free = Duty.objects.filter(Q(leased_until=None) | Q(leased_until__lt=now), pk=duty.pk)
    if not free.update(holder=holder, leased_until=now + LEASE, wanted=False):
        yield None
        return
    held, done = Duty.objects.filter(pk=duty.pk, holder=holder), threading.Event()
    threading.Thread(target=_renew, args=(held, done), daemon=True).start()
    try:
        yield held
    finally:
        done.set()
        if held.exists():
            held.update(holder="", leased_until=None)


def _renew(held: QuerySet[Duty], done: threading.Event) -> None:
    while not done.wait(LEASE.total_seconds() / 3):
        with suppress(DatabaseError):
            held.update(leased_until=timezone.now() + LEASE)
        connection.close()
