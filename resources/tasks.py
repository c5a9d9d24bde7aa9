from berth.celery import app
from resources.duties import duty_run, send_duty
from resources.models import Cluster


@app.task
def start_duty(name: str) -> None:
    """One task for each cluster, so that a slow one delays no other."""
    for cluster_id in Cluster.objects.values_list("pk", flat=True):
        send_duty(name, cluster_id)


@app.task
def run_duty(name: str, cluster_id: int) -> None:
    duty_run(name, cluster_id)
