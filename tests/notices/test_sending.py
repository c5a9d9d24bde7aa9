import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import time_machine
from django.db import connection
from django.utils import timezone

from notices.models import Delivery, Webhook
from notices.sender import delivery_claim
from tests.notices.conftest import deliveries, end, patch
from tests.notices.receivers import HOST, PATIENCE, closed_port
from tests.support.lab import later

pytestmark = pytest.mark.slow

DAY = 24 * 3600


def outcomes(lab, **query):
    return [(each["state"], each["tries"], (each["lastError"] or {}).get("code")) for each in deliveries(lab, **query)]


def test_a_retry_waits_and_has_the_same_id_and_a_fresh_signature(lab, hook):
    hook.answers(500)
    end(lab.submit())
    with time_machine.travel(timezone.now(), tick=False):
        lab.work("notify", "notify")
    assert outcomes(lab) == [("pending", 1, "refused")]
    assert deliveries(lab)[0]["lastError"]["message"] == "Not accepted: HTTP 500"
    hook.answers(200)
    with later(3600):
        lab.work("notify", "notify")
    first, second = hook.posts
    assert (first.id, first.body) == (second.id, second.body)
    assert outcomes(lab) == [("sent", 2, None)]


def test_a_delivery_fails_after_ten_tries_until_an_administrator_retries_it(lab, hook):
    hook.answers(500)
    end(lab.submit())
    for turn in range(12):
        with later(turn * 2 * DAY):
            lab.work("notify")
    assert (len(hook.posts), outcomes(lab)) == (10, [("failed", 10, "refused")])
    hook.answers(200)
    assert lab.post(f"/deliveries/{deliveries(lab)[0]['id']}/retry", user="admin").status_code == 202
    lab.work("notify")
    assert outcomes(lab) == [("sent", 1, None)]
    assert len({post.id for post in hook.posts}) == 1


@pytest.mark.parametrize("status", [302, 307])
def test_a_redirect_is_not_followed(lab, hook, status):
    hook.answers(status, Location=f"{hook.url}/moved")
    end(lab.submit())
    lab.work("notify")
    assert {post.path for post in hook.posts} == {"/hook"}
    assert outcomes(lab)[0][::2] == ("pending", "redirected")


def test_410_disables_the_webhook(lab, hook):
    hook.answers(410)
    end(lab.submit()), end(lab.submit())
    lab.work("notify")
    assert outcomes(lab) == [("failed", 1, "gone"), ("failed", 1, "disabled")]
    assert (len(hook.posts), Webhook.objects.get().enabled) == (1, False)


def test_retry_after_postpones_all_of_a_webhooks_messages(lab, hook):
    hook.answers(429, Retry_After="600")
    end(lab.submit()), end(lab.submit())
    lab.work("notify")
    hook.answers(200)
    with later(400):
        lab.work("notify")
    assert outcomes(lab) == [("pending", 1, "refused"), ("pending", 0, None)]
    with later(800):
        lab.work("notify")
    assert outcomes(lab) == [("sent", 2, None), ("sent", 1, None)]


@pytest.mark.parametrize("text", ["soon", "-1", "9" * 400, "Fri, 31 Dec 99999 23:59:59 GMT"], ids=lambda text: text[:8])
def test_an_absurd_retry_after_is_an_ordinary_refusal(lab, hook, text):
    hook.answers(503, Retry_After=text)
    end(lab.submit())
    lab.work("notify")
    with later(2 * 3600):
        lab.work("notify")
    assert outcomes(lab) == [("pending", 2, "refused")]


def test_an_address_that_never_answers_delays_no_other(lab, listen):
    silent, healthy = listen(), listen()
    all_arrived, seen_meanwhile = threading.Event(), []

    def count(request):
        if len(healthy.posts) == 3:
            all_arrived.set()
        return 200, {}

    def stall(request):
        seen_meanwhile.append(all_arrived.wait(PATIENCE))
        return 504, {}

    healthy.answer, silent.answer = count, stall
    for _ in range(3):
        end(lab.submit())
    lab.work("notify")
    assert seen_meanwhile == [True]
    assert [tries for _, tries, _ in outcomes(lab, webhook=silent.id)] == [1, 0, 0]


@pytest.mark.parametrize("trickle", [b"", b"x"])
def test_an_answer_that_never_ends_times_out(lab, hook, settings, trickle):
    settings.BERTH_NOTICE_TIMEOUT = 0.3

    def drag(request):
        while not hook.closing.wait(0.02):
            request.wfile.write(trickle)
        return 200, {}

    hook.answer = drag
    end(lab.submit())
    lab.work("notify")
    assert outcomes(lab) == [("pending", 1, "timeout")]


def test_messages_outlast_servers_that_are_down(lab, mail, hook, settings):
    end(lab.submit())
    with closed_port() as port:
        settings.EMAIL_PORT = port
        patch(lab, f"/webhooks/{hook.id}", "admin", url=f"http://{HOST}:{port}/")
        lab.work("notify")
    assert outcomes(lab) == [("pending", 1, "unreachable")] * 2
    settings.EMAIL_PORT = mail.port
    patch(lab, f"/webhooks/{hook.id}", "admin", url=hook.url)
    with later(60):
        lab.work("notify")
    assert (len(mail.messages), len(hook.posts)) == (1, 1)


@pytest.mark.parametrize(("answer", "state"), [("550 No such user", "failed"), ("450 Try later", "pending")])
def test_a_refused_recipient_delays_no_other(lab, mail, answer, state):
    mail.refusals["owner@example.com"] = answer
    end(lab.submit()), end(lab.submit(user="teammate"))
    lab.work("notify")
    assert mail.recipients == ["teammate@example.com"]
    assert outcomes(lab)[0][0] == state
    assert deliveries(lab)[0]["lastError"]["message"] == f"Not accepted: SMTP {answer}"


def test_a_message_whose_sender_died_is_sent_later(lab, hook):
    end(lab.submit())
    ours, theirs = Delivery.objects.get(), Delivery.objects.get()
    assert (delivery_claim(delivery=ours), delivery_claim(delivery=theirs)) == (True, False)
    lab.work("notify")
    assert hook.posts == []
    with later(180):
        lab.work("notify")
    assert outcomes(lab) == [("sent", 2, None)]


@pytest.mark.django_db(transaction=True)
def test_racing_senders_send_each_message_once(lab, mail, hook):
    jobs = [end(lab.submit()) for _ in range(12)]
    together = threading.Barrier(4, timeout=PATIENCE)

    def send(_):
        try:
            together.wait()
            lab.work("notify")
        finally:
            connection.close()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(send, range(4)))
    lab.work("notify")
    assert sorted(hook.events) == [("job.succeeded", job) for job in jobs]
    assert len(mail.subjects) == len(set(mail.subjects)) == 12


def test_a_secret_survives_a_change_of_the_sites_key_only_while_the_old_one_is_listed(lab, hook, settings):
    end(lab.submit())
    old, settings.SECRET_KEY = settings.SECRET_KEY, "another key"
    lab.work("notify")
    assert (hook.posts, outcomes(lab)[0][2]) == ([], "secret_unreadable")
    settings.SECRET_KEY_FALLBACKS = [old]
    with later(600):
        lab.work("notify")
    assert outcomes(lab)[0][0] == "sent"


def test_old_rows_are_pruned(lab, hook):
    end(lab.submit())
    lab.work("notify")
    with later(29 * DAY):
        recent = end(lab.submit())
    with later(31 * DAY):
        lab.work("notify")
    assert [each["job"] for each in deliveries(lab)] == [recent]
