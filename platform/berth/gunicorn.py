"""Settings for the web server that `berth-admin serve` starts."""

import os
import signal
import threading
import time
from typing import Any

wsgi_app = "berth.wsgi:application"
worker_class = "gthread"
threads = 8
preload_app = True
graceful_timeout = 5
loglevel = "warning"
control_socket_disable = True

_parent = os.getppid()


def when_ready(server: Any) -> None:
    threading.Thread(target=_leave_with_parent, daemon=True).start()


def _leave_with_parent() -> None:
    """If `serve` is killed outright, a server left behind would hold the port and do no background work."""
    while os.getppid() == _parent:
        time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGTERM)
