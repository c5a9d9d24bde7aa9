import pytest
from django.core.management import CommandError, call_command
from django.test import Client

from accounts.models import Token, User
from accounts.tokens import token_create
from tests.sign_in.conftest import DAY, new_token, sign_in, sign_in_with, with_token
from tests.support.lab import later

LINKED = {"users": [{"name": "owner", "identities": [{"issuer": "ldap", "subject": "1"}]}]}


@pytest.fixture
def secret(provider):
    sign_in(browser := Client())
    return new_token(browser)


def test_tokens_pause_without_a_sign_in_and_resume_with_the_next(provider, secret, settings):
    with later(29 * DAY):
        assert with_token(secret).status_code == 200
        headers = {"Authorization": f"Bearer {secret}"}
        child = Client().post("/api/v1/tokens", {}, "application/json", headers=headers).json()["token"]
    with later(31 * DAY):
        for reply in map(with_token, (secret, child)):
            assert (reply.status_code, reply.json().get("code")) == (401, "token_paused")
            assert f"Sign in as mei at {settings.BERTH_URL}/sign-in" in reply.json()["detail"]
        assert "token is paused" in with_token(secret, "/metrics").text
        person, provider.person = provider.person, None
        sign_in(Client())
        assert with_token(secret).status_code == 401
        provider.person = person
        sign_in(Client())
        assert with_token(secret).status_code == 200
    with later(62 * DAY):
        assert with_token(secret).status_code == 401


def test_a_revoked_token_is_not_said_to_be_paused(secret):
    token = Token.objects.get()
    Client().delete(f"/api/v1/tokens/{token.pk}", headers={"Authorization": f"Bearer {secret}"})
    with later(31 * DAY):
        assert with_token(secret).json()["code"] == "invalid_token"


def test_the_page_the_api_and_the_admin_show_the_pause(lab, secret, configure, console):
    configure(BERTH_PROVIDER_GRACE_DAYS="2")
    (browser := Client()).force_login(mei := User.objects.get(username="mei"))
    assert "Your tokens pause after 2 days" in browser.get("/tokens").text
    [listed] = browser.get("/api/v1/tokens").json()["results"]
    assert not listed["paused"]
    assert listed["createdAt"] < listed["pausesAt"] < listed["expiresAt"]
    with later(3 * DAY):
        assert "Your tokens are paused" in browser.get("/tokens").text
        assert lab.get("/users/mei/tokens", "admin").json()["results"] == [listed | {"paused": True}]
        assert "Paused" in console.text(Token, "changelist")
        assert "Paused" in console.text(mei.tokens.get())
        # A new one would not work either.
        with pytest.raises(CommandError, match="mei must sign in again"):
            call_command("token", "mei")
        assert "mei must sign in again" in browser.post("/tokens").text
        assert "mei must sign in again" in console.save(Token, {"user": mei.pk, "days": 3}).text
        assert mei.tokens.count() == 1


def test_a_local_users_tokens_pause_only_once_they_are_linked(owner, apply):
    secret = token_create(user=owner)[1]
    with later(40 * DAY):
        assert with_token(secret, "/api/v1/tokens").json()["results"][0]["pausesAt"] is None
        apply(LINKED)
        assert with_token(secret).status_code == 200
    with later(71 * DAY):
        apply(LINKED)
        assert with_token(secret).status_code == 401
        sign_in_with(Client(), "owner")
        assert with_token(secret).status_code == 200


@pytest.mark.parametrize("identities", [[], [{"issuer": "ldap", "subject": "2"}]])
def test_removing_or_changing_a_link_revokes_the_tokens(lab, apply, identities):
    apply(LINKED)
    secret = token_create(user=lab.user())[1]
    apply({"users": [{"name": "owner", "identities": identities}]})
    assert with_token(secret).status_code == 401
