import pytest
from django.db import OperationalError, connection
from django.db.migrations.recorder import MigrationRecorder

from resources.models import Cluster


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.mark.parametrize("path", ["/healthz", "/readyz", "/metrics"])
def test_they_answer_by_pod_address_over_http_without_cluster_or_redis(db, client, settings, metrics_token, path):
    settings.SECURE_SSL_REDIRECT, settings.REDIS_URL = True, "redis+socket:///nonexistent"
    Cluster.objects.create(name="gone", kubeconfig="/nonexistent")
    headers = {"Host": "pod-7.invalid:8000", **bearer(metrics_token)}
    assert client.get(path, headers=headers).status_code == 200
    assert client.get("/sign-in", headers=headers).status_code == 400


def test_a_server_is_ready_once_its_migrations_are_applied_and_after_newer_ones(db, client):
    recorder = MigrationRecorder(connection)
    recorder.record_applied("jobs", "9999_of_the_next_release")
    assert client.get("/readyz").status_code == 200
    recorder.migration_qs.filter(app="usage").delete()
    reply = client.get("/readyz")
    assert (reply.status_code, reply.json()) == (503, {"status": "migrations_pending"})


def test_without_the_database_a_server_is_alive_but_not_ready(db, client, metrics_token):
    def refuse(*arguments):
        raise OperationalError("Can't connect to server on 'db'")

    with connection.execute_wrapper(refuse):
        alive, ready, metrics = (
            client.get(path, headers=bearer(metrics_token)) for path in ("/healthz", "/readyz", "/metrics")
        )
    assert (alive.status_code, ready.status_code, metrics.status_code) == (200, 503, 503)
    assert ready.json() == {"status": "database_unavailable"}


def test_the_metrics_are_closed_to_all_but_the_token_and_administrators(lab, client, settings, metrics_token):
    def status(token):
        return client.get("/metrics", headers=bearer(token)).status_code

    assert [lab.client(user).get("/metrics").status_code for user in ("admin", "manager")] == [200, 403]
    assert [status(token) for token in (metrics_token, metrics_token[:-1], "é" * 20)] == [200, 401, 401]
    client.force_login(lab.user("admin"))
    assert client.get("/metrics").status_code == 401
    settings.BERTH_METRICS_TOKEN = ""
    assert [status(token) for token in (metrics_token, "", " ")] == [401] * 3
