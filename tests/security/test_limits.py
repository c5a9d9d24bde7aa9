"""The limits of docs/limits.md on size, rate and queued jobs."""

from types import SimpleNamespace

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.http import HttpResponse
from django.test import Client
from rest_framework.test import APIClient

from accounts.tokens import token_create, token_revoke
from berth import limits
from jobs.actions import submit
from jobs.models import Job
from tests.support.cluster_objects import node
from tests.support.lab import job_body

PROBLEM = "application/problem+json"
MAX_BYTES = 5 * 2**19


def refused(reply):
    assert reply["Content-Type"] == PROBLEM
    return reply.status_code, reply.json()["code"]


def upload(size):
    return SimpleUploadedFile("job.sh", b"#" * size)


@pytest.fixture
def browser(lab, client):
    client.force_login(lab.user("admin"))
    return client


def test_a_body_is_taken_up_to_the_limit_and_refused_beyond_it_without_a_query(lab, django_assert_num_queries):
    client = lab.client()

    def send(size):
        return client.post("/api/v1/tokens", b'{"name": "x"}'.ljust(size), content_type="application/json")

    assert send(MAX_BYTES).status_code == 201
    with django_assert_num_queries(0):
        reply = send(MAX_BYTES + 1)
    assert refused(reply) == (413, "too_large")
    assert "2.5 MiB" in reply.json()["detail"]


@pytest.mark.parametrize("path", ["/api/v1/scripts/parse", "/new/import", "/admin/quotas/projectquota/import/"])
def test_an_upload_counts_too(browser, path):
    reply = browser.post(path, {"file": upload(MAX_BYTES)})
    assert (reply.status_code, "The limit is 2.5 MiB." in reply.text) == (413, True)


@pytest.mark.parametrize("language", ["en", "zh-hans"])
def test_a_form_is_refused_with_a_page_in_the_callers_language(client, language):
    form = "username=" + "x" * MAX_BYTES
    reply = client.post("/sign-in", form, "application/x-www-form-urlencoded", headers={"Accept-Language": language})
    assert (reply.status_code, f'<html lang="{language}">' in reply.text, "2.5 MiB" in reply.text) == (413, True, True)


@pytest.mark.parametrize("path", ["/api/v1/scripts/parse", "/new/import"])
def test_too_many_fields_or_files_are_refused_with_the_reason(browser, path):
    replies = browser.post(f"{path}?{'a=&' * 10_001}"), browser.post(path, {"file": [upload(1) for _ in range(11)]})
    assert [(each.status_code, "10000 fields and 10 files" in each.text) for each in replies] == [(413, True)] * 2


def test_a_body_in_chunks_is_refused_rather_than_taken_for_an_empty_one(lab):
    reply = lab.client().generic("POST", "/api/v1/tokens", HTTP_TRANSFER_ENCODING="chunked")
    assert refused(reply) == (411, "length_required")


@pytest.mark.parametrize(
    ("field", "most"), [("name", 255), ("image", 512), ("command", 100_000), ("workingDirectory", 1024)]
)
def test_a_field_is_taken_at_its_length_and_named_beyond_it(lab, field, most):
    lab.load(node("a"))
    lab.submit(**{field: "x" * most})
    reply = lab.post("/jobs", job_body(**{field: "x" * (most + 1)}))
    assert {error["field"] for error in reply.json()["errors"]} == {field}


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(limits, "time", clock)
    return clock


@pytest.fixture
def ask(lab, settings, clock):
    """Asks one web process, which allows 6 requests a minute."""
    settings.BERTH_REQUESTS_PER_MINUTE = 6
    process = APIClient()

    def ask(secret="", **environ):
        return process.get("/api/v1/me", headers={"Authorization": f"Bearer {secret}"} if secret else {}, **environ)

    return ask


def new_secret(lab, user="owner"):
    return token_create(user=lab.user(user))[1]


def test_a_burst_of_2000_passes_however_quick(clock, rf):
    process, request = limits.RateLimitMiddleware(lambda request: HttpResponse()), rf.get("/api/v1/me")
    assert {process(request).status_code for _ in range(2000)} == {200}


def test_beyond_the_rate_a_caller_is_told_when_to_return_and_others_go_on(lab, ask, clock, django_assert_num_queries):
    secret = new_secret(lab)
    assert [ask(secret).status_code for _ in range(7)] == [200] * 7  # The address pays for the first.
    with django_assert_num_queries(0):
        reply = ask(secret)
    assert (*refused(reply), reply["Retry-After"]) == (429, "too_many_requests", "10")
    assert ask(new_secret(lab, "teammate")).status_code == 200
    clock.now += 10
    assert [ask(secret).status_code for _ in range(2)] == [200, 429]


def test_a_users_tokens_share_one_allowance(lab, ask):
    secrets = [new_secret(lab), new_secret(lab)]
    assert [ask(secret).status_code for secret in secrets * 5] == [200] * 8 + [429] * 2


def test_unknown_tokens_share_the_allowance_of_their_address_and_block_no_known_one(lab, ask):
    secret = new_secret(lab)
    ask(secret)
    assert [ask(f"wrong-{n}").status_code for n in range(6)] == [401] * 5 + [429]
    assert (ask(secret).status_code, ask(REMOTE_ADDR="192.0.2.2").status_code) == (200, 401)


def test_a_revoked_token_stops_drawing_on_its_owner(lab, ask):
    (token, revoked), kept = token_create(user=lab.user()), new_secret(lab)
    assert ask(revoked).status_code == ask(kept).status_code == 200
    token_revoke(token=token)
    assert [ask(revoked).status_code for _ in range(9)][-1] == 429
    assert ask(kept).status_code == 200


@pytest.mark.parametrize(("proxies", "another_client"), [(0, 429), (1, 401)])
def test_only_trusted_proxies_say_who_the_client_is(ask, settings, proxies, another_client):
    settings.BERTH_PROXY_COUNT = proxies
    statuses = [ask(HTTP_X_FORWARDED_FOR=f"198.51.100.{n}, 192.0.2.1").status_code for n in range(7)]
    assert statuses == [401] * 6 + [429]
    assert ask(HTTP_X_FORWARDED_FOR="192.0.2.2").status_code == another_client


def test_a_browser_gets_a_page_and_zero_turns_the_limit_off(db, settings, clock):
    def second_reply(most):
        settings.BERTH_REQUESTS_PER_MINUTE, client = most, Client()
        return [client.get("/sign-in") for _ in range(2)][-1]

    reply = second_reply(1)
    assert (reply.status_code, reply["Retry-After"], "Try again in 60 s." in reply.text) == (429, "60", True)
    assert second_reply(0).status_code == 200


@pytest.fixture
def queue(lab, monkeypatch):
    monkeypatch.setattr(submit, "queued_limit", submit.QueuedLimit())
    lab.load(node("a"))


def test_a_user_may_queue_only_so_many_jobs(lab, queue, settings):
    settings.BERTH_QUEUED_JOBS_PER_USER = 5
    lab.start(8, user="manager")
    lab.submit(arrayIndices="1-3")
    reply = lab.post("/jobs", job_body(arrayIndices="1-3"))
    assert refused(reply) == (409, "too_many_queued")
    assert "You have 3 jobs queued, and 3 more would pass the limit of 5." in reply.json()["detail"]

    lab.submit()
    last = lab.post("/jobs", job_body(), **{"Idempotency-Key": "k"}).json()["id"]
    assert refused(lab.post(f"/jobs/{last}/clone")) == (409, "too_many_queued")
    assert lab.post("/jobs", job_body(), **{"Idempotency-Key": "k"}).json()["id"] == last
    assert Job.objects.count() == 6

    lab.submit(user="teammate")
    lab.post(f"/jobs/{last}/cancel")
    lab.submit()


def test_jobs_that_have_started_do_not_count_and_the_form_says_why_it_refuses(lab, queue, settings, client):
    settings.BERTH_QUEUED_JOBS_PER_USER = 1
    lab.start(8)
    lab.submit()
    client.force_login(lab.user())
    assert (
        "would pass the limit of 1."
        in client.post("/new", job_body(kind="regular", key="k", seenVerdict="will_queue")).text
    )


def test_the_largest_array_passes(lab, queue):
    lab.submit(arrayIndices="1-2000")
    assert Job.objects.count() == 2000


def test_jobs_are_counted_again_only_when_the_ids_given_out_could_fill_the_limit(lab, queue, django_assert_num_queries):
    user = lab.user()
    for last_job, queries in [(19_999, 0), (20_000, 1), (39_999, 0), (40_000, 1), (7, 1)]:
        with django_assert_num_queries(queries):
            submit.queued_limit.check(user=user, adding=1, last_job=last_job)
