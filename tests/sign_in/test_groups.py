import pytest

from accounts.models import GroupRule, Membership, User
from accounts.sign_in.identities import ProviderProfile, identity_sign_in
from berth.site.schema import site_export
from tests.site.conftest import vision

ISSUER = "https://id.example.org"
RULES = [{"name": "vision"}, {"name": "leads", "role": "manager"}]
OWNER = {"name": "owner", "identities": [{"issuer": "ldap", "subject": "owner"}]}


@pytest.fixture(autouse=True)
def rules(lab, apply):
    apply({**vision(groups=RULES), "users": [OWNER]})


def arrive(name, *groups):
    identity_sign_in(person=ProviderProfile("ldap", name, name, "", frozenset(groups)))


def role_of(name):
    return Membership.objects.filter(user__username=name).values_list("role", flat=True).first()


def test_the_role_follows_the_groups():
    for groups, role in ((["vision"], "member"), (["vision", "leads"], "manager"), (["other"], None)):
        arrive("mei", *groups)
        assert role_of("mei") == role


@pytest.mark.parametrize("groups", [[], ["leads"]])
def test_a_membership_that_an_administrator_made_is_not_touched(groups):
    arrive("owner", *groups)
    assert role_of("owner") == "member"


def test_a_list_of_members_leaves_those_from_groups_alone_unless_it_names_them(apply):
    arrive("mei", "vision")
    arrive("li", "vision")
    apply(vision(members=[{"user": "owner"}]))
    apply(vision(members=[{"user": "li", "role": "manager"}]))
    arrive("li")
    assert list(map(role_of, ["mei", "li", "owner"])) == ["member", "manager", None]


def test_an_export_applies_without_a_change_and_restores_members_from_groups(apply):
    arrive("mei", "leads")
    exported = site_export()
    assert apply(exported).startswith("Nothing changed.")
    Membership.objects.get(user__username="mei").user.delete()
    apply(exported, "--overwrite")
    assert site_export() == exported
    arrive("mei")
    assert role_of("mei") is None


def test_a_changed_rule_applies_at_once_but_adds_nobody_by_old_groups(apply):
    arrive("mei", "vision", "lab")
    arrive("li", "leads")
    printed = apply(vision(groups=[{"name": "lab", "role": "manager"}]))
    assert "removed member li" in printed
    assert (role_of("mei"), role_of("li")) == ("manager", None)
    apply(vision(groups=RULES))
    assert (role_of("mei"), role_of("li")) == ("member", None)


def link_to_oidc(apply, name):
    identities = [{"issuer": issuer, "subject": name} for issuer in ("ldap", ISSUER)]
    apply({"users": [{"name": name, "identities": identities}]})


@pytest.mark.parametrize(("directory", "role"), [("ldaps://example.org", "manager"), ("", "member")])
def test_the_groups_of_another_provider_count_only_while_it_is_on(apply, settings, directory, role):
    arrive("mei", "leads")
    link_to_oidc(apply, "mei")
    settings.BERTH_LDAP_URL = directory
    identity_sign_in(person=ProviderProfile(ISSUER, "mei", "mei", "", frozenset({"vision"})))
    assert role_of("mei") == role


def test_a_link_that_was_never_used_does_not_delay_a_changed_rule(apply):
    arrive("mei", "leads")
    link_to_oidc(apply, "mei")
    apply(vision(groups=[]))
    assert role_of("mei") is None


def test_losing_every_group_is_logged(caplog):
    arrive("owner")
    arrive("mei", "vision")
    assert "no groups" not in caplog.text
    arrive("mei")
    assert "now has no groups at ldap" in caplog.text


def test_rules_can_be_edited_in_the_admin(lab, console):
    arrive("mei", "vision", "lab")
    arrive("li", "leads")
    changes = {"group_rules-0-DELETE": "on", "group_rules-1-DELETE": "on", "group_rules-TOTAL_FORMS": 3}
    console.save(lab.project, {**changes, "group_rules-2-name": "lab", "group_rules-2-role": "member"})
    assert (GroupRule.objects.get().name, role_of("mei"), role_of("li")) == ("lab", "member", None)


def test_unlinking_takes_away_what_the_groups_gave(apply):
    arrive("mei", "vision")
    apply({"users": [{"name": "mei", "email": "mei@example.org"}]})
    assert role_of("mei") == "member"
    assert "removed identity ldap" in apply({"users": [{"name": "mei", "identities": []}]})
    assert role_of("mei") is None


def test_a_user_without_an_identity_cannot_be_left_to_groups(lab, console, refused):
    [told] = refused(vision(members=[{"user": "teammate", "fromGroups": True}]))
    assert "Only someone with an OIDC or LDAP identity" in told
    assert "Only someone with" in console.save(lab.project, {"memberships-2-from_groups": "on"}).text
    assert role_of("teammate") == "member"


def test_a_user_who_is_added_with_an_identity_gets_no_password_link(console):
    link = {"identities-TOTAL_FORMS": 1, "identities-0-issuer": "ldap", "identities-0-subject": "mei"}
    assert "/set-password/" not in console.save(User, {"username": "wang", **link}).text
    arrive("mei", "vision")
    assert role_of("wang") == "member"


@pytest.mark.parametrize(
    ("identity", "problem"),
    [
        ({"issuer": "ldap", "subject": "owner"}, "subject: This is already linked to owner."),
        ({"issuer": "keycloak", "subject": "x"}, "issuer: Give the OIDC provider's issuer address, or ldap."),
        ({"issuer": "ldap"}, "subject: This key is required."),
    ],
)
def test_a_wrong_link_is_refused(refused, identity, problem):
    [told] = refused({"users": [{"name": "teammate", "identities": [identity]}]})
    assert told.endswith(problem)
