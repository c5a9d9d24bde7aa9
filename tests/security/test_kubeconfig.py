"""Loading a kubeconfig can run a command, so only administrators may name one."""

import json

import pytest
from django.contrib.auth.models import Permission

from accounts.models import User
from resources.models import Cluster
from tests.admin.conftest import Console, address
from tests.contract.test_frontend_contract import document

PATH = "/nowhere/kubeconfig"
# A device type that is not known yet makes Berth ask the clusters, even in a dry run.
SITE = {"clusters": [{"name": "main", "kubeconfig": PATH}], "deviceTypes": [{"name": "new"}]}


@pytest.fixture
def staff(site):
    """Returns a user with every permission that Django knows. Only a change in the database gives such an account."""
    user = User.objects.create(username="staff", is_staff=True)
    user.user_permissions.set(Permission.objects.all())
    return user


def test_the_site_is_the_only_thing_in_the_api_that_has_one(db):
    described = document()
    assert "kubeconfig" not in json.dumps(described["paths"])
    shapes = described["components"]["schemas"]
    assert {name for name, shape in shapes.items() if '"kubeconfig"' in json.dumps(shape)} == {"Site", "SiteRequest"}


def test_the_api_loads_one_for_an_administrator_alone(site, staff):
    for user in ("outsider", "owner", "manager", "staff"):
        for query in ("", "?dryRun=true"):
            assert site.lab.client(user).put(f"/api/v1/site{query}", SITE).status_code == 403
    assert site.kubeconfigs_wanted == []
    site.lab.client("admin").put("/api/v1/site?dryRun=true", SITE)
    assert site.kubeconfigs_wanted == [PATH]


def test_the_admin_pages_store_one_for_an_administrator_alone(site, staff, client):
    console, named = Console(client), Cluster.objects.filter(kubeconfig=PATH)
    client.force_login(site.lab.user("manager"))
    for page in (address(site.lab.cluster), address(Cluster, "add")):
        assert client.post(page, {"name": "main", "kubeconfig": PATH}).url.startswith("/admin/login/")
    client.force_login(staff)
    console.save(site.lab.cluster, {"kubeconfig": PATH})
    console.save(Cluster, {"name": "second", "kubeconfig": PATH})
    assert (Cluster.objects.count(), named.count()) == (2, 0)
    client.force_login(site.lab.user("admin"))
    console.save(site.lab.cluster, {"kubeconfig": PATH})
    assert named.count() == 1
