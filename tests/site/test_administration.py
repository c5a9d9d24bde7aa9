from urllib.parse import urlsplit

import pytest
from rest_framework.test import APIClient

from accounts.models import Token, User
from berth.site.schema import site_export
from core.audit.models import Entry
from resources.models import Cluster, DeviceType
from tests.support.cluster_objects import node


@pytest.fixture
def call(lab):
    lab.load(node("a"))
    Cluster.objects.create(name="spare", kubeconfig=lab.cluster.kubeconfig)
    DeviceType.objects.create(name="spare", kind="gpu", resource="amd.com/gpu", declared=True)
    return lambda method, path, body=None, user="admin": getattr(lab.client(user), method)(f"/api/v1{path}", body)


def refusal(reply):
    return reply.status_code, reply.json()["code"]


def names(section):
    return [entry["name"] for entry in site_export().get(section, [])]


def test_every_route_is_for_administrators_only(call):
    routes = [
        ("patch", "/site/projects/vision"),
        ("delete", "/site/projects/vision"),
        ("post", "/users/owner/password-link"),
        ("get", "/users/owner/tokens"),
        ("post", "/users/owner/tokens"),
        ("delete", "/users/owner/tokens/1"),
        ("post", "/jobs/1/abandon-pods"),
    ]
    assert {refusal(call(*route, user="manager")) for route in routes} == {(403, "administrators_only")}


@pytest.mark.parametrize(
    ("section", "name"), [("clusters", "spare"), ("deviceTypes", "spare"), ("users", "owner"), ("projects", "vision")]
)
def test_an_entry_is_renamed_and_deleted_under_the_callers_name(call, section, name):
    others = set(names(section)) - {name}
    Entry.objects.all().delete()
    assert call("patch", f"/site/{section}/{name}", {"name": "other"}).status_code == 204
    assert set(names(section)) == {*others, "other"}
    assert call("delete", f"/site/{section}/other").status_code == 204
    assert set(names(section)) == others
    assert set(Entry.objects.values_list("actor_name", "source")) == {("admin", "api")}


def test_what_is_in_use_stays(lab, call):
    lab.submit()
    before = site_export()
    paths = ["clusters/main", "deviceTypes/T4", "users/owner", "projects/vision", "users/admin"]
    replies = [call("delete", f"/site/{path}") for path in paths]
    replies.append(call("patch", "/site/projects/vision", {"name": "sight"}))
    replies.append(call("patch", "/site/users/owner", {"name": "other"}))
    assert (set(map(refusal, replies)), site_export()) == ({(409, "in_use")}, before)


@pytest.mark.parametrize("name", ["speech", "Not a name", "x" * 300])
def test_a_new_name_meets_the_usual_checks(call, name):
    assert call("patch", "/site/projects/vision", {"name": name}).json()["errors"][0]["field"] == "name"


@pytest.mark.parametrize("path", ["/site/jobs/1", "/site/users/Owner", "/users/nobody/tokens/1"])
def test_an_unknown_name_is_not_found(call, path):
    assert refusal(call("delete", path)) == (404, "not_found")


def test_a_link_sets_the_users_password(lab, call, client):
    form = client.get(urlsplit(call("post", "/users/owner/password-link").json()["link"]).path).url
    client.post(form, dict.fromkeys(["new_password1", "new_password2"], "harbour-lights-42"))
    assert lab.user("owner").check_password("harbour-lights-42")


def test_a_user_who_is_deactivated_gets_no_link_or_token(call):
    User.objects.filter(username="owner").update(is_active=False)
    assert {refusal(call("post", f"/users/owner/{what}")) for what in ("password-link", "tokens")} == {
        (409, "inactive")
    }


def test_a_token_is_issued_listed_and_revoked(call):
    issued = call("post", "/users/owner/tokens", {"name": "ci", "days": 3650}).json()
    holder = APIClient(headers={"Authorization": f"Bearer {issued['token']}"})
    assert holder.get("/api/v1/me").json()["username"] == "owner"
    assert Token.objects.get(name="ci").expires_at == Token.objects.get(user__username="admin").expires_at
    assert [each["name"] for each in call("get", "/users/owner/tokens").json()["results"]] == ["ci"]
    assert call("delete", f"/users/teammate/tokens/{issued['id']}").status_code == 404
    assert call("delete", f"/users/owner/tokens/{issued['id']}").status_code == 204
    assert holder.get("/api/v1/me").status_code == 401


def test_a_stopping_job_gives_its_quota_back(lab, call):
    job = lab.start(2)
    assert refusal(call("post", f"/jobs/{job}/abandon-pods")) == (409, "not_stopping")
    call("post", f"/jobs/{job}/cancel")
    assert call("post", f"/jobs/{job}/abandon-pods").json()["state"] == "cancelled"
    assert lab.get("/quotas").json()["results"][0]["quotas"][0]["used"] == 0


def test_the_admin_keeps_the_name_of_a_user_who_has_had_jobs(lab, call, client):
    lab.submit()
    client.force_login(lab.user("admin"))
    pages = [client.get(f"/admin/accounts/user/{lab.user(name).pk}/change/").text for name in ("owner", "teammate")]
    assert ['name="username"' in page for page in pages] == [False, True]
