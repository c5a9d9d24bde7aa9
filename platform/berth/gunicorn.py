"""Settings for the web server that `berth-admin serve` starts."""

import gc
import os
import signal
import threading
import time
from typing import Any

wsgi_app = "berth.asgi:application"  # Gunicorn has one setting for both kinds of application.
worker_class = "berth.server.worker.Worker"
asgi_disconnect_grace_period = 0  # A download stops being read as soon as its client leaves.
asgi_loop = "asyncio"
http_parser = "python"  # The worker is written for this loop and this parser, even if others are installed.
preload_app = True
graceful_timeout = 6
loglevel = "warning"
control_socket_disable = True

_parent = os.getppid()


def when_ready(server: Any) -> None:
    gc.freeze()  # What has been imported stays for good, so the workers' garbage collector need not scan it.
    gc.set_threshold(10_000)  # By default, it would scan everything several times while a worker loads a large plan.
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """If `serve` is killed outright, a server left behind would hold the port and do no background work."""
    while os.getppid() == _parent:
        time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGTERM)
