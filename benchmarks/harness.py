"""Runs a throwaway Berth on loopback for a benchmark. Import Berth's models only after entering `site`."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import django
from django.core.management import call_command

from tests.support.servers import HOST, MariaDB, Redis, unused_port

ROOT = Path(__file__).parent.parent


def command_line(about: str | None) -> ArgumentParser:
    parser = ArgumentParser(description=about)
    about_database = "sqlite runs the background work embedded, and mariadb on Celery with Redis"
    parser.add_argument("--database", choices=["sqlite", "mariadb"], default="sqlite", help=about_database)
    return parser


@contextmanager
def site(database: str, *, settings: str = "berth.settings") -> Iterator[Path]:
    """Sets this process up on an empty, migrated database, and yields a folder. Call it once in a process."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="berth-benchmark-")))
        for name in ("DATABASE_URL", "REDIS_URL", "KUBECONFIG", "EMAIL_URL", "BERTH_LOG_STORAGE"):
            os.environ.pop(name, None)
        os.environ.update(BERTH_HOME=str(folder / "home"), DJANGO_SETTINGS_MODULE=settings, BERTH_LOG_LEVEL="WARNING")
        # The limits are out of reach but not off, so that their cost is measured.
        os.environ.update(BERTH_REQUESTS_PER_MINUTE="1000000", BERTH_QUEUED_JOBS_PER_USER="1000000")
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        if database == "mariadb":
            os.environ["DATABASE_URL"] = stack.enter_context(MariaDB()).url
            os.environ["REDIS_URL"] = stack.enter_context(Redis()).url
        django.setup()
        call_command("migrate", verbosity=0)
        yield folder


@contextmanager
def served(*options: str) -> Iterator[int]:
    """Runs `berth-admin serve`, and yields its port."""
    with server_process(*options) as (port, _pid):
        yield port


@contextmanager
def server_process(*options: str) -> Iterator[tuple[int, int]]:
    """Runs `berth-admin serve`, and yields its port and its process id."""
    port = unused_port()
    command = [sys.executable, "-m", "berth", "serve", f"--port={port}", *options]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None and not _answers(port):
                time.sleep(0.1)
            yield port, process.pid
        finally:
            process.terminate()


def _answers(port: int) -> bool:
    with suppress(OSError):
        return Client(port).send("GET", "/healthz").status == 200
    return False


@dataclass(frozen=True)
class Reply:
    status: int
    content: bytes
    seconds: float

    @property
    def json(self) -> Any:
        return json.loads(self.content)


class Client:
    """A minimal HTTP client. A library's own time would be on both sides of a ratio, and flatter it."""

    def __init__(self, port: int, token: str = "") -> None:
        self._port, self.token, self._used_at = port, token, 0.0
        self._socket: socket.socket | None = None

    def send(self, method: str, path: str, body: Any = None) -> Reply:
        content = b"" if body is None else json.dumps(body).encode()
        head = (
            f"{method} {path} HTTP/1.1\r\nHost: {HOST}\r\nAuthorization: Bearer {self.token}\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(content)}\r\n\r\n"
        )
        if self._socket is None or time.perf_counter() - self._used_at > 1:  # The server drops idle connections.
            self._socket = socket.create_connection((HOST, self._port))
            self._reader = self._socket.makefile("rb")
        began = time.perf_counter()
        self._socket.sendall(head.encode() + content)
        if not (first := self._reader.readline()):
            raise ConnectionError("The server hung up.")
        length = 0
        while line := self._reader.readline().strip().lower():
            if line.startswith(b"content-length:"):
                length = int(line.partition(b":")[2])
        answer = self._reader.read(length)
        self._used_at = time.perf_counter()
        return Reply(int(first.split()[1]), answer, self._used_at - began)


def wait_for(condition: Callable[[], bool], what: str, *, every: float = 0.2, seconds: float = 300) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {seconds} s for {what}.")
        time.sleep(every)


def percentile(values: Sequence[float], percent: float) -> float:
    return sorted(values)[min(len(values) - 1, int(len(values) * percent / 100))]


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"
