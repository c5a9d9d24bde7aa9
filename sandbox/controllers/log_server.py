"""Serves the kubelet's `/containerLogs` endpoint, which the API server calls."""

import time
from collections.abc import Iterable, Iterator, Mapping

from sandbox.controllers.pods import Container, PodRun
from sandbox.loopback import Reply, Request
from sandbox.objects import parse_timestamp, timestamp
from sandbox.runtime import LogLine

_FOLLOW_PAUSE_SECONDS = 0.1
_MAX_FOLLOW_SECONDS = 600  # Nothing else ends the thread of a reader that has left a quiet log.


def answer_log_request(runs: Mapping[tuple[str, str], PodRun], request: Request) -> Reply:
    if request.method != "GET" or len(request.parts) != 4 or request.parts[0] != "containerLogs":
        return Reply(404, b"page not found")
    _, namespace, pod, name = request.parts
    subject = f'container "{name}" in pod "{pod}"'
    run = runs.get((namespace, pod))
    container = next((c for c in run.containers if c.name == name), None) if run else None
    if run is None or container is None:
        return Reply(400, f"{subject} is not available".encode())
    if not container.process and not container.outcome:
        return Reply(400, f"{subject} is waiting to start: {container.waiting['reason']}".encode())
    try:
        return Reply(200, _serve(container, run.rotated_lines.get(name, 0), request))
    except ValueError as error:
        return Reply(400, f"invalid log options: {error}".encode())


def _serve(container: Container, first: int, request: Request) -> Iterator[bytes]:
    since = parse_timestamp(request.query["sinceTime"]) if "sinceTime" in request.query else 0.0
    batches = _follow(container, first) if request.flag("follow") else [container.output()[first:]]
    return _render(batches, since, request.flag("timestamps"))


def _follow(container: Container, first: int) -> Iterator[Iterable[LogLine]]:
    deadline = time.monotonic() + _MAX_FOLLOW_SECONDS
    while time.monotonic() < deadline:
        # The end is checked before the output is read, so that no last line is missed.
        ended = not container.is_running or container.has_just_exited()
        lines = container.output()
        yield lines[first:]
        if ended:
            return
        first = len(lines)
        time.sleep(_FOLLOW_PAUSE_SECONDS)


def _render(batches: Iterable[Iterable[LogLine]], since: float, stamped: bool) -> Iterator[bytes]:
    """As in the kubelet, only the first part of a line is stamped, even if `since` leaves that part out."""
    begins_line = True
    for lines in batches:
        block = bytearray()
        for line in lines:
            if line.at >= since:
                block += (_prefix(line.at) if stamped and begins_line else b"") + line.text + b"\n" * (not line.partial)
            begins_line = not line.partial
            if len(block) >= 64 * 1024:
                yield bytes(block)
                block.clear()
        yield bytes(block)


def _prefix(moment: float) -> bytes:
    return f"{timestamp(int(moment))[:-1]}.{int(moment % 1 * 1e9):09}Z ".encode()
