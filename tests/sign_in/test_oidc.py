import time

import pytest
from django.test import Client

from accounts.models import Identity, User
from accounts.services import user_save
from core.audit.models import Entry
from tests.sign_in.conftest import answer_for, roles, sign_in, sign_in_with, who
from tests.support.lab import later
from tests.support.oidc_provider import CLIENT_ID, Provider, key_named


def test_the_first_sign_in_makes_an_account_with_the_projects_of_its_groups(provider, client):
    assert 'href="/sign-in/oidc?next=%2Fjobs"' in client.get("/sign-in?next=/jobs").text
    assert sign_in(client, next="/jobs").url == "/jobs"
    user = User.objects.get(username=who(client))
    assert (user.username, user.email, roles(client)) == ("mei", "mei@example.org", {"vision": "member"})
    assert (user.has_usable_password(), user.is_superuser) == (False, False)
    assert Entry.objects.get(object_repr="vision / mei").source == "sign-in"
    with later(13 * 3600):
        assert who(client) is None


@pytest.mark.parametrize("method", ["client_secret_post", "none"])
def test_other_kinds_of_client(provider, configure, client, method):
    provider.auth_method = method
    if method == "none":
        provider.client_secret = None
        configure(BERTH_OIDC_CLIENT_SECRET="")
    assert sign_in(client, next="https://elsewhere.example.org/").url == "/"
    assert who(client) == "mei"


def test_the_subject_decides_and_not_the_name_or_email(provider, client):
    sign_in(Client())
    provider.person |= {"preferred_username": "admin", "email": "other@example.org"}
    sign_in(client)
    assert who(client) == "mei"
    provider.person |= {"sub": "ID-1", "preferred_username": "li", "email": "mei@example.org"}
    sign_in(client)
    assert who(client) == "li"


def test_an_address_that_was_cleared_stays_empty(provider, client):
    sign_in(Client())
    User.objects.filter(username="mei").update(email="")
    sign_in(client)
    assert (who(client), User.objects.get(username="mei").email) == ("mei", "")


def test_the_same_subject_at_another_issuer_is_someone_else(provider, configure, client):
    sign_in(Client())
    with Provider(provider.redirect_uri) as other:
        other.person = provider.person | {"preferred_username": "li"}
        configure(BERTH_OIDC_ISSUER=other.issuer, BERTH_OIDC_CLIENT_SECRET=other.client_secret)
        sign_in(client)
    assert who(client) == "li"


@pytest.mark.parametrize("name", ["admin", "ADMIN", "two words", "<b>", "x" * 200, None])
def test_a_name_that_is_taken_or_not_allowed_gets_no_account(provider, client, name):
    provider.person["preferred_username"] = name
    page = sign_in(client)
    assert (page.status_code, who(client), Identity.objects.count()) == (403, None, 0)
    assert "is taken or not allowed" in page.text
    assert "<b>" not in page.text


def test_someone_without_a_known_group_gets_in_once_an_administrator_has_linked_them(lab, provider, console):
    provider.person["groups"], browser = ["Vision"], Client()
    page = sign_in(browser)
    assert "none of your groups" in page.text
    assert 'value="id-1"' in page.text
    link = {"identities-TOTAL_FORMS": 1, "identities-0-issuer": provider.issuer, "identities-0-subject": "id-1"}
    console.save(lab.user(), link)
    sign_in(browser)
    assert (who(browser), roles(browser)) == ("owner", {"vision": "member"})
    assert "already linked to owner" in console.save(lab.user("teammate"), link).text
    console.save(lab.user(), {"identities-0-DELETE": "on"})
    assert who(browser) is None


def test_a_deactivated_user_is_signed_out_and_stays_out(provider, client):
    sign_in(client)
    User.objects.filter(username="mei").update(is_active=False)
    assert "sign-in" in client.get("/jobs").url
    assert "switched off" in sign_in(client).text
    user = User.objects.get(username="mei")
    user.is_active = True
    user_save(user=user)
    assert sign_in(client).status_code == 302


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"iss": "https://other.example.org"}, "InvalidIssuerError"),
        ({"aud": "another-client"}, "InvalidAudienceError"),
        ({"aud": [CLIENT_ID, "another-client"], "azp": "another-client"}, "another sign-in"),
        ({"nonce": "another"}, "another sign-in"),
        ({"exp": 1}, "ExpiredSignatureError"),
        ({"sub": "id-2"}, "someone else"),
        ({"groups": {"vision": True}}, "not a list of names"),
        ({"_claim_names": {"groups": "elsewhere"}}, "Send fewer groups"),
    ],
)
def test_a_token_that_does_not_hold_up_lets_nobody_in(provider, client, caplog, changes, cause):
    provider.id_token_changes = changes
    del provider.person["groups"]
    assert (sign_in(client).status_code, who(client)) == (503, None)
    assert cause in caplog.text


def test_a_token_signed_with_an_unpublished_key_lets_nobody_in(provider, client, caplog):
    provider.signing_key = key_named("unpublished")
    assert (sign_in(client).status_code, who(client)) == (503, None)
    assert "InvalidSignatureError" in caplog.text


def test_a_clock_that_is_a_little_ahead_and_groups_in_the_token_are_fine(provider, client):
    provider.id_token_changes = {"iat": int(time.time()) + 30, "groups": provider.person.pop("groups")[0]}
    provider.person["email_verified"] = False
    sign_in(client)
    assert (roles(client), User.objects.get(username="mei").email) == ({"vision": "member"}, "")


def test_pkce_makes_a_code_useless_in_another_browser(provider, client, caplog):
    theirs, mine = answer_for(Client()), answer_for(client)
    assert client.get("/sign-in/oidc/callback", {**mine, "code": theirs["code"]}).status_code == 503
    assert "invalid_grant" in caplog.text


def test_an_answer_works_once_and_only_at_the_callback(provider, client):
    answer, other = answer_for(client), Client()
    assert "has expired" in other.get("/sign-in/oidc/callback", answer).text
    assert sign_in_with(other, "mei", query_params=answer).status_code == 200
    assert client.get("/sign-in/oidc/callback", answer).status_code == 302
    assert "has expired" in client.get("/sign-in/oidc/callback", answer).text
    client.get("/sign-in/oidc/callback", {"error": "access_denied"})
    assert (who(client), who(other)) == ("mei", None)


def test_a_refusal_by_the_provider_is_told(provider, client):
    provider.person = None
    assert "did not let you in" in sign_in(client).text


def test_a_provider_that_is_down_is_told_and_passwords_still_work(provider, owner, client):
    answer = answer_for(client)
    provider.stop()
    for page in (client.get("/sign-in/oidc"), client.get("/sign-in/oidc/callback", answer)):
        assert page.status_code == 503
        assert "does not answer" in page.text
    assert sign_in_with(client, "owner").status_code == 302


def test_an_issuer_spelt_otherwise_than_the_provider_does_is_explained(provider, configure, client, caplog):
    configure(BERTH_OIDC_ISSUER=f"{provider.issuer}/")
    assert client.get("/sign-in/oidc").status_code == 503
    assert "must be exactly that" in caplog.text
