import logging
import os
from importlib import import_module
from pathlib import Path
from typing import Any

from celery import Celery, signals

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "berth.settings")

app = Celery("berth")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.set_default()  # The runner sends through `current_app`, on any thread.


def _touch_heartbeat_file(**details: Any) -> None:
    """Health checks read this file: beat cannot be pinged, and pinging a worker costs a start of Django."""
    if path := os.environ.get("BERTH_HEARTBEAT_FILE"):
        Path(path).touch()


def _use_django_logging(**details: Any) -> None:
    """Without a receiver, Celery sets a level of its own, and the lines about jobs are lost."""
    logging.captureWarnings(True)


def _shorten_wait_at_exit(**details: Any) -> None:
    """A pool process waits 30 s for its last result to be read before it exits.

    Celery never reads the result of a task that it handed out just as it was told to stop. No task of Berth's has one.
    """
    vars(import_module("billiard.pool"))["GUARANTEE_MESSAGE_CONSUMPTION_RETRY_LIMIT"] = 10  # Tenths of a second.


signals.worker_init.connect(_shorten_wait_at_exit)
signals.setup_logging.connect(_use_django_logging)
signals.heartbeat_sent.connect(_touch_heartbeat_file)  # A worker sends this while it is connected to Redis.
signals.after_task_publish.connect(_touch_heartbeat_file)  # Beat sends this when Redis has taken a task.
