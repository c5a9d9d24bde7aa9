"""The kubelet's `/containerLogs` endpoint, which the API server calls."""

import time
from collections.abc import Callable, Sequence

from sandbox.loopback import Reply, Request
from sandbox.objects import parse_timestamp, timestamp
from sandbox.runtime import LogLine
from sandbox.standins.pod_run import PodRun


def answer_log_request(find_run: Callable[[str, str], PodRun | None], request: Request) -> Reply:
    if request.method != "GET" or len(request.parts) != 4 or request.parts[0] != "containerLogs":
        return Reply(404, b"page not found")
    _, namespace, pod, name = request.parts
    subject = f'container "{name}" in pod "{pod}"'
    run = find_run(namespace, pod)
    container = next((c for c in run.containers if c.name == name), None) if run else None
    if container is None:
        return Reply(400, f"{subject} is not available".encode())
    if request.flag("previous"):
        return Reply(400, f"previous terminated {subject} not found".encode())
    if not container.process and not container.outcome:
        return Reply(400, f"{subject} is waiting to start: {container.waiting['reason']}".encode())
    try:
        return Reply(200, _render(container.output(), request))
    except ValueError as error:
        return Reply(400, f"invalid log options: {error}".encode())


def _render(lines: Sequence[LogLine], request: Request) -> bytes:
    if (tail := _number(request, "tailLines", least=0)) is not None:
        lines = lines[max(0, len(lines) - tail) :]
    since = parse_timestamp(request.query["sinceTime"]) if "sinceTime" in request.query else 0.0
    if seconds := _number(request, "sinceSeconds", least=1):
        since = time.time() - seconds
    stamped = request.flag("timestamps")
    text = b"".join((_prefix(line.at) if stamped else b"") + line.text + b"\n" for line in lines if line.at >= since)
    return text[: _number(request, "limitBytes", least=1)]


def _number(request: Request, name: str, *, least: int) -> int | None:
    if name not in request.query:
        return None
    if (number := int(request.query[name])) < least:
        raise ValueError(f"{name} must be at least {least}")
    return number


def _prefix(moment: float) -> bytes:
    return f"{timestamp(int(moment))[:-1]}.{int(moment % 1 * 1e9):09}Z ".encode()
