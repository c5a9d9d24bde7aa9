from typing import Any

from celery import signals
from django.conf import settings

from berth.celery import app
from resources.duties.standing import standing_duties_stop, standing_duty_start
from resources.duties.unreachable import duty_run_sparingly
from resources.duties.waking import send_duty
from resources.models import Cluster


@app.task
def start_duty(name: str) -> None:
    """One task for each cluster, so that a slow one delays no other."""
    for cluster_id in Cluster.objects.values_list("pk", flat=True):
        send_duty(name, cluster_id)


@app.task
def run_duty(name: str, cluster_id: int) -> None:
    run = standing_duty_start if name in settings.BERTH_STANDING_DUTIES else duty_run_sparingly
    run(name, cluster_id)


def _stop_standing_duties(**details: Any) -> None:
    standing_duties_stop()


signals.worker_shutdown.connect(_stop_standing_duties)  # With a pool of threads.
signals.worker_process_shutdown.connect(_stop_standing_duties)  # With one of processes.
