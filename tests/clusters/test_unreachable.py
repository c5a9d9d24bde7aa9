import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection

from jobs.restore.heartbeat import heartbeat_send
from resources.models import Inventory
from runner.celery_tasks import run_duty
from sandbox.credentials import write_kubeconfig
from tests.support.cluster_objects import node


def as_a_worker(name, cluster):
    try:
        run_duty(name, cluster.pk)
    finally:
        connection.close()


@pytest.mark.django_db(transaction=True)
def test_a_cluster_that_never_answers_takes_one_worker_and_delays_no_other(lab, add_cluster, tmp_path):
    lab.load(node("a", 1))
    lab.start(0)  # So that its Volcano Queue is open.
    east = add_cluster("east", node("b"))
    lab.submit(8)
    east.work("admit")
    at_home = lab.submit(1)
    for cluster in (lab.cluster, east.cluster):
        heartbeat_send(cluster)
    with ThreadPoolExecutor(2) as workers, socket.create_server(("127.0.0.1", 0)) as silent:
        write_kubeconfig(tmp_path / "silent", server=f"http://127.0.0.1:{silent.getsockname()[1]}", token="none")
        east.stop_watching()  # Polling is what takes a worker.
        east.set_cluster(kubeconfig=str(tmp_path / "silent"))
        Inventory.objects.filter(cluster=east.cluster).update(error="timed out")
        stuck = workers.submit(as_a_worker, "collect", east.cluster)
        silent.settimeout(30)
        with silent.accept()[0]:
            calling = [(name, east.cluster) for name in ("track", "sweep", "keep_logs", "mirror")]
            rest = [(name, lab.cluster) for name in ("collect", "admit", "overflow", "track")]
            for done in [workers.submit(as_a_worker, *task) for task in calling + rest]:
                done.result()
            assert (at_home in lab.volcano_jobs(), stuck.done()) == (True, False)
            silent.close()
