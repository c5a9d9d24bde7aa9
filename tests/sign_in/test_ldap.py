import pytest
from django.test import Client

from accounts.models import FailedSignIn, GroupRule, Identity, User
from tests.sign_in.conftest import DAY, PASSWORD, new_token, roles, sign_in_with, who, with_token
from tests.support.lab import later
from tests.support.servers import GROUPS, PEOPLE, ROOT_DN, Directory

pytestmark = pytest.mark.ldap


@pytest.fixture(scope="module")
def slapd():
    with Directory() as server:
        yield server


@pytest.fixture
def directory(slapd, lab, configure):
    slapd.clear()
    GroupRule.objects.create(project=lab.project, name="vision")
    GroupRule.objects.create(project=lab.project, name="leads", role="manager")
    configure(
        BERTH_LDAP_URL=slapd.url,
        BERTH_LDAP_CA_FILE=slapd.certificate,
        BERTH_LDAP_BIND_DN=ROOT_DN,
        BERTH_LDAP_BIND_PASSWORD=slapd.password,
        BERTH_LDAP_USER_BASE=PEOPLE,
        BERTH_LDAP_GROUP_BASE=GROUPS,
    )
    return slapd


def person(directory, uid, password=PASSWORD, **more):
    classes = ["inetOrgPerson", "extensibleObject"]
    return directory.add(f"uid={uid},{PEOPLE}", objectClass=classes, cn=uid, sn=uid, userPassword=password, **more)


def group(directory, name, *members):
    return directory.add(f"cn={name},{GROUPS}", objectClass="groupOfNames", member=list(members))


def test_the_directorys_password_signs_in_and_its_groups_give_projects(directory, client):
    mei = person(directory, "mei", "密码 and more", mail="mei@example.org")
    vision, leads = group(directory, "vision", mei), group(directory, "leads", group(directory, "nested", mei))
    for name, password in (("mei", "wrong"), ("mei", ""), ("me*", "密码 and more"), ("nobody", "x")):
        assert (sign_in_with(client, name, password).status_code, who(client)) == (200, None)
    sign_in_with(client, "MEI", "密码 and more")
    user = User.objects.get(username=who(client))
    assert (user.username, user.email, user.has_usable_password()) == ("mei", "mei@example.org", False)
    assert roles(client) == {"vision": "manager"}
    for left, expected in ((leads, {"vision": "member"}), (vision, {})):
        directory.connect().delete_s(left)
        sign_in_with(client, "mei", "密码 and more")
        assert roles(client) == expected
    with later(13 * 3600):
        assert who(client) is None


def test_posix_groups_and_a_filter(directory, configure, client):
    configure(BERTH_LDAP_MEMBER_ATTRIBUTE="memberUid", BERTH_LDAP_USER_FILTER="(title=100%)")
    person(directory, "mei", title="100%")
    person(directory, "li")
    directory.add(f"cn=vision,{GROUPS}", objectClass="posixGroup", gidNumber="500", memberUid=["mei", "li"])
    assert sign_in_with(client, "li").status_code == 200
    sign_in_with(client, "mei")
    assert roles(client) == {"vision": "member"}


def test_an_entry_opens_a_local_account_of_its_name_only_once_it_is_linked(directory, owner, apply, client):
    group(directory, "vision", person(directory, "owner", "the directory's phrase"))
    page = sign_in_with(client, "owner", "the directory's phrase")
    assert (page.status_code, who(client)) == (403, None)
    assert sign_in_with(Client(), "owner").status_code == 302
    apply({"users": [{"name": "owner", "identities": [page.context["refusal"].extra]}]})
    sign_in_with(client, "owner", "the directory's phrase")
    assert who(client) == "owner"


def test_a_name_that_is_given_to_someone_new_does_not_open_the_old_account(directory, client):
    mei = person(directory, "mei")
    group(directory, "vision", mei)
    assert sign_in_with(Client(), "mei").status_code == 302
    directory.connect().delete_s(mei)
    person(directory, "mei")
    assert "is taken" in sign_in_with(client, "mei").text


def test_a_binary_id_is_spelt_as_a_guid(directory, configure, client):
    configure(BERTH_LDAP_ID_ATTRIBUTE="objectGUID")
    group(directory, "vision", person(directory, "mei", objectGUID=bytes(range(240, 256))))
    sign_in_with(client, "mei")
    assert Identity.objects.get().subject == "f3f2f1f0-f5f4-f7f6-f8f9-fafbfcfdfeff"


def test_a_deactivated_user_is_signed_out_and_stays_out(directory, client):
    group(directory, "vision", person(directory, "mei"))
    sign_in_with(client, "mei")
    User.objects.filter(username="mei").update(is_active=False)
    assert "sign-in" in client.get("/jobs").url
    assert "switched off" in sign_in_with(client, "mei").text


def test_the_directorys_passwords_are_throttled_too(directory, client):
    group(directory, "vision", person(directory, "mei"))
    for name in ("mei", "Mei", "MEI", "meI", "mEi"):
        sign_in_with(client, name, "wrong")
    assert (sign_in_with(client, "mei").status_code, who(client)) == (429, None)


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"BERTH_LDAP_BIND_PASSWORD": "wrong"}, "INVALID_CREDENTIALS"),
        ({"BERTH_LDAP_CA_FILE": ""}, "CONNECT_ERROR"),
        ({"BERTH_LDAP_CA_FILE": "no-such-file.pem"}, "BERTH_LDAP_CA_FILE"),
        ({"BERTH_LDAP_UNENCRYPTED": "true"}, "CONFIDENTIALITY_REQUIRED"),
        ({"BERTH_LDAP_GROUP_BASE": f"ou=none,{GROUPS}"}, "NO_SUCH_OBJECT"),
        ({"BERTH_LDAP_ID_ATTRIBUTE": "employeeNumber"}, "has no employeeNumber"),
    ],
)
def test_a_wrong_setting_is_logged_and_takes_no_project_away(directory, configure, client, caplog, variables, cause):
    group(directory, "vision", person(directory, "mei"))
    sign_in_with(client, "mei")
    configure(**variables)
    assert sign_in_with(Client(), "mei").status_code == 503
    assert cause in caplog.text
    assert roles(client) == {"vision": "member"}


@pytest.mark.parametrize(
    "variables",
    [
        {"BERTH_LDAP_GROUP_BASE": ""},
        {"BERTH_LDAP_GROUP_BASE": PEOPLE},
        {"BERTH_LDAP_MEMBER_ATTRIBUTE": "uniqueMember"},
        {"BERTH_LDAP_MEMBER_ATTRIBUTE": "memberUid"},
    ],
)
def test_a_search_that_cannot_find_groups_takes_no_project_away(directory, configure, client, caplog, variables):
    group(directory, "vision", person(directory, "mei"))
    sign_in_with(Client(), "mei")
    configure(**variables)
    sign_in_with(client, "mei")
    assert roles(client) == {"vision": "member"}
    assert "did not tell Berth your groups" in client.get("/jobs").text


def test_leaving_the_last_group_ends_the_membership(directory, client):
    mei, li = person(directory, "mei"), person(directory, "li")
    vision = group(directory, "vision", mei, li)
    sign_in_with(Client(), "mei")
    directory.connect().delete_s(vision)
    group(directory, "vision", li)
    sign_in_with(client, "mei")
    assert roles(client) == {}


def test_the_tokens_of_someone_who_is_gone_from_the_directory_pause(directory, client):
    mei, li = person(directory, "mei"), person(directory, "li")
    group(directory, "vision", mei, li)
    secrets = {}
    for name in ("mei", "li"):
        sign_in_with(client, name)
        secrets[name] = new_token(client)
    directory.connect().delete_s(mei)
    with later(31 * DAY):
        for name in secrets:
            sign_in_with(Client(), name)
        assert [with_token(secret).status_code for secret in secrets.values()] == [401, 200]


def test_while_the_directory_is_down_local_passwords_work_and_are_throttled(directory, owner, client):
    directory.stop()
    try:
        assert "does not answer" in sign_in_with(client, "mei").text
        assert not FailedSignIn.objects.exists()
        assert sign_in_with(Client(), "owner").status_code == 302
        assert [sign_in_with(client, "owner", "wrong").status_code for _ in range(5)] == [503] * 4 + [429]
    finally:
        directory.start()
