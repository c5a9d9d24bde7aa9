from datetime import timedelta

import pytest
from django.test import Client
from django.utils import timezone

from core.audit.models import Entry
from quotas.models import QuotaRaise
from resources.models import DeviceType
from tests.admin.conftest import Console
from tests.support.cluster_objects import node, shared_node
from tests.support.lab import codes, later

S = "S-volcano-vgpu"
RAISES = "/projects/vision/raises"


@pytest.fixture(autouse=True)
def two_of_four(lab):
    lab.load(node("a"), shared_node("b", "volcano-vgpu"), limit=4)
    lab.set_quota(2, user="owner")


def grant(lab, amount, user="owner", by="manager", hours=1, **fields):
    end = timezone.now() + timedelta(hours=hours)
    return lab.post(RAISES, {"user": user, "deviceType": "T4", "amount": amount, "endsAt": end, **fields}, by)


def quota_status(lab, user="owner", name="T4"):
    return next(each for each in lab.get("/quotas", user).json()["results"][0]["quotas"] if each["deviceType"] == name)


def test_an_increase_expires_by_itself_and_stops_no_job(lab):
    made = grant(lab, 2, reason="Deadline").json()
    assert (quota_status(lab)["limit"], quota_status(lab)["raises"]) == (4, [made])
    job_id = lab.start(4)
    with later(3601):
        lab.step()
        assert (quota_status(lab)["limit"], quota_status(lab)["raises"], lab.states(job_id)) == (2, [], ["running"])
        assert codes(lab.forecast(3)) == ["over_quota"]


def test_a_projects_increase_reaches_members_without_a_quota_and_caps_a_members_increase(lab):
    assert "room for 2 more" in grant(lab, 3).json()["detail"]
    assert grant(lab, 4, user=None, by="admin").json()["user"] is None
    grant(lab, 5, hours=2)
    assert [quota_status(lab, user)["limit"] for user in ("owner", "teammate")] == [7, 8]
    with later(3601):
        assert quota_status(lab)["limit"] == 4


def test_increases_of_a_shared_type_add_up_part_by_part(lab):
    lab.set_quota(1, user="owner", device_type=S)
    for amount in (1, {"cores": 50}, {"memory": "4Gi"}):
        assert grant(lab, amount, deviceType=S).status_code == 201
    found = quota_status(lab, name=S)
    assert (found["cores"]["limit"], found["memory"]["limit"]) == (250, 36 * 1024)
    assert "room for 28 GiB" in grant(lab, {"memory": "29Gi"}, deviceType=S).json()["detail"]


def test_who_may_grant_see_and_end_an_increase(lab):
    assert [grant(lab, 1, by=by).status_code for by in ("owner", "outsider")] == [403, 404]
    assert grant(lab, 1, user=None).json()["code"] == "administrators_only"
    own, projects = grant(lab, 1).json()["id"], grant(lab, 1, user=None, by="admin").json()["id"]
    assert [len(lab.get(RAISES, user).json()["results"]) for user in ("owner", "teammate", "manager")] == [2, 1, 2]
    tries = [("owner", own), ("teammate", own), ("manager", projects), ("manager", own), ("admin", projects)]
    statuses = [lab.client(user).delete(f"/api/v1{RAISES}/{pk}").status_code for user, pk in tries]
    assert statuses == [403, 404, 403, 204, 204]
    trail = Entry.objects.filter(content_type__model="quotaraise").order_by("pk")
    assert [entry.actor.username for entry in trail] == ["manager", "admin", "manager", "admin"]


def test_an_invalid_increase_names_its_field(lab):
    for changes, field in [
        ({"amount": 0}, "amount"),
        ({"amount": {"cores": 5}}, "amount.cores"),
        ({"hours": -1}, "endsAt"),
        ({"hours": 10**6}, "endsAt"),
        ({"user": "outsider"}, "user"),
        ({"deviceType": "H100"}, "deviceType"),
    ]:
        assert [error["field"] for error in grant(lab, **{"amount": 1, **changes}).json()["errors"]] == [field]


def test_the_managers_page_adds_and_ends_an_increase(lab, client):
    client.force_login(lab.user("manager"))
    form = {"raise": "", "user": "owner", "deviceType": "T4", "devices": "3", "days": "7", "reason": "<b>Paper</b>"}
    assert "room for 2 more" in client.post("/quotas", form).text
    assert client.post("/quotas", {**form, "user": ""}).status_code == 403
    page = client.post("/quotas", {**form, "devices": "1"}, follow=True).text
    assert ("Increased by 1 until <time" in page, "&lt;b&gt;Paper" in page) == (True, True)
    client.post("/quotas", {"end": QuotaRaise.objects.get().pk})
    assert quota_status(lab)["limit"] == 2


def test_the_admin_adds_an_increase(lab):
    (client := Client()).force_login(lab.user("admin"))
    console, t4 = Console(client), DeviceType.objects.get(name="T4")
    form = {"project": lab.project.pk, "device_type": t4.pk, "devices": 4, "ends_at_1": "12:00"}
    assert "in the future" in console.save(QuotaRaise, {**form, "ends_at_0": "2020-01-01"}).text
    console.save(QuotaRaise, {**form, "ends_at_0": (timezone.now() + timedelta(days=3)).date()})
    assert "0 of 8 (increased)" in console.text(lab.project)
