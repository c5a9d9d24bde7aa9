"""Runs the web server and the background tasks together, and stops them together."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from socket import AF_INET, AF_INET6, create_server, socket
from typing import Any

from django.conf import settings
from django.core.management import CommandError
from django.db import DatabaseError, connection

from berth.home import store_served_url
from berth.settings.environment import refuse_to_start
from resources.installation import SharedStateError, installation_join
from runner.registry import dedicated_queues
from runner.threads import run_tasks
from runner.wakeups import notify_pipe

_STOP_SECONDS = 10


def require_shared_state(**signal_details: Any) -> None:
    """In production, stops a web server or worker whose secret key or log storage differs from the others'."""
    if not settings.BERTH_PRODUCTION:
        return
    try:
        installation_join()
    except SharedStateError as error:
        refuse_to_start(str(error))
    except DatabaseError as error:
        refuse_to_start(f"the database cannot be used: {error}. Run `berth-admin doctor`.")
    finally:
        connection.close()  # A worker forks next.


def listen(host: str, port: int) -> socket:
    """Call this before anything else starts, so that a port in use is reported in one clear line."""
    try:
        return create_server((host, port), family=AF_INET6 if ":" in host else AF_INET, backlog=2048)
    except (OSError, OverflowError) as error:
        raise CommandError(f"Cannot listen on {host}:{port}: {error}. Choose another with --port.") from None


def listener_url(listener: socket) -> str:
    """A listener on every address is given as loopback: no browser can be sent to 0.0.0.0."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def stop_signal() -> threading.Event:
    """Returns an event that SIGINT, SIGTERM or SIGHUP sets.

    Poll the event: a signal handler that interrupts `wait` could deadlock on its lock.
    """
    signalled = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: signalled.set())
    return signalled


def serve(listener: socket, *, workers: int, background: bool = True, announce: Callable[[str], None]) -> None:
    """Returns after SIGINT, SIGTERM or SIGHUP. If a part ends by itself, the rest are stopped and it raises."""
    stop, signalled = threading.Event(), stop_signal()
    _set_site_url(listener_url(listener))
    with ExitStack() as stack:
        web = ["gunicorn", "--config=python:berth.gunicorn", f"--bind=fd://{listener.fileno()}", f"--workers={workers}"]
        parts = {"web server": stack.enter_context(_child(web, listener.fileno()))}
        if background and settings.REDIS_URL:
            for name, role in _celery_roles().items():
                parts[name] = stack.enter_context(_child(["celery", "--quiet", "--app=berth", *role]))
        elif background:
            runner = threading.Thread(target=run_tasks, args=(stop,), daemon=True)
            runner.start()
            stack.callback(runner.join)
            stack.callback(notify_pipe)
            stack.callback(stop.set)
        announce(listener_url(listener))
        while not signalled.is_set():
            time.sleep(0.1)
            for name, process in parts.items():
                if process.poll() is not None and not signalled.is_set():
                    raise CommandError(f"The {name} ended with status {process.returncode}.")


def _set_site_url(address: str) -> None:
    """Unless BERTH_URL is set, uses this address for the links of this process, its children and later commands."""
    if not settings.BERTH_PRODUCTION:
        settings.BERTH_URL = os.environ["BERTH_URL"] = (os.environ.get("BERTH_URL") or address).rstrip("/")
        store_served_url(settings.BERTH_HOME, settings.BERTH_URL)


def _celery_roles() -> dict[str, list[str]]:
    worker = ["worker", "--without-mingle", "--without-gossip"]
    queues = ",".join(dedicated_queues())
    threads = ["--pool=threads", "--concurrency=32", "--prefetch-multiplier=16"]
    return {
        "Celery worker": [*worker, "--queues=celery", "--concurrency=8"],
        "collector and planner": [*worker, f"--queues={queues}", *threads, "--hostname=planner@%h"],
        "Celery beat": ["beat"],
    }


@contextmanager
def _child(module: list[str], *descriptors: int) -> Iterator[subprocess.Popen[bytes]]:
    # -P keeps the working directory off the path, where a folder named `jobs` or `web` would hide Berth's own.
    environment = {**os.environ, "BERTH_HOME": str(settings.BERTH_HOME)}
    process = subprocess.Popen([sys.executable, "-P", "-m", *module], pass_fds=descriptors, env=environment)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
