"""Reads a container's log from where the last read stopped. The kubelet has no offsets, so this goes by timestamps.

What the kubelet does (k8s.io/cri-client, pkg/logs/logs.go):
- It serves only the newest file, though a read that follows goes on into the next one.
- A long line is several records. Only the first is given a timestamp, but `sinceTime` tests each record's own.
- Lines come in the file's order, whatever their timestamps say, and timestamps carry the node's time zone.
- An error after the reply has begun is appended to it as plain text.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import lru_cache

import urllib3

from kube import kinds
from kube.client import Connection
from kube.errors import Unavailable

NANOSECONDS = 10**9
_BLOCK_BYTES = 64 * 1024
_DISORDER_SECONDS = 2  # Standard output and error get their timestamps separately, so one can overtake the other.
_TIMESTAMP = re.compile(rb"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.(\d{1,9}))?(Z|[+-]\d\d:\d\d) ")
_MAX_TIMESTAMP_LENGTH = len("2006-01-02T15:04:05.000000000+07:00 ")


class LogTimeout(Unavailable):
    """The reply began, and then no data came within the timeout."""


@dataclass(frozen=True)
class LogCursor:
    """A position in a log: `passed` bytes after the start of the first line that has the timestamp `latest`.

    `latest` is the highest timestamp so far, in nanoseconds. Every line before that first line has a lower one, so the
    position can be found again however many lines share a timestamp. The field names are stored in the database.
    """

    latest: int = 0
    passed: int = 0
    # The lowest timestamp among the lines passed and the line before them. The next read must include all of that
    # earlier line: if `sinceTime` cut off its end, the following line's timestamp would be taken for part of it.
    earliest: int = 0
    mid_line: bool = False

    @property
    def since(self) -> int | None:
        """The second from which to ask for the log."""
        return self.earliest // NANOSECONDS - _DISORDER_SECONDS if self.latest else None


class LogStream:
    def __init__(self, reply: urllib3.BaseHTTPResponse) -> None:
        self._reply = reply

    def __iter__(self) -> Iterator[bytes]:
        try:
            yield from self._reply.stream(_BLOCK_BYTES)
        except urllib3.exceptions.ReadTimeoutError as error:
            raise LogTimeout(str(error)) from error

    def interrupt(self) -> None:
        """Ends a read that another thread is waiting in."""
        with suppress(OSError, ValueError, RuntimeError):  # The read has ended already.
            self._reply.shutdown()


@contextmanager
def open_log(
    connection: Connection,
    *,
    namespace: str,
    pod: str,
    container: str,
    since: int | None,
    follow: bool,
    timeout: float,
) -> Iterator[LogStream]:
    """Yields the raw blocks that a `LogDeduplicator` takes. Raises Rejected before the container starts."""
    query = {"container": container, "timestamps": "true", "follow": "true" if follow else ""}
    if since is not None:
        query["sinceTime"] = datetime.fromtimestamp(since, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    with connection.open("GET", f"{kinds.PODS.path(namespace, pod)}/log", query, read_seconds=timeout) as reply:
        yield LogStream(reply)


def with_notice(cursor: LogCursor, notice: bytes) -> tuple[bytes, LogCursor]:
    """Returns a line of Berth's own to append at the cursor, and the cursor after that line."""
    return b"\n" * cursor.mid_line + notice + b"\n", replace(cursor, mid_line=False)


class LogDeduplicator:
    """Removes timestamps and already read text from one reply. It never buffers a line, since one may be endless.

    It inserts `gap_notice` where lines were lost: if the cursor's position is no longer in the file or, in a first
    read, if the first line's timestamp is later than `expected_by`.
    """

    def __init__(self, after: LogCursor, *, gap_notice: bytes, expected_by: int | None = None) -> None:
        self._latest, self._passed, self._earliest = after.latest, after.passed, after.earliest
        self._mid_line = after.mid_line
        self._previous = after.earliest  # The timestamp of the last line seen.
        self._gap_notice = gap_notice
        self._expected_by = expected_by
        self._seeking = bool(after.latest)
        self._to_skip = after.passed
        self._stamp_is_next = True
        self._partial_timestamp = b""  # The end of the last block, if it may be the beginning of a timestamp.
        self._unstamped = b""  # The beginning of the current line, if it has no timestamp.

    @property
    def cursor(self) -> LogCursor:
        """The position just after all that `feed` has returned."""
        return LogCursor(self._latest, self._passed, self._earliest, self._mid_line)

    def feed(self, block: bytes) -> bytes:
        block, self._partial_timestamp, at = self._partial_timestamp + block, b"", 0
        fresh: list[bytes] = []
        while at < len(block):
            line_end = block.find(b"\n", at) + 1
            end = line_end or len(block)
            if self._stamp_is_next:
                if stamp := _TIMESTAMP.match(block, at):
                    self._begin_line(_nanoseconds(*stamp.groups()), fresh)
                    at = stamp.end()
                elif not line_end and end - at < _MAX_TIMESTAMP_LENGTH:
                    self._partial_timestamp = block[at:]
                    break
                else:  # This is the rest of a line that `sinceTime` cut, or the kubelet's own error.
                    self._unstamped = block[at : min(end, at + 300)]
            if not self._seeking and not self._unstamped:
                skipped = min(self._to_skip, end - at)
                self._to_skip -= skipped
                if text := block[at + skipped : end]:
                    fresh.append(text)
                    self._passed += len(text)
                    self._mid_line = not line_end
            at, self._stamp_is_next = end, bool(line_end)
        return b"".join(fresh)

    def close(self) -> None:
        """Call this when the reply ends. Raises Unavailable if it ended with an error or inside a timestamp."""
        if words := self._partial_timestamp or self._unstamped:
            raise Unavailable(f"the kubelet broke off: {words.decode(errors='replace').strip()}")

    def _begin_line(self, stamp: int, fresh: list[bytes]) -> None:
        self._unstamped = b""
        if stamp > self._latest:
            late = not self._latest and self._expected_by is not None and stamp > self._expected_by
            if self._seeking or late:
                fresh.append(with_notice(self.cursor, self._gap_notice)[0])
                self._mid_line = False
            self._latest, self._earliest = stamp, self._previous or stamp
            self._passed = self._to_skip = 0
            self._seeking = False
        elif stamp == self._latest:
            self._seeking = False
        elif not self._seeking:
            self._earliest = min(self._earliest, stamp)
        self._previous = stamp


def _nanoseconds(second: bytes, fraction: bytes | None, zone: bytes) -> int:
    return _whole_seconds(second + zone) * NANOSECONDS + int((fraction or b"").ljust(9, b"0"))


@lru_cache(maxsize=256)
def _whole_seconds(moment: bytes) -> int:
    try:
        return int(datetime.fromisoformat(moment.decode()).timestamp())
    except ValueError:  # The rest of a cut line can look like a timestamp.
        return 0
