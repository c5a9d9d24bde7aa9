"""Reads a log by the page or whole, from the database and the storage. It never calls the cluster."""

import codecs
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from django.utils.translation import gettext as _

from accounts.models import User
from core.errors import BerthError, InvalidField, Unavailable
from core.spooling import in_blocks
from jobs.logs.archiving import file_read
from jobs.logs.masking import Mask, load_mask
from jobs.manifests import pod_names
from jobs.models import Attempt, Job, Log, LogPiece

PAGE_BYTES = 1024 * 1024

logger = logging.getLogger(__name__)


class LogExpired(BerthError):
    status = 410

    def __init__(self) -> None:
        super().__init__("log_expired", _("This log has expired and was deleted."))


@dataclass(frozen=True)
class LogPage:
    """Offsets count bytes. `complete` means that nothing will ever follow `next_offset`."""

    attempt: int | None
    worker: int
    text: str
    offset: int
    next_offset: int
    size: int
    complete: bool


@dataclass(frozen=True)
class LogDownload:
    filename: str
    blocks: Iterator[bytes]


def log_page(
    *,
    job: Job,
    reader: User,
    attempt_number: int | None = None,
    worker: int | None = None,
    offset: int | None = None,
    tail: int | None = None,
) -> LogPage:
    """Reads one page. The defaults are the latest attempt, and its failed worker or else its first."""
    attempt, worker, log = _select_log(job, attempt_number, worker)
    size = log.size if log else 0
    start = offset if offset is not None else 0 if tail is None else max(0, size - tail)
    if attempt is None or log is None:
        number = attempt.number if attempt else None
        return LogPage(number, worker, "", start, start, 0, complete=attempt is None and job.finished)

    parts = list(_masked_parts(log, start, min(size, start + PAGE_BYTES), load_mask(attempt, reader=reader)))
    content, end = b"".join(part for part, _end in parts), parts[-1][1] if parts else start
    if end < size <= start + PAGE_BYTES and not log.finished_at:
        size = end  # The rest is held back, and a client that saw it coming would ask again without a pause.
    if offset is None and start:  # A tail may begin within a character.
        partial = next((index for index, byte in enumerate(content[:3]) if byte & 0xC0 != 0x80), len(content[:3]))
        content, start = content[partial:], start + partial
    complete = log.finished_at is not None and attempt.ended_at is not None and end >= size
    # A character that the page cuts in two is left for the next page.
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    text = decoder.decode(content, final=complete)
    return LogPage(attempt.number, worker, text, start, end - len(decoder.getstate()[0]), size, complete)


def log_download(
    *, job: Job, reader: User, attempt_number: int | None = None, worker: int | None = None
) -> LogDownload:
    """Streams the bytes as written, with secrets masked, up to the log's current size."""
    attempt, worker, log = _select_log(job, attempt_number, worker)
    filename = f"job-{job.pk}-attempt-{attempt.number if attempt else 1}-worker-{worker}.log"
    parts = (
        _masked_parts(log, 0, log.size, load_mask(attempt, reader=reader), small=True) if attempt and log else iter(())
    )
    first = next(parts, (b"", 0))[0]  # Reading this now turns a storage that is down into an error, not an empty file.
    return LogDownload(filename, chain([first], (part for part, _end in parts)))


def _select_log(job: Job, number: int | None, worker: int | None) -> tuple[Attempt | None, int, Log | None]:
    attempt = job.attempts.filter(number=number).first() if number else job.attempts.last()
    if attempt is None:
        if number:
            raise InvalidField("attempt", _("The job has no such attempt."))
        return None, worker or 0, None
    if worker is None:
        worker = next((each["details"]["worker"] for each in attempt.reasons if "worker" in each["details"]), 0)
    if worker >= len(pod_names(attempt.manifest)):
        raise InvalidField("worker", _("The job has no such worker."))
    log = attempt.logs.filter(worker=worker).first()
    if log and log.expired:
        raise LogExpired
    return attempt, worker, log


def _masked_parts(log: Log, start: int, end: int, mask: Mask, *, small: bool = False) -> Iterator[tuple[bytes, int]]:
    """Yields masked bytes, each with the offset after them. A possible start of a secret waits for the rest."""
    # `window` holds the stored bytes before `reached`: those not yet yielded, and a margin before them.
    window, reached = b"", max(0, start - mask.margin)
    stop, after_gap = min(log.size, end + mask.margin), reached == log.cut_to > 0

    def emit(until: int, *, cut_after: bool = False) -> Iterator[tuple[bytes, int]]:
        nonlocal start
        if (until := min(until, end)) > start:
            masked, first = mask.apply(window, cut_before=after_gap, cut_after=cut_after), reached - len(window)
            yield masked[start - first : until - first], until
            start = until

    for content, following in _stored_parts(log, reached, stop, small=small):
        if content is None:
            yield from emit(reached, cut_after=True)
            if start < min(end, following):
                message = _("%(count)d bytes are left out here, as the job's logs grew past the size limit.")
                yield f"\n[berth] {message % {'count': following - start}}\n".encode(), following
                start = following
            window, reached, after_gap = b"", following, True
            continue
        if len(window) > 2 * mask.margin:
            window, after_gap = window[len(window) - 2 * mask.margin :], False
        window, reached = window + content, following
        yield from emit(reached - mask.margin)
    if log.finished_at:
        yield from emit(reached, cut_after=reached == log.size)
    else:
        yield from emit(reached - mask.unfinished(window))


def _stored_parts(log: Log, offset: int, end: int, *, small: bool) -> Iterator[tuple[bytes | None, int]]:
    """Yields the stored bytes, and None for a gap. Pieces are read one by one, as archiving may change them.

    A download sets `small`, because it may be paused for minutes. It then holds a small block, not a whole piece.
    """
    while offset < end:
        piece = log.pieces.filter(end__gt=offset).first()
        if piece is None:
            raise LogExpired
        if piece.start > offset:
            yield None, piece.start
            offset = piece.start
        elif (content := _read_piece(piece)) is not None:
            content, reached = content[offset - piece.start : end - piece.start], min(end, piece.end)
            blocks = in_blocks(content) if small else [content]
            del content, piece
            for block in blocks:
                yield block, (offset := offset + len(block))
            offset = reached


def _read_piece(piece: LogPiece) -> bytes | None:
    """Returns None if the size cap has just removed the piece."""
    if not piece.file:
        return bytes(piece.content)
    try:
        return file_read(piece.file)
    except Exception as error:  # Each storage has errors of its own.
        if not LogPiece.objects.filter(pk=piece.pk).exists():
            return None
        logger.error("Cannot read the log file %s: %s", piece.file, error)
        raise Unavailable("logs_unavailable", _("The log storage did not answer. Try again shortly.")) from error
