import pytest
from django.test import Client

from accounts.models import Membership, User
from accounts.sign_in.identities import ProviderProfile, identity_sign_in
from berth.doctor.services import check_site
from quotas.models import MemberQuota
from tests.admin.conftest import address
from tests.sign_in.conftest import DAY, new_token, roles, sign_in, who, with_token
from tests.support.lab import later

MEMBER = {"vision": "member"}


@pytest.fixture
def member(provider):
    """Returns a member of `vision` through a group that the provider no longer sends."""
    sign_in(Client())
    del provider.person["groups"]
    return Membership.objects.get(user__username="mei")


def doctor():
    return " ".join(finding.text for finding in check_site())


@pytest.mark.parametrize("claims", [{}, {"groups": None}, {"hasgroups": True}])
def test_a_sign_in_without_the_claim_destroys_nothing(
    lab, console, provider, member, claims, django_capture_on_commit_callbacks
):
    lab.set_quota(2, user="mei")
    job = lab.enqueue(user="mei")
    provider.person |= claims
    with django_capture_on_commit_callbacks(execute=True):
        sign_in(browser := Client())
    assert (roles(browser), lab.states(job)) == (MEMBER, ["queued"])
    assert MemberQuota.objects.filter(membership=member).exists()


def test_the_user_and_administrators_are_told_until_the_claim_is_back(console, provider, member, caplog):
    sign_in(browser := Client())
    assert "did not tell Berth your groups" in browser.get("/jobs").text
    assert "sent no groups for mei" in caplog.text
    assert "without their groups (1): mei" in doctor()
    assert "Not sent. Before: vision" in console.text(member.user)
    listed = console.client.get(address(User, "changelist"), {"sign_in": "groups-missing"})
    assert list(listed.context["cl"].result_list) == [member.user]
    provider.person["groups"] = ["vision"]
    sign_in(browser)
    assert "your groups" not in browser.get("/jobs").text
    assert "mei" not in doctor()


@pytest.mark.parametrize("mend", ["the claim is back", "the member is removed"])
def test_access_ends_after_the_grace_period_and_still_nothing_is_deleted(provider, member, mend):
    with later(29 * DAY):
        sign_in(browser := Client())
        secret = new_token(browser)
    with later(31 * DAY):
        page = sign_in(browser := Client())
        assert (page.status_code, who(browser), with_token(secret).status_code) == (403, None, 401)
        assert "no longer tells Berth your groups" in page.text
        member.refresh_from_db()
        if mend == "the claim is back":
            provider.person["groups"] = ["vision"]
        else:
            member.delete()
        sign_in(browser)
        assert roles(browser) == (MEMBER if mend == "the claim is back" else {})
        assert with_token(secret).status_code == 200


def test_an_empty_list_still_ends_the_membership(provider, member, client):
    provider.person["groups"] = []
    sign_in(client)
    assert roles(client) == {}


@pytest.mark.parametrize(("claims", "expected"), [({}, {}), ({"hasgroups": True}, MEMBER)])
def test_a_site_can_say_that_its_provider_omits_an_empty_list(provider, member, configure, client, claims, expected):
    configure(BERTH_OIDC_OMITS_EMPTY_GROUPS="true")
    provider.id_token_changes = claims
    sign_in(client)
    assert roles(client) == expected


def test_a_null_in_the_user_info_does_not_hide_the_tokens_groups(provider, client):
    provider.id_token_changes, provider.person["groups"] = {"groups": ["vision"]}, None
    sign_in(client)
    assert roles(client) == MEMBER


@pytest.mark.parametrize(("directory", "told"), [("ldaps://example.org", False), ("", True)])
def test_a_provider_need_not_send_groups_that_another_gives(lab, provider, apply, settings, client, directory, told):
    identity_sign_in(person=ProviderProfile("ldap", "1", "mei", "", frozenset({"vision"})))
    identities = [{"issuer": "ldap", "subject": "1"}, {"issuer": provider.issuer, "subject": "id-1"}]
    apply({"users": [{"name": "mei", "identities": identities}]})
    settings.BERTH_LDAP_URL = directory
    del provider.person["groups"]
    sign_in(client)
    assert (roles(client), "mei" in doctor()) == (MEMBER, told)
