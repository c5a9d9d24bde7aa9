"""Follows running containers on threads that outlive the duty's run, so that no worker slot waits for a job.

They are daemons and hold nothing that matters: if the process dies their leases lapse, and the next run of the duty,
in any process, goes on from each log's bookmark.
"""

import logging
import threading
import time
from datetime import timedelta

from django.db import Error as DatabaseError
from django.db import connection
from django.db.models import Q
from django.utils import timezone

from jobs.logs.records import Overtaken, log_mark_drained, log_record_try
from jobs.logs.transfer import Transfer
from jobs.models import Log

LEASE = timedelta(seconds=12)
SAVE_SECONDS = 1.0

logger = logging.getLogger(__name__)


class Followers:
    """This process's. One thread saves for all of them, and ends with the last."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._transfers: list[Transfer] = []
        self._news = threading.Event()
        self._saver: threading.Thread | None = None

    def __len__(self) -> int:
        return len(self._transfers)

    def add(self, transfer: Transfer) -> None:
        """Does nothing if somebody else has just begun to follow that log."""
        now = timezone.now()
        free = Log.objects.filter(Q(followed_until=None) | Q(followed_until__lt=now), pk=transfer.log.pk)
        if not free.update(followed_until=now + LEASE):
            return
        transfer.start(follow=True, news=self._news)
        with self._lock:
            self._transfers.append(transfer)
            if self._saver is None:
                self._saver = threading.Thread(target=self._save_while_any, name="log-saver", daemon=True)
                self._saver.start()

    def _save_while_any(self) -> None:
        renew_at = 0.0
        while transfers := self._current():
            self._news.wait(SAVE_SECONDS)
            self._news.clear()
            try:
                for transfer in transfers:
                    if time.monotonic() >= renew_at:
                        self._renew()
                        renew_at = time.monotonic() + LEASE.total_seconds() / 3
                    self._save(transfer)
            except DatabaseError as error:  # The buffers keep what was not saved.
                logger.warning("The database did not take logs: %s", error)
                connection.close()
                time.sleep(SAVE_SECONDS)
        connection.close()

    def _current(self) -> list[Transfer]:
        with self._lock:
            if not self._transfers:
                self._saver = None
            return list(self._transfers)

    def _renew(self) -> None:
        with self._lock:
            now, transfers = timezone.now(), list(self._transfers)
        logs = Log.objects.filter(pk__in=[transfer.log.pk for transfer in transfers])
        logs.update(followed_until=now + LEASE, tried_at=now)
        versions = dict(logs.values_list("pk", "version"))
        for transfer in transfers:
            if versions.get(transfer.log.pk) != transfer.log.version:  # A silent one would never notice by itself.
                transfer.cancel()

    def _save(self, transfer: Transfer) -> None:
        try:
            if not transfer.save():
                return
            if transfer.saw_pod_go:
                log_mark_drained(transfer.log)
            log_record_try(transfer.log, failed=transfer.error is not None)
        except Overtaken:
            pass
        except DatabaseError:
            raise
        except Exception:
            logger.exception("Cannot keep the log %s", transfer.log)
        transfer.cancel()
        with self._lock:
            self._transfers.remove(transfer)
        Log.objects.filter(pk=transfer.log.pk).update(followed_until=None)


followers = Followers()
