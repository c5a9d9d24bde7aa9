import re

import pytest

from notices.models import Delivery, Webhook
from tests.admin.conftest import Console, address
from tests.notices.conftest import end, patch
from tests.notices.receivers import Receiver
from tests.support.tabs import Tab

SECRET = re.compile(r"whsec_[\w+/=]+")


@pytest.fixture
def owner(lab, client):
    client.force_login(lab.user())
    return client


@pytest.fixture
def console(lab, client):
    client.force_login(lab.user("admin"))
    return Console(client)


def test_the_page_says_why_no_email_would_come(lab, owner, settings):
    settings.BERTH_EMAIL_ON = False
    assert "This site sends no email" in owner.get("/notices").text
    settings.BERTH_EMAIL_ON = True
    assert 'notice warn">' not in owner.get("/notices").text
    assert "until you give an address" in owner.post("/notices", {"email": "", "language": "en"}, follow=True).text


def test_the_page_saves_choices_and_keeps_what_was_typed_after_a_mistake(lab, owner):
    form = {"email": "me@", "events": ["job.failed"], "language": "zh-hans"}
    page = owner.post("/notices", form).text
    assert 'value="me@"' in page
    assert "Enter a valid email address." in page
    assert re.findall(r'value="([\w.]+)" checked', page) == ["job.failed"]
    assert lab.user().email == "owner@example.com"
    form["email"] = "me@example.com"
    assert owner.post("/notices", form).status_code == 302
    assert lab.get("/notices").json().items() >= form.items()


def test_the_page_lists_only_ones_own_emails_as_text(lab, owner, mail):
    end(lab.submit(name="<b>mine</b>")), end(lab.submit(name="theirs", user="teammate"))
    page = owner.get("/notices").text
    assert "&lt;b&gt;mine" in page
    assert "theirs" not in page


def test_emails_take_the_language_of_the_first_sign_in(lab, client):
    user = lab.user()
    user.set_password("a long password")
    user.save()
    for language in ("zh-CN", "en"):
        client.post("/sign-in", {"username": "owner", "password": "a long password"}, HTTP_ACCEPT_LANGUAGE=language)
        assert lab.get("/notices").json()["language"] == "zh-hans"
        client.logout()


def test_an_administrator_adds_tests_and_rekeys_a_webhook(console):
    with Receiver() as receiver:
        [receiver.secret] = SECRET.findall(console.save(Webhook, {"name": "chat", "url": receiver.url}).text)
        webhook = Webhook.objects.get()
        assert not SECRET.search(console.text(webhook))
        console.save(webhook, {"events": ["job.failed"]})
        assert Webhook.objects.get().events == ["job.failed"]
        assert "chat accepted the test." in console.act("send_test", webhook).text
        [receiver.secret] = SECRET.findall(console.act("renew_secrets", webhook).text)
        receiver.answers(500)
        assert "The test of chat failed. Not accepted: HTTP 500" in console.act("send_test", webhook).text
    assert "job.failed" in console.text(Webhook, "changelist")
    console.client.post(address(webhook, "delete"), {"post": "yes"})
    assert (Webhook.objects.count(), Delivery.objects.count()) == (0, 0)


def test_the_admin_refuses_a_bad_address(console):
    assert "begins with https://" in console.save(Webhook, {"name": "chat", "url": "chat"}).text
    assert not Webhook.objects.exists()


def test_the_admin_shows_the_last_error_and_retries(lab, console, hook):
    hook.answers(404)
    end(lab.submit(name="<b>mine</b>"))
    lab.work("notify")
    delivery = Delivery.objects.get()
    assert "Not accepted: HTTP 404" in console.text(Delivery, "changelist")
    assert "&lt;b&gt;mine" in console.text(delivery)
    for query in ({"q": "chat"}, {"q": delivery.job_id}, {"webhook__id__exact": hook.id}):
        assert console.client.get(address(Delivery, "changelist"), query).context["cl"].result_count == 1
    hook.answers(200)
    console.act("retry", delivery)
    lab.work("notify")
    assert Delivery.objects.get().state == "sent"


@pytest.mark.parametrize("model", [Webhook, Delivery])
def test_staff_status_does_not_open_the_admin(lab, owner, model):
    user = lab.user()
    user.is_staff = True
    user.save()
    assert owner.get(address(model, "changelist")).status_code == 403


def test_an_open_page_undoes_no_later_change(lab):
    page = Tab(lab.user(), "/notices")
    patch(lab, "/notices", email="new@example.com", events=["job.failed"])
    page.send({"language": "zh-hans"}, "email")
    stored = lab.get("/notices").json()
    assert (stored["email"], stored["events"], stored["language"]) == ("new@example.com", ["job.failed"], "zh-hans")
    patch(lab, "/notices", email="newer@example.com")
    assert "changed to “newer@example.com”" in page.send({"email": "mine@example.com"})
    assert lab.user().email == "newer@example.com"
    page.send({}, "email")
    assert lab.user().email == "mine@example.com"
