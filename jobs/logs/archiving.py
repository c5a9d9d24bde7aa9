"""The duty that moves logs from the database into files, holds each job to the size cap, and deletes old logs.

It is apart from the keeper so that a storage that hangs stops nobody from reading the cluster.
"""

import logging
import os
import secrets
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from django.conf import settings
from django.core.files.base import ContentFile
from django.core.files.storage import FileSystemStorage, storages
from django.db import Error as DatabaseError
from django.db import transaction
from django.db.models import F, Q
from django.utils import timezone

from jobs.logs import writing
from jobs.models import Log, LogPiece
from resources.models import Cluster

_RUN_SECONDS = 5
_EXPIRY_BATCH = 200
_FAILURES_TO_STOP = 3

logger = logging.getLogger(__name__)


def archive_logs(cluster: Cluster) -> None:
    logs = Log.objects.on(cluster).prefetch_related("attempt")
    ripe = logs.unexpired(archived=False).filter(
        Q(finished_at__isnull=False) | Q(size__gte=F("archived_size") + writing.FILE_BYTES)
    )
    _in_turns(_pack, sorted(ripe, key=lambda log: log.pk))
    if settings.BERTH_LOG_DAYS:
        old = logs.unexpired(archived=True).filter(
            finished_at__lt=timezone.now() - timedelta(days=settings.BERTH_LOG_DAYS)
        )
        _in_turns(_expire, old[:_EXPIRY_BATCH])


def _in_turns(step: Callable[[Log], bool], logs: Iterable[Log]) -> None:
    """A step for each log, and another while it returns True, so that one flood of output starves no other log."""
    turns, deadline, failures = deque(logs), time.monotonic() + _RUN_SECONDS, 0
    while turns and time.monotonic() < deadline and failures < _FAILURES_TO_STOP:
        log = turns.popleft()
        try:
            if step(log):
                turns.append(log)
        except DatabaseError:
            raise
        except Exception as error:  # Each storage has errors of its own.
            logger.error("The log storage failed: %s", error, extra={"job_id": log.attempt.job_id})
            failures += 1


def _pack(log: Log) -> bool:
    if _pack_one_file(log):
        _hold_to_cap(log.attempt.job_id)
        return True
    if log.finished_at:
        Log.objects.filter(pk=log.pk, archived_size=F("size")).update(archived=True)
    return False


def _pack_one_file(log: Log) -> bool:
    """Returns whether it did. The file is written first, so a crash leaves at worst a file that nothing names."""
    start = log.archived_size
    pieces = list(log.pieces.filter(file="", end__gt=start, start__lt=start + writing.FILE_BYTES))
    if not pieces or pieces[0].start != start:
        return False
    end = pieces[-1].end
    if end - start < writing.FILE_BYTES and not log.finished_at:
        return False
    name = file_write(log, start, b"".join(piece.content for piece in pieces))
    with transaction.atomic():
        current = Log.objects.select_for_update().get(pk=log.pk)
        # The last row may have grown since it was read.
        unchanged = current.archived_size == start and log.pieces.filter(end=end).exists()
        if unchanged:
            LogPiece.objects.filter(pk__in=[piece.pk for piece in pieces]).delete()
            LogPiece.objects.create(log=log, start=start, end=end, file=name)
            Log.objects.filter(pk=log.pk).update(archived_size=end)
    if unchanged:
        log.archived_size = end
    else:
        file_delete(name)
    return unchanged


def _hold_to_cap(job_id: int) -> None:
    """The longest log gives way first, so a quiet worker's share goes to the one that has something to say."""
    while True:
        logs = list(Log.objects.filter(attempt__job=job_id, expired=False))
        if sum(map(_stored, logs)) <= settings.BERTH_LOG_JOB_BYTES:
            return
        if not any(_cut_one_file(log) for log in sorted(logs, key=_stored, reverse=True)):
            return


def _stored(log: Log) -> int:
    return log.archived_size - (log.cut_to - log.cut_from)


def _cut_one_file(log: Log) -> bool:
    """Widen the gap in the middle on its longer side. A file's worth of the beginning and of the end always stays."""
    if _stored(log) <= 2 * writing.FILE_BYTES:
        return False
    spare = log.pieces.filter(start__gt=0, end__lte=log.archived_size - writing.FILE_BYTES)
    if not log.cut_to:
        piece = spare.filter(end__gt=log.archived_size // 2).first() or spare.last()
    else:
        before, after = spare.filter(end=log.cut_from).first(), spare.filter(end__gt=log.cut_to).first()
        piece = (before or after) if log.cut_from > log.archived_size - log.cut_to else (after or before)
    if piece is None:
        return False
    gap = {"cut_from": min(piece.start, log.cut_from or piece.start), "cut_to": max(piece.end, log.cut_to)}
    with transaction.atomic():
        won = Log.objects.filter(pk=log.pk, cut_from=log.cut_from, cut_to=log.cut_to).update(**gap)
        if won:
            LogPiece.objects.filter(pk=piece.pk).delete()
    if won:
        file_delete(piece.file)
    return True


def _expire(log: Log) -> bool:
    """Files first: a crash in between is then repaired by the next run."""
    folder_delete(log)
    with transaction.atomic():
        Log.objects.filter(pk=log.pk).update(expired=True)
        log.pieces.all().delete()
        if not log.attempt.logs.filter(expired=False).exists():
            log.attempt.masked_values.all().delete()
    return False


# The files behind kept logs, in the storage named `logs`.


def file_write(log: Log, start: int, content: bytes) -> str:
    """The name is new each time, so two writers never share a file, and one that was half written is never read."""
    storage = storages["logs"]
    name = storage.save(f"{_folder(log)}/{start:013}-{secrets.token_hex(4)}.log", ContentFile(content))
    if isinstance(storage, FileSystemStorage):  # The database is about to drop its copy.
        path = Path(storage.path(name))
        _sync(path)
        _sync(path.parent)
    return name


def file_read(name: str) -> bytes:
    with storages["logs"].open(name) as file:
        return bytes(file.read())


def file_delete(name: str) -> None:
    storages["logs"].delete(name)


def folder_delete(log: Log) -> None:
    """By listing, which also finds a file whose writer was killed before it could record it."""
    storage, folder = storages["logs"], _folder(log)
    with suppress(FileNotFoundError):
        for name in storage.listdir(folder)[1]:
            storage.delete(f"{folder}/{name}")
    if isinstance(storage, FileSystemStorage):
        with suppress(OSError):  # The job's folder goes with the last of its logs.
            storage.delete(folder)
            storage.delete(str(log.attempt.job_id))


def _folder(log: Log) -> str:
    return f"{log.attempt.job_id}/attempt-{log.attempt.number}-worker-{log.worker}"


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
