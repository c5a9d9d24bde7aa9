"""Background work, one runner for each duty and cluster at a time, by Celery or by the embedded server alike.

Unlike a standing duty's, this lease only saves effort: each duty is safe to repeat and to run twice at once.
"""

import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Self

from django.conf import settings
from django.db import Error as DatabaseError
from django.db import connection
from django.db.models import Q, QuerySet
from django.utils import timezone
from django.utils.module_loading import import_string
from structlog.contextvars import bound_contextvars

from resources.duties.pause import duty_may_run
from resources.duties.waking import wake
from resources.models import Cluster, Duty

LEASE = timedelta(seconds=12)
_LONGEST_TURN_SECONDS = 20


def duties_are_running() -> bool:
    """Anywhere. A fresh backup has leases too, so this waits to see whether any moves."""
    now, leases = timezone.now(), Duty.objects.order_by("pk").values_list("leased_until", "completed_at")
    before = list(leases)
    if not any(moment and moment > now - LEASE for moments in before for moment in moments):
        return False
    time.sleep(LEASE.total_seconds() / 2)
    return list(leases.all()) != before


def duty_run(name: str, cluster_id: int) -> None:
    """Run the duty, and again while it is wanted. Does nothing if someone else is at it."""
    cluster = Cluster.objects.filter(pk=cluster_id).first()
    if cluster is None:
        return
    work = import_string(settings.BERTH_DUTIES[name][0])
    turn_ends = time.monotonic() + _LONGEST_TURN_SECONDS
    if lease := Lease.take(name, cluster):
        with lease, bound_contextvars(duty=name, cluster=cluster.name):
            while True:
                if not duty_may_run(name, cluster):
                    return
                work(cluster)
                if lease.let_go_unless_wanted():
                    return
                if time.monotonic() >= turn_ends:
                    break
        wake(name, cluster_id)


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
