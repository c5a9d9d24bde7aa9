import io
import json
import logging
import re
from urllib.parse import urlsplit

import pytest
from django.db import transaction

from accounts.services import password_link
from accounts.tokens import token_create
from berth.monitoring.logs import formatter, known_secrets, redact
from core.tasks import Task
from jobs.actions.controls import job_control, jobs_cancel
from jobs.models import Job
from jobs.restore.heartbeat import heartbeat_send
from runner.execution import run_task
from tests.support.cluster_objects import node
from tests.support.lab import job_body, stale_inventories

logger = logging.getLogger(__name__)


@pytest.fixture
def log(caplog, metrics_token):
    """Captures all that is logged at any level, in both formats."""
    caplog.set_level(logging.DEBUG)
    known_secrets.cache_clear()
    handlers = {kind: logging.StreamHandler(io.StringIO()) for kind in ("json", "plain")}
    for kind, handler in handlers.items():
        handler.setFormatter(formatter(kind))
        logging.root.addHandler(handler)
    yield lambda kind: handlers[kind].stream.getvalue()
    for handler in handlers.values():
        logging.root.removeHandler(handler)
    known_secrets.cache_clear()


def lines(log, name):
    return [line for line in map(json.loads, log("json").splitlines()) if line["logger"] == name]


@pytest.mark.django_db(transaction=True)
def test_each_change_of_state_has_one_line_with_its_request_or_task(lab, log):
    lab.load(node("a"))
    with stale_inventories():
        job_id = lab.post("/jobs", job_body(), **{"X-Request-ID": "from-the-proxy"}).json()["id"]
    heartbeat_send(lab.cluster)
    run_task(Task.ADMIT, lab.cluster.pk)
    lab.run_until(job_id, "running")
    with transaction.atomic():
        job_control(jobs_cancel, job=Job.objects.get(), by=lab.user(), alone=True)
        transaction.set_rollback(True)
    cancelling = lab.post(f"/jobs/{job_id}/cancel")
    lab.run_until(job_id, "cancelled")
    array = lab.enqueue(arrayIndices="1-2")
    lab.post(f"/jobs/{array}/cancel")

    told = lines(log, "berth.jobs")
    own = {line["state"]: line for line in told if line["job_id"] == job_id}
    states = [line["state"] for line in told if line["state"] != "starting"]
    assert states == ["queued", "scheduling", "running", "stopping", "cancelled", *["queued"] * 2, *["cancelled"] * 2]
    assert own["queued"]["request_id"] == "from-the-proxy"
    assert (own["scheduling"]["duty"], own["scheduling"]["cluster"]) == ("admit", "main")
    assert (own["stopping"]["request_id"], own["stopping"]["reason"]) == (cancelling["X-Request-ID"], "cancelled")
    assert (own["running"].get("request_id"), own["running"]["duty"]) == (None, "track")
    assert f"INFO berth.jobs: Job changed state request_id=from-the-proxy job_id={job_id} state=queued" in log("plain")


@pytest.mark.parametrize("given", ["", "short", "x" * 65, "two words here", "a-line\nbreak", "berth_" + "0" * 48])
def test_an_ill_formed_request_id_is_replaced(client, given):
    assert re.fullmatch("[0-9a-f]{16}", client.get("/api/v1/me", headers={"X-Request-ID": given})["X-Request-ID"])


def test_a_failure_is_logged_with_the_id_that_its_reply_has(lab, log, monkeypatch):
    monkeypatch.setattr("accounts.api.user_memberships", lambda *_: 1 / 0)
    request_id = lab.get("/me")["X-Request-ID"]
    (failure,), (answer,) = lines(log, "core.api.problems"), lines(log, "berth.requests")
    assert "ZeroDivisionError" in failure["exception"]
    assert (answer["path"], answer["status"], answer["user_id"]) == ("/api/v1/me", 500, lab.user().pk)
    assert {line["request_id"] for line in (failure, answer, *lines(log, "django.request"))} == {request_id}


def test_text_from_outside_cannot_forge_a_line(db, client, log):
    client.get("/api/v1/x%0A2026-01-01 INFO forged%1B[2J")
    assert re.fullmatch(r"[^\n\x1b]*\\n2026-01-01 INFO forged[^\n\x1b]*\n", log("plain"))


def test_what_users_send_stays_out_of_the_log(lab, client, log, monkeypatch):
    lab.load(node("a"))
    password, value, code = "correct-horse-battery", "wandb-key-value", "authorization-code"
    link, token = urlsplit(password_link(lab.user())).path, token_create(user=lab.user())[1]
    form = client.get(link)["Location"]
    client.post(form, {"new_password1": password, "new_password2": password})
    client.post("/sign-in", {"username": "owner", "password": f"{password}!"})
    client.get(f"/sign-in?code={code}&state=1")
    client.get(f"/api/v1/{token}", headers={"Authorization": f"Bearer {token}"})
    assert lab.client().put("/api/v1/secrets/KEY", {"value": value}).status_code < 300
    lab.start(secrets=["KEY"])

    def fail(view, request, **_):
        raise ValueError(request.build_absolute_uri(), dict(request.POST), dict(request.headers))

    monkeypatch.setattr("web.views.accounts.SetPasswordView.dispatch", fail)
    client.raise_request_exception = False
    client.post(f"{link}?code={code}", {"new_password1": password}, headers={"Authorization": f"Bearer {token}"})

    for text in (log("json"), log("plain")):
        assert "ValueError" in text
        assert "Internal Server Error: /set-password/[redacted]" in text
        assert [each for each in (password, value, code, token, link.split("/")[-1]) if each in text] == []


def test_the_sites_own_secrets_are_blanked_out_wherever_they_stand(log, settings, metrics_token):
    logger.error("Refused %s and %s", settings.SECRET_KEY, metrics_token)
    assert lines(log, __name__)[0]["event"] == "Refused [redacted] and [redacted]"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("mysql://berth:p@ss@db/berth", "mysql://[redacted]@db/berth"),
        ("redis://:hunter2@redis:6379/0 is down", "redis://[redacted]@redis:6379/0 is down"),
        ("GET /oidc/callback/?state=1&code=abc failed", "GET /oidc/callback/?[redacted] failed"),
        ("{'client_secret': 'a b', 'id': 1}", "{'client_secret': [redacted], 'id': 1}"),
        ('{"access_token":"abc"}', '{"access_token":[redacted]}'),
        ("user=me&password=abc&next=1", "user=me&password=[redacted]&next=1"),
        ("got eyJhbGci.eyJzdWIi.c2ln-x", "got [redacted]"),
        ("Authorization: Basic dXNlcjpwYXNzd29yZA==", "Authorization: Basic [redacted]"),
        ("signed with whsec_YWJj+/==", "signed with whsec_[redacted]"),
        ("Is https://api:6443/version up? The token has expired", None),
    ],
)
def test_credentials_in_errors_are_blanked_out(text, shown):
    assert redact(text) == (shown or text)
