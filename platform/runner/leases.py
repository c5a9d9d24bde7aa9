"""Expiring leases, by which only one process at a time runs a task on a cluster."""

import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from django.db import Error as DatabaseError
from django.db import connection
from django.db.models import Q, QuerySet
from django.utils import timezone

from core.database import without_flushing
from core.tasks import LEASE_DURATION
from resources.models import Cluster, TaskState


def tasks_are_running() -> bool:
    """Returns whether any process runs tasks. A fresh backup has leases too, so this waits to see one renewed."""
    now, leases = timezone.now(), TaskState.objects.order_by("pk").values_list("leased_until", "completed_at")
    before = list(leases)
    if not any(moment and moment > now - LEASE_DURATION for moments in before for moment in moments):
        return False
    time.sleep(LEASE_DURATION.total_seconds() / 2)
    return list(leases.all()) != before


def unleased_tasks() -> QuerySet[TaskState]:
    return TaskState.objects.filter(Q(leased_until=None) | Q(leased_until__lt=timezone.now()))


class DatabaseLease:
    """A thread renews the lease inside a `with` block. `ended` is set if it is lost or its holder is asked to stop."""

    def __init__(self, held: QuerySet[TaskState]) -> None:
        self.ended = threading.Event()
        self.on_end: Callable[[], None] = lambda: None
        self._held, self._released = held, threading.Event()

    @classmethod
    @without_flushing()
    def acquire(cls, name: str, cluster: Cluster) -> Self | None:
        """Returns None if another worker holds the lease."""
        state = TaskState.objects.get_or_create(cluster=cluster, name=name)[0]
        holder, now = secrets.token_hex(8), timezone.now()
        if state.leased_until and state.leased_until >= now:
            return None
        free = unleased_tasks().filter(pk=state.pk)
        acquired = free.update(holder=holder, leased_until=now + LEASE_DURATION, run_requested=False)
        return cls(TaskState.objects.filter(pk=state.pk, holder=holder)) if acquired else None

    def __enter__(self) -> None:
        threading.Thread(target=self._renew, daemon=True).start()

    def __exit__(self, *_: object) -> None:
        if not self._released.is_set():
            self._released.set()
            self._held.update(holder="", leased_until=None)

    def end(self) -> None:
        self.ended.set()
        self.on_end()

    def is_held(self) -> bool:
        if not (held := self._held.exists()):
            self.end()
        return held

    @without_flushing()
    def release_unless_requested(self) -> bool:
        """Records a completed run. Returns False, and keeps the lease, if another run has been requested.

        The check and the release are one statement. A wake-up between the two would find the lease taken, and be lost.
        """
        now = timezone.now()
        released = self._held.filter(run_requested=False).update(holder="", leased_until=None, completed_at=now)
        if released or not self._held.update(run_requested=False, completed_at=now):
            self._released.set()
        return self._released.is_set()

    def _renew(self) -> None:
        while not self._released.wait(LEASE_DURATION.total_seconds() / 3):
            with suppress(DatabaseError):
                if not self._held.update(leased_until=timezone.now() + LEASE_DURATION):
                    self.end()
            connection.close()
