"""Every write that adds to a log. Bytes and cursor are committed together, so no byte is lost or doubled."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict
from typing import Any

from django.db import transaction
from django.db.models import F
from django.utils import timezone
from django.utils.translation import gettext as _

from core.tasks import Task, wake, wake_clusters
from jobs.manifests import CONTAINER, GIT_CONTAINER, Manifest
from jobs.models import Attempt, Log, LogPiece
from kube.logs import LogCursor, with_notice

FILE_BYTES = 1024 * 1024
BACKLOG_BYTES = 32 * FILE_BYTES  # The database takes this much of a log while the storage is down.
_SMALL_PIECE_BYTES = 8 * 1024
_BATCH_SIZE = 500


class VersionConflict(Exception):
    """Another writer has changed the log since this writer read it."""


def logs_open(attempts: Iterable[Attempt]) -> None:
    """Creates an empty log for each worker of these attempts, unless it exists."""
    logs = [
        Log(attempt=attempt, worker=index, container=name)
        for attempt in attempts
        for index, name in enumerate(
            _first_container(task) for task in attempt.manifest["spec"]["tasks"] for _i in range(task["replicas"])
        )
    ]
    Log.objects.bulk_create(logs, ignore_conflicts=True, batch_size=_BATCH_SIZE)


def has_room(log: Log) -> bool:
    if log.size - log.archived_size >= BACKLOG_BYTES:
        log.refresh_from_db(fields=["archived_size"])
    return log.size - log.archived_size < BACKLOG_BYTES


def log_append(log: Log, content: bytes, cursor: LogCursor) -> None:
    before = log.size
    _write(log, content, cursor=asdict(cursor), drained=False, failures=0)
    if log.size // FILE_BYTES > before // FILE_BYTES:
        wake(Task.PACK_LOGS, log.attempt.cluster_id)


def log_mark_drained(log: Log) -> None:
    _write(log, b"", drained=True)


def log_record_try(log: Log, *, failed: bool) -> None:
    log.tried_at = timezone.now()
    Log.objects.filter(pk=log.pk).update(tried_at=log.tried_at, failures=F("failures") + 1 if failed else 0)


def log_end_container(log: Log, *, whole: bool) -> None:
    """Moves on from the git clone's output to the program's, or finishes the log."""
    if log.container == CONTAINER:
        log_finish(log, whole=whole)
        return
    content, cursor = _build_ending(log, whole)
    fresh = LogCursor(mid_line=cursor.mid_line)
    _write(log, content, container=CONTAINER, cursor=asdict(fresh), drained=False, failures=0, tried_at=None)


def log_finish(log: Log, *, whole: bool) -> None:
    _write(log, _build_ending(log, whole)[0], finished_at=timezone.now())
    wake(Task.PACK_LOGS, log.attempt.cluster_id)
    if log.attempt.outcome and not log.attempt.ended_at:  # Its Volcano Job may have been kept for this log.
        wake(Task.TRACK, log.attempt.cluster_id)


def logs_give_up(workers: Mapping[Attempt, Collection[int]]) -> None:
    """Finishes the logs of pods that are stuck on a dead node, so that no reader waits for more.

    The caller is in a transaction. The number of queries does not grow with the number of logs.
    """
    stuck = {(attempt.pk, index) for attempt, indices in workers.items() for index in indices}
    unfinished = Log.objects.select_for_update().filter(attempt__in=list(workers), finished_at=None)
    logs = [log for log in unfinished.order_by("pk") if (log.attempt_id, log.worker) in stuck]
    endings = {log: content for log in logs if (content := _build_ending(log, log.drained)[0])}
    LogPiece.objects.bulk_create(
        (LogPiece(log=log, start=log.size, end=log.size + len(text), content=text) for log, text in endings.items()),
        batch_size=_BATCH_SIZE,
    )
    for added in {len(endings.get(log, b"")) for log in logs}:
        same_length = Log.objects.filter(pk__in=[log.pk for log in logs if len(endings.get(log, b"")) == added])
        same_length.update(finished_at=timezone.now(), version=F("version") + 1, size=F("size") + added)
    wake_clusters(Task.PACK_LOGS, (attempt.cluster_id for attempt in workers))


def logs_reconnect(attempt: Attempt) -> None:
    """Makes the attempt's followers reconnect. A connection to a node that was away can hang for minutes."""
    attempt.logs.filter(finished_at=None).update(version=F("version") + 1, failures=0)


def gap_notice() -> bytes:
    return _notice(_("Lines may be missing here: the node may have rotated the log before Berth read them."))


def _build_ending(log: Log, whole: bool) -> tuple[bytes, LogCursor]:
    cursor = LogCursor(**log.cursor)
    if whole:
        return b"", cursor
    return with_notice(cursor, _notice(_("Lines may be missing here: Berth could not read this log to its end.")))


def _notice(text: str) -> bytes:
    return f"[berth] {text}".encode()


def _first_container(task: Manifest) -> str:
    init_containers = task["template"]["spec"].get("initContainers", [])
    return GIT_CONTAINER if any(each["name"] == GIT_CONTAINER for each in init_containers) else CONTAINER


def _write(log: Log, content: bytes, **changes: Any) -> None:
    changes |= {"version": log.version + 1, "size": log.size + len(content)}
    with transaction.atomic():
        if not Log.objects.filter(pk=log.pk, version=log.version, finished_at=None).update(**changes):
            raise VersionConflict
        if content:
            _add_piece(log, content)
    for name, value in changes.items():
        setattr(log, name, value)


def _add_piece(log: Log, content: bytes) -> None:
    """Appends to the last row while that is small. Otherwise a slow log would have a row for each line."""
    last = log.pieces.filter(end=log.size, file="", start__gt=log.size - _SMALL_PIECE_BYTES).first()
    if last:
        log.pieces.filter(pk=last.pk).update(end=last.end + len(content), content=bytes(last.content) + content)
    else:
        LogPiece.objects.create(log=log, start=log.size, end=log.size + len(content), content=content)
