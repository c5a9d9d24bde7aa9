"""Delivers the requests of `core.tasks.wake`: through Redis, or without it through a named pipe in BERTH_HOME."""

import os
import select
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from django.conf import settings
from django.db import connection

from core.database import without_flushing
from core.tasks import Task
from runner.celery_tasks import send_task

_PIPE_NAME = "doorbell"
_POLL_SECONDS = 0.1
# This is raw SQL because every submission sends it, and the ORM would take longer to build it than it takes to run.
_REQUEST_RUN = "UPDATE resources_duty SET wanted = %s WHERE cluster_id = %s AND name = %s AND wanted = %s"


@without_flushing()
def deliver_wakeup(*, task: Task, cluster_id: int, **signal: Any) -> None:
    """Stores the request first. While an earlier one is pending, no further message is sent."""
    with connection.cursor() as cursor:
        cursor.execute(_REQUEST_RUN, [True, cluster_id, task.value, False])
        if not cursor.rowcount:
            return
    if settings.REDIS_URL:
        send_task(task, cluster_id)
    else:
        notify_pipe()


def notify_pipe() -> None:
    """Wakes the embedded runner from any process on its host."""
    with suppress(OSError):  # Nobody listens, or the pipe is full.
        pipe = os.open(settings.BERTH_HOME / _PIPE_NAME, os.O_WRONLY | os.O_NONBLOCK)
        try:
            os.write(pipe, b"!")
        finally:
            os.close(pipe)


@contextmanager
def listen_on_pipe() -> Iterator[Callable[[float], None]]:
    """Yields a function that waits for `notify_pipe`, for at most the given number of seconds."""
    path = settings.BERTH_HOME / _PIPE_NAME
    try:
        with suppress(FileExistsError):
            os.mkfifo(path, 0o600)
        pipe = os.open(path, os.O_RDWR | os.O_NONBLOCK)  # Being a writer too, this process never reads end-of-file.
    except OSError:
        pipe = None
    if pipe is None or not path.is_fifo():  # Some file systems have no pipes.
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
