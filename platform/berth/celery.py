import logging
import os
from pathlib import Path
from typing import Any

from celery import Celery, signals

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "berth.settings")

app = Celery("berth")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()


def _show_life(**details: Any) -> None:
    """For health checks: beat cannot be pinged, and pinging a worker costs a start of Django."""
    if path := os.environ.get("BERTH_HEARTBEAT_FILE"):
        Path(path).touch()


def _keep_djangos_logging(**details: Any) -> None:
    """Without a receiver, Celery sets a level of its own, and the lines about jobs are lost."""
    logging.captureWarnings(True)


signals.setup_logging.connect(_keep_djangos_logging)
signals.heartbeat_sent.connect(_show_life)  # A worker that is connected to Redis.
signals.after_task_publish.connect(_show_life)  # Beat, when Redis has taken a task.
