"""Which folder on a per-user volume an account gets."""

import re

import pytest
from django.test import Client

from accounts.models import User
from accounts.sign_in.identities import ProviderProfile, identity_sign_in
from berth.site.schema import site_export
from jobs.manifests.storage import user_folder
from tests.jobs.test_policy import grant_nfs
from tests.sign_in.conftest import sign_in


def mounted_folder(name):
    return user_folder(User.objects.get(username=name))


def test_a_name_from_the_provider_does_not_open_the_folder_of_that_name(lab, provider, console):
    grant_nfs(lab, "home", per_user=True)
    sign_in(Client())
    job = lab.start(user="mei", volumes=["home"])
    [pod] = lab.pods(job)
    main = pod["spec"]["containers"][0]
    [folder] = [mount["subPath"] for mount in main["volumeMounts"] if mount["name"] == "volume-home"]
    assert re.fullmatch("mei~[0-9a-f]{12}", folder)
    assert {"name": "BERTH_USER", "value": "mei"} in main["env"]


@pytest.mark.parametrize("name", ["owner", "Owner", "owner."])
@pytest.mark.parametrize("method", ["patch", "delete"])
def test_nor_that_of_a_renamed_or_deleted_user(lab, provider, method, name):
    body = {"name": "former"} if method == "patch" else None
    assert getattr(lab.client("admin"), method)("/api/v1/site/users/owner", body).status_code == 204
    provider.person["preferred_username"] = name
    sign_in(Client())
    # Some file servers ignore letter case and a final dot.
    assert user_folder(User.objects.get(identities__subject="id-1")).lower().rstrip(".") != "owner"


def test_after_a_deletion_only_the_same_person_gets_the_folder_again(provider):
    folders = []
    for subject in ("id-1", "id-2", "id-1"):
        provider.person["sub"] = subject
        sign_in(Client())
        folders.append(mounted_folder("mei"))
        User.objects.get(username="mei").delete()
    assert folders[0] == folders[2] != folders[1]


def test_a_name_that_an_administrator_gave_or_trusts_is_the_folder(provider, apply, configure):
    apply({"users": [{"name": "owner", "identities": [{"issuer": provider.issuer, "subject": "id-1"}]}]})
    sign_in(Client())
    configure(BERTH_LDAP_TRUST_NAMES="true")
    identity_sign_in(person=ProviderProfile("ldap", "1", "li", "", frozenset({"vision"})))
    provider.person["sub"] = "id-2"
    sign_in(Client())
    assert (mounted_folder("owner"), mounted_folder("li"), mounted_folder("mei")[:4]) == ("owner", "li", "mei~")


def test_an_export_keeps_the_folder_and_an_administrator_can_hand_over_the_named_one(provider, apply, console):
    sign_in(Client())
    folder, exported = mounted_folder("mei"), site_export()
    User.objects.get(username="mei").delete()
    apply(exported, "--overwrite")
    apply({"users": [{"name": "mei", "uid": 7}]})
    assert mounted_folder("mei") == folder
    assert "Give 12 of" in console.save(User.objects.get(username="mei"), {"folder_suffix": "/../owner"}).text
    console.save(User.objects.get(username="mei"), {"folder_suffix": ""})
    assert mounted_folder("mei") == "mei"


def test_a_folder_with_a_suffix_is_one_file_name():
    users = [User(pk=7, username=name, folder_suffix="0123456789ab") for name in ("..", "长" * 84)]
    assert set(map(user_folder, users)) == {"user~7~0123456789ab"}
