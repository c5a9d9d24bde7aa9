"""Without Redis, any process on this host wakes the embedded duties by writing to a pipe in BERTH_HOME."""

import os
import select
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from django.conf import settings

_NAME = "doorbell"
_POLL_SECONDS = 0.1


def ring() -> None:
    with suppress(OSError):  # Nobody listens, or it has rung often enough.
        pipe = os.open(settings.BERTH_HOME / _NAME, os.O_WRONLY | os.O_NONBLOCK)
        try:
            os.write(pipe, b"!")
        finally:
            os.close(pipe)


@contextmanager
def listening() -> Iterator[Callable[[float], None]]:
    """Yields a function that waits for a ring, for at most so many seconds."""
    try:
        with suppress(FileExistsError):
            os.mkfifo(settings.BERTH_HOME / _NAME, 0o600)
        pipe = os.open(settings.BERTH_HOME / _NAME, os.O_RDWR | os.O_NONBLOCK)  # As a writer too, it never sees an end.
    except OSError:
        pipe = None
    if pipe is None or not (settings.BERTH_HOME / _NAME).is_fifo():  # Some file systems have no pipes.
        yield lambda seconds: time.sleep(min(seconds, _POLL_SECONDS))
        return
    poller = select.poll()
    poller.register(pipe, select.POLLIN)

    def wait(seconds: float) -> None:
        if poller.poll(seconds * 1000):
            with suppress(BlockingIOError):
                os.read(pipe, 65536)

    try:
        yield wait
    finally:
        os.close(pipe)
