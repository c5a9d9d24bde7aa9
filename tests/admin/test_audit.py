import pytest
from auditlog.registry import auditlog
from django.contrib.auth.models import Permission
from django.test import Client

from accounts.models import Membership, Project, User
from core.audit.models import Entry
from jobs.models import Image, Volume
from quotas.models import MemberQuota, ProjectQuota
from resources.models import DeviceType
from tests.admin.conftest import address


@pytest.fixture
def trail(console):
    """Returns what has been recorded since the test began."""
    Entry.objects.all().delete()
    return lambda: [
        (each.actor_name, each.source, each.action_name, each.object_repr, each.changes)
        for each in Entry.objects.order_by("id")
    ]


def listed(console, **query):
    return [
        each.object_repr for each in console.client.get(address(Entry, "changelist"), query).context["cl"].result_list
    ]


def test_a_page_and_its_inlines_are_recorded(lab, console, trail):
    console.save(lab.project, {"description": "视觉", "quotas-0-devices": 3, "caps-0-memory_bytes": "512Gi"})
    assert trail() == [
        ("admin", "admin", "changed", "vision", {"description": ["", "视觉"]}),
        ("admin", "admin", "changed", "vision / T4", {"devices": [64, 3]}),
        ("admin", "admin", "created", "vision", {"project": [None, "vision"], "memory_bytes": [None, 2**39]}),
    ]
    page = console.text(Entry, "changelist")
    assert "Project limit: 64 → 3" in page
    assert "Memory: 512Gi" in page


def test_an_edit_in_a_list_is_checked_and_recorded(console, trail):
    assert "A quota is at most" in console.edit_list(ProjectQuota, {"form-0-devices": 10**7}).text
    console.edit_list(ProjectQuota, {"form-0-member_devices": 4})
    console.edit_list(DeviceType, {"form-0-rule": "flexible"})
    console.edit_list(Membership, {"form-0-role": "manager"})
    assert [entry[3:] for entry in trail()] == [
        ("vision / T4", {"member_devices": [None, 4]}),
        ("T4", {"rule": ["whole-node", "flexible"]}),
        ("speech / outsider", {"role": ["member", "manager"]}),
    ]


def test_a_bulk_delete_records_what_goes_with_it_and_keeps_who_did_what(lab, console, trail):
    lab.client("manager").patch("/api/v1/projects/vision/members/manager", {"quotas": {"T4": 2}})
    data = {"action": "delete_selected", "_selected_action": lab.user("manager").pk, "post": "yes"}
    console.client.post(address(User, "changelist"), data)
    assert [entry[:4] for entry in trail()] == [
        ("manager", "api", "created", "vision / manager / T4"),
        ("admin", "admin", "deleted", "vision / manager / T4"),
        ("admin", "admin", "deleted", "vision / manager"),
        ("admin", "admin", "deleted", "manager"),
    ]
    assert trail()[1][4]["devices"] == [2, None]


def test_a_manager_is_named_on_the_page_and_by_token_and_only_for_that_request(lab, trail):
    page = Client()
    page.force_login(lab.user("manager"))
    page.post("/quotas", {"user": "owner", "quotas.T4": "3"})
    lab.client("manager").patch("/api/v1/projects/vision/members/owner", {"quotas": {"T4": 5}})
    lab.set_quota(6, user="owner")
    assert [(who, source, changes["devices"]) for who, source, _, _, changes in trail()] == [
        ("manager", "page", [None, 3]),
        ("manager", "api", [3, 5]),
        ("", "server", [5, 6]),
    ]


def test_an_images_device_types_are_recorded_as_a_list(console, trail):
    image = Image.objects.create(reference="busybox")
    console.save(image, {"device_types": [DeviceType.objects.get().pk]})
    console.save(image, {"device_types": []})
    assert [entry[4] for entry in trail()[1:]] == [{"device_types": [[], ["T4"]]}, {"device_types": [["T4"], []]}]


def test_sign_ins_credentials_and_background_work_leave_nothing(lab, console, trail):
    user = lab.user()
    user.set_password("a long phrase")
    user.save()
    assert Client().post("/sign-in", {"username": "owner", "password": "a long phrase"}).status_code == 302
    assert lab.client().put("/api/v1/secrets/KEY", {"value": "private"}).status_code == 200
    lab.start()
    console.save(lab.cluster, {})
    assert trail() == []


def test_no_credential_is_recorded_when_a_user_comes_or_goes(trail):
    User.objects.create_user("new", password="a long phrase").delete()
    assert [sorted(entry[4]) for entry in trail()] == [["is_active", "is_superuser", "username"]] * 2


def test_no_recorded_field_is_named_like_a_credential():
    names = [name for model in auditlog.get_models() for name in auditlog.get_model_fields(model)["include_fields"]]
    assert "username" in names
    assert [name for name in names if name.endswith(("password", "digest", "ciphertext", "token", "secret"))] == []


def test_history_shows_a_row_with_what_belongs_to_it(lab, console, trail):
    lab.set_quota(2, user="owner")
    lab.set_quota(5, project="speech")
    Volume.objects.create(project=lab.project, name="data", claim="data", mount_path="/data")

    def history(row):
        return list(map(str, console.client.get(address(row, "history"), follow=True).context["cl"].result_list))

    assert history(lab.project) == ["data", "vision / owner / T4"]
    assert history(lab.user()) == history(MemberQuota.objects.get()) == ["vision / owner / T4"]
    assert history(Entry.objects.first()) == ["data"]
    assert history(DeviceType.objects.get()) == []


def test_the_trail_is_searched_and_filtered(lab, console, trail):
    console.save(lab.project, {"description": "视觉模型"})
    lab.set_quota(5, project="speech")
    assert listed(console, q="视觉 ADMIN") == listed(console, actor_name="admin") == ["vision"]
    assert listed(console, kind="quotas.projectquota") == listed(console, action="created") == ["speech / T4"]
    assert listed(console, project_name="speech") == listed(console, source__exact="server") == ["speech / T4"]
    assert listed(console, kind="no.such") == []


def test_the_trail_is_read_only_and_for_administrators(lab, console):
    entry = Entry.objects.first()
    assert [
        console.client.post(address(entry, page), {"post": "yes"}).status_code for page in ("change", "delete")
    ] == [403, 403]
    staff = User.objects.create(username="staff", is_staff=True)
    staff.user_permissions.set(Permission.objects.all())
    console.client.force_login(staff)
    assert console.client.get(address(Entry, "changelist")).status_code == 403
    assert lab.get("/audit", "manager").json()["code"] == "administrators_only"


def test_the_api_pages_and_filters_the_trail(lab, trail):
    lab.set_quota(5, project="speech")
    ProjectQuota.objects.get(project=lab.project).delete()
    first = lab.get("/audit", "admin", limit=1).json()
    newest = first["results"][0]
    assert (newest["action"], newest["kind"], newest["project"]) == ("deleted", "quotas.projectquota", "vision")
    assert {"field": "deviceType", "old": "T4", "new": None} in newest["changes"]
    assert lab.client("admin").get(first["next"]).json()["results"][0]["name"] == "speech / T4"

    def names(**query):
        return [each["name"] for each in lab.client("admin").get("/api/v1/audit", query).json()["results"]]

    speech = Project.objects.get(name="speech")
    assert names(history=f"accounts.project:{speech.pk}") == names(action="created") == ["speech / T4"]
    assert names(since=newest["at"]) == names(project="vision", source="server") == ["vision / T4"]
    assert names(user="admin") == []
    for wrong in ({"kind": "no.such"}, {"cursor": "cD14"}, {"since": "yesterday"}):
        assert lab.get("/audit", "admin", **wrong).json()["errors"][0]["field"] in wrong
