"""What a new password or a new link does to the tokens and links from before."""

import getpass
import re
import threading
from io import StringIO

import pytest
from django.core.management import CommandError, call_command
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext

from accounts import api
from accounts.models import Token, User
from accounts.services import password_link, user_save
from accounts.tokens import token_create
from tests.sign_in.conftest import PASSWORD, sign_in_with, with_token

NEW = "another long phrase"


def send_password(browser, path, **more):
    return browser.post(path, {"new_password1": NEW, "new_password2": NEW, **more}, follow=True)


def on_the_page(user, monkeypatch, keep=False):
    sign_in_with(browser := Client(), user.username)
    return send_password(browser, "/password", old_password=PASSWORD, **({"keep_tokens": "on"} if keep else {})).text


def through_a_link(user, monkeypatch, keep=False):
    browser = Client()
    return send_password(browser, browser.get(password_link(user)).url, **({"keep_tokens": "on"} if keep else {})).text


def with_the_command(user, monkeypatch, keep=False):
    monkeypatch.setattr(getpass, "getpass", lambda prompt: NEW)
    call_command("changepassword", user.username, *["--keep-tokens"] * keep, stdout=(printed := StringIO()))
    return printed.getvalue()


@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.parametrize("change", [on_the_page, through_a_link, with_the_command])
def test_a_new_password_revokes_the_users_tokens_unless_they_keep_them(lab, owner, monkeypatch, change, keep):
    own, others = token_create(user=owner)[1], token_create(user=lab.user("teammate"))[1]
    told = change(owner, monkeypatch, keep)
    assert lab.user().check_password(NEW)
    assert [with_token(secret).status_code for secret in (own, others)] == [200 if keep else 401, 200]
    assert bool(re.search("1 token was revoked|tokens revoked: 1", told)) is not keep


def test_only_someone_with_tokens_is_asked_and_a_refused_password_revokes_none(owner, client):
    sign_in_with(client, "owner")
    assert "Keep my API tokens" not in client.get("/password").text
    secret = token_create(user=owner)[1]
    assert "Keep my API tokens" in send_password(client, "/password", old_password="a mistyped phrase").text
    assert with_token(secret).status_code == 200


@pytest.mark.parametrize(
    ("name", "typed", "cause"),
    [("nobody", [], "no user named"), ("owner", [NEW, "other"], "differ"), ("owner", ["123", "123"], "too short")],
)
def test_the_command_changes_nothing_for_bad_input(lab, owner, monkeypatch, name, typed, cause):
    answers = iter(typed)
    monkeypatch.setattr(getpass, "getpass", lambda prompt: next(answers))
    with pytest.raises(CommandError, match=cause):
        call_command("changepassword", name)
    assert lab.user().check_password(PASSWORD)


@pytest.mark.django_db(transaction=True)
def test_a_token_that_is_asked_for_during_the_change_does_not_outlive_it(owner, monkeypatch):
    secret = token_create(user=owner)[1]

    def after_a_change_in_another_browser(**arguments):
        other = threading.Thread(target=closing_its_connection, args=[on_the_page, owner, monkeypatch])
        other.start()
        other.join()
        return token_create(**arguments)

    monkeypatch.setattr(api, "token_create", after_a_change_in_another_browser)
    reply = Client().post("/api/v1/tokens", {}, "application/json", headers={"Authorization": f"Bearer {secret}"})
    assert (reply.status_code, reply.json().get("code")) == (409, "signed_out")
    assert not Token.objects.filter(revoked_at=None).exists()


def closing_its_connection(work, *arguments):
    try:
        work(*arguments)
    finally:
        connection.close()


def test_saving_a_user_who_was_read_earlier_brings_no_old_password_back(lab, owner, monkeypatch):
    on_the_page(owner, monkeypatch)
    owner.email = "owner@example.org"
    user_save(user=owner)
    assert lab.user().check_password(NEW)


def works(link):
    return Client().get(link, follow=True).context["validlink"]


def link_from_the_command(lab, console):
    call_command("invite", "owner", stdout=(printed := StringIO()), stderr=StringIO())
    return printed.getvalue().strip()


def link_from_the_api(lab, console):
    return lab.client("admin").post("/api/v1/users/owner/password-link").json()["link"]


def link_from_the_admin(lab, console):
    return re.search(r'value="(http[^"]+)"', console.act("make_links", lab.user()).text)[1]


@pytest.mark.parametrize("invite", [link_from_the_command, link_from_the_api, link_from_the_admin])
def test_a_link_outlasts_a_new_email_address_and_ends_with_the_next_link(lab, owner, console, invite):
    first, teammates = invite(lab, console), password_link(lab.user("teammate"))
    console.save(lab.user(), {"email": "owner@example.org"})
    assert lab.user().email == "owner@example.org"
    assert works(first)
    opened = Client()
    form = opened.get(first).url
    second = invite(lab, console)
    assert list(map(works, (first, second, teammates))) == [False, True, True]
    assert "no longer works" in send_password(opened, form).text


def test_a_deactivated_user_gets_no_link_or_token_by_any_way(lab, console):
    User.objects.filter(username="owner").update(is_active=False)
    for command in ("invite", "token"):
        with pytest.raises(CommandError, match="owner is not active"):
            call_command(command, "owner")
    for route in ("password-link", "tokens"):
        assert lab.client("admin").post(f"/api/v1/users/owner/{route}", {}).json()["code"] == "inactive"
    assert "owner is not active" in console.save(Token, {"user": lab.user().pk, "days": 3}).text
    assert not lab.user().tokens.exists()
    for others, links in (([], 0), ([lab.user("teammate")], 1)):
        page = console.act("make_links", lab.user(), *others).text
        assert ("they get no link: owner" in page, page.count("/set-password/")) == (True, links)


def test_the_links_of_a_site_files_new_users_take_no_query_each(lab, apply):
    counts = []
    for prefix, count in (("warm", 1), ("a", 2), ("b", 12)):
        with CaptureQueriesContext(connection) as queries:
            printed = apply({"users": [{"name": f"{prefix}{number}"} for number in range(count)]})
        counts.append(len(queries))
    links = re.findall(r"http\S+", printed)
    assert (counts[1], len(links), works(links[0]), works(links[-1])) == (counts[2], 12, True, True)
