"""Serves the kubelet's `/containerLogs` endpoint, which the API server calls."""

import time
from collections.abc import Callable, Iterable, Iterator

from sandbox.controllers.pods import Container, PodRun
from sandbox.loopback import Reply, Request
from sandbox.objects import parse_timestamp, timestamp
from sandbox.runtime import LogLine

_FOLLOW_PAUSE_SECONDS = 0.1
_MAX_FOLLOW_SECONDS = 600  # Nothing else ends the thread of a reader that has left a quiet log.


def answer_log_request(find_run: Callable[[str, str], PodRun | None], request: Request) -> Reply:
    if request.method != "GET" or len(request.parts) != 4 or request.parts[0] != "containerLogs":
        return Reply(404, b"page not found")
    _, namespace, pod, name = request.parts
    subject = f'container "{name}" in pod "{pod}"'
    run = find_run(namespace, pod)
    container = next((c for c in run.containers if c.name == name), None) if run else None
    if run is None or container is None:
        return Reply(400, f"{subject} is not available".encode())
    if request.flag("previous"):
        return Reply(400, f"previous terminated {subject} not found".encode())
    if not container.process and not container.outcome:
        return Reply(400, f"{subject} is waiting to start: {container.waiting['reason']}".encode())
    try:
        return Reply(200, _serve(container, run.rotated_lines.get(name, 0), request))
    except ValueError as error:
        return Reply(400, f"invalid log options: {error}".encode())


def _serve(container: Container, first: int, request: Request) -> Iterator[bytes]:
    lines = container.output()
    if (tail := _number(request, "tailLines", least=0)) is not None:
        first = max(first, len(lines) - tail)
    since = parse_timestamp(request.query["sinceTime"]) if "sinceTime" in request.query else 0.0
    if seconds := _number(request, "sinceSeconds", least=1):
        since = time.time() - seconds
    batches = _follow(container, first) if request.flag("follow") else [lines[first:]]
    return _limit(_render(batches, since, request.flag("timestamps")), _number(request, "limitBytes", least=1))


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


def _limit(blocks: Iterable[bytes], left: int | None) -> Iterator[bytes]:
    for block in blocks:
        yield block[:left]
        if left is not None and (left := left - len(block)) <= 0:
            return


def _number(request: Request, name: str, *, least: int) -> int | None:
    if name not in request.query:
        return None
    if (number := int(request.query[name])) < least:
        raise ValueError(f"{name} must be at least {least}")
    return number


def _prefix(moment: float) -> bytes:
    return f"{timestamp(int(moment))[:-1]}.{int(moment % 1 * 1e9):09}Z ".encode()
