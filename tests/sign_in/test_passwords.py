from io import StringIO

import pytest
from django.core.management import call_command
from django.test import Client

from accounts.models import FailedSignIn
from accounts.services import password_link
from accounts.sign_in.lockouts import client_network
from tests.sign_in.conftest import PASSWORD, sign_in_with, who
from tests.support.lab import later

NEW = {"new_password1": "another long phrase", "new_password2": "another long phrase"}


def lock(name="owner", **request):
    replies = [sign_in_with(Client(), name, "wrong", **request) for _ in range(5)]
    assert [reply.status_code for reply in replies] == [200] * 4 + [429]
    return replies[-1]


def test_five_wrong_passwords_lock_that_name_at_that_address_for_a_while(owner, client):
    assert lock()["Retry-After"] == "900"
    with later(14 * 60):
        assert "Too many wrong passwords" in sign_in_with(client, "owner").text
        assert who(client) is None
        assert sign_in_with(Client(), "teammate", "wrong").status_code == 200
        assert sign_in_with(Client(), "owner", REMOTE_ADDR="192.0.2.9").status_code == 302
    with later(16 * 60):
        assert sign_in_with(client, "owner").status_code == 302


def test_an_unknown_name_is_locked_alike(db):
    assert "Too many wrong passwords" in lock("nobody").text


def test_another_spelling_browser_or_forwarded_address_gets_no_more_tries(owner):
    lock()
    headers = {"User-Agent": "another", "X-Forwarded-For": "192.0.2.9"}
    assert sign_in_with(Client(), "OWNER", headers=headers).status_code == 429


def test_signing_in_forgets_the_failures(owner):
    for _ in range(4):
        sign_in_with(Client(), "owner", "wrong")
    sign_in_with(Client(), "owner")
    lock()


@pytest.mark.parametrize(
    ("proxies", "forwarded", "expected"),
    [
        (0, "192.0.2.1", "10.0.0.1"),
        (1, "192.0.2.1, 192.0.2.2", "192.0.2.2"),
        (2, "192.0.2.1, 192.0.2.2, 10.0.0.2", "192.0.2.2"),
        (2, "192.0.2.1", "10.0.0.1"),
        (1, "", "10.0.0.1"),
        (1, "unknown", "10.0.0.1"),
        (1, "192.0.2.1:5000", "192.0.2.1"),
        (1, "::ffff:192.0.2.1", "192.0.2.1"),
        (1, "[2001:db8:0:1:2:3:4:5]:5000", "2001:db8:0:1::"),
    ],
)
def test_the_address_is_what_the_trusted_proxies_saw(rf, settings, proxies, forwarded, expected):
    settings.BERTH_PROXY_COUNT = proxies
    assert client_network(rf.get("/", REMOTE_ADDR="10.0.0.1", headers={"X-Forwarded-For": forwarded})) == expected


@pytest.mark.parametrize("way", ["admin", "api", "command", "link"])
def test_an_administrator_sees_and_lifts_a_lock_out(lab, owner, console, way):
    lock()
    sign_in_with(Client(), "teammate", "wrong")
    listed = lab.get("/lockouts", "admin").json()["results"]
    assert [(each["user"], each["address"]) for each in listed] == [("owner", "127.0.0.1")]
    row = FailedSignIn.objects.get(username="owner")
    if way == "admin":
        assert "127.0.0.1" in console.text(FailedSignIn, "changelist")
        assert "Locked out until" in console.text(row)
        console.act("lift", row)
    elif way == "api":
        assert lab.client("manager").delete("/api/v1/lockouts/owner").status_code == 403
        assert lab.client("admin").delete("/api/v1/lockouts/Owner").status_code == 204
    elif way == "command":
        call_command("unlock", "owner", stdout=StringIO())
    else:
        browser = Client(REMOTE_ADDR="192.0.2.9")
        browser.post(browser.get(password_link(owner)).url, {"new_password1": PASSWORD, "new_password2": PASSWORD})
    assert sign_in_with(Client(), "owner").status_code == 302
    assert FailedSignIn.objects.get().username == "teammate"


def test_the_admin_has_no_password_form_of_its_own(lab, client):
    admin = lab.user("admin")
    admin.set_password(PASSWORD)
    admin.save()
    assert client.post("/admin/login/", {"username": "admin", "password": PASSWORD}).url == "/sign-in?next=/admin/"
    page = client.get("/admin/accounts/user/", follow=True)
    assert (who(client), page.context["next"]) == (None, "/admin/accounts/user/")
    sign_in_with(client, "admin")
    assert client.get("/admin/password_change/").url == "/password"
    client.force_login(lab.user("manager"))
    assert client.get("/admin/", follow=True).status_code == 403


def test_changing_the_password_ends_the_other_sessions(owner):
    here, there = Client(), Client()
    for browser in (here, there):
        sign_in_with(browser, "owner")
    assert 'href="/password"' in here.get("/jobs").text
    weak = {"old_password": PASSWORD, "new_password1": "123", "new_password2": "123"}
    assert "too short" in here.post("/password", weak).text
    assert who(there) == "owner"
    assert "Your password is changed" in here.post("/password", {"old_password": PASSWORD, **NEW}, follow=True).text
    assert (who(here), who(there)) == ("owner", None)
    assert sign_in_with(there, "owner").status_code == 200
    assert sign_in_with(there, "owner", NEW["new_password1"]).status_code == 302


def test_the_old_password_is_throttled_too_and_none_is_stored(owner, client):
    sign_in_with(client, "owner")
    sign_in_with(Client(), "owner", "a mistyped phrase")
    replies = [client.post("/password", {"old_password": "a mistyped phrase", **NEW}) for _ in range(4)]
    replies.append(client.post("/password", {"old_password": PASSWORD, **NEW}))
    assert [reply.status_code for reply in replies] == [200] * 3 + [429] * 2
    owner.refresh_from_db()
    assert owner.check_password(PASSWORD)
    assert "phrase" not in str(list(FailedSignIn.objects.values()))


def test_without_a_password_there_is_none_to_change(lab, client):
    client.force_login(lab.user("admin"))
    assert 'href="/password"' not in client.get("/jobs").text
    assert "Berth keeps no password for you" in client.post("/password", {"old_password": "x", **NEW}).text
    assert not lab.user("admin").has_usable_password()
