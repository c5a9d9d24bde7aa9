"""Reads a container's log from where the last read stopped, which the kubelet has no offsets for.

What the kubelet does (k8s.io/cri-client, pkg/logs/logs.go):
- It serves only the newest file, though a read that follows goes on into the next one.
- A long line is several records. Only the first is given a timestamp, but `sinceTime` drops each by its own.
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
_DISORDER_SECONDS = 2  # Standard output and standard error are stamped apart, so one can overtake the other.
_STAMP = re.compile(rb"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.(\d{1,9}))?(Z|[+-]\d\d:\d\d) ")
_LONGEST_STAMP = len("2006-01-02T15:04:05.000000000+07:00 ")


class LogTimeout(Unavailable):
    """The reply began, and then nothing came for the time allowed."""


@dataclass(frozen=True)
class LogCursor:
    """`passed` bytes on from the start of the first line with the `latest` timestamp so far, in nanoseconds.

    Every line before that one is stamped earlier, so it can be found again however many lines share a timestamp.
    """

    latest: int = 0
    passed: int = 0
    # Of those lines and the one before. If `sinceTime` cut that one's end off, it would swallow the next timestamp.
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
        with suppress(OSError, ValueError, RuntimeError):  # It has ended already.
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
    """Raw blocks, for a `LogDeduplicator`. Raises Rejected before the container starts."""
    query = {"container": container, "timestamps": "true", "follow": "true" if follow else ""}
    if since is not None:
        query["sinceTime"] = datetime.fromtimestamp(since, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    with connection.open("GET", f"{kinds.PODS.path(namespace, pod)}/log", query, read_seconds=timeout) as reply:
        yield LogStream(reply)


def with_notice(bookmark: LogCursor, notice: bytes) -> tuple[bytes, LogCursor]:
    """A line of Berth's own, to go where the bookmark is."""
    return b"\n" * bookmark.mid_line + notice + b"\n", replace(bookmark, mid_line=False)


class LogDeduplicator:
    """Takes the timestamps, and what was read before, out of one reply. It never holds a line, which may be endless.

    `gap_notice` is put in where the bookmark is no longer in the file or, in a first read, before a first line that
    is stamped after `expected_by`.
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
        self._held = b""  # What may be the beginning of a timestamp.
        self._unstamped = b""  # The beginning of the current line, if it has no timestamp.

    @property
    def cursor(self) -> LogCursor:
        """Just after all that `feed` has returned."""
        return LogCursor(self._latest, self._passed, self._earliest, self._mid_line)

    def feed(self, block: bytes) -> bytes:
        block, self._held, at = self._held + block, b"", 0
        fresh: list[bytes] = []
        while at < len(block):
            line_end = block.find(b"\n", at) + 1
            end = line_end or len(block)
            if self._stamp_is_next:
                if stamp := _STAMP.match(block, at):
                    self._begin_line(_nanoseconds(*stamp.groups()), fresh)
                    at = stamp.end()
                elif not line_end and end - at < _LONGEST_STAMP:
                    self._held = block[at:]
                    break
                else:  # The rest of a line that `sinceTime` cut, or the kubelet's own error.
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
        """Call at the reply's end. Raises if that was an error, or came in the middle of a timestamp."""
        if words := self._held or self._unstamped:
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
