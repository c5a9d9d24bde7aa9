import pytest
from django.test import Client

from quotas.models import MemberQuota
from tests.support.cluster_objects import node


@pytest.fixture(autouse=True)
def two_types(lab):
    lab.load(node("a"), node("b", pool="L4"), limit=8)


def set_quotas(lab, quotas, by="manager"):
    return lab.client(by).patch("/api/v1/projects/vision/members/owner", {"quotas": quotas})


def open_client(lab, user):
    client = Client()
    client.force_login(lab.user(user))
    return client


def test_a_manager_sets_a_quota_and_takes_it_back(lab):
    assert set_quotas(lab, {"T4": 2, "L4": 0}).json()["ownQuotas"] == {"L4": 0, "T4": 2}
    assert lab.forecast(3)["reasons"][0]["code"] == "over_quota"
    assert set_quotas(lab, {"T4": None}).json()["ownQuotas"] == {"L4": 0}
    assert lab.forecast(3)["verdict"] == "starts_now"


@pytest.mark.parametrize("wrong", [{"T4": 9}, {"T4": -1}, {"T4": "some"}, {"H100": 1}])
def test_a_wrong_quota_names_its_type_and_nothing_is_saved(lab, wrong):
    errors = set_quotas(lab, {"L4": 1, **wrong}).json()["errors"]
    assert ([error["field"] for error in errors], MemberQuota.objects.count()) == ([f"quotas.{next(iter(wrong))}"], 0)


@pytest.mark.parametrize(
    ("user", "api", "page"), [("owner", 403, 403), ("outsider", 404, 403), ("manager", 200, 200), ("admin", 200, 200)]
)
def test_only_managers_see_and_set_quotas(lab, user, api, page):
    assert (lab.get("/projects/vision/members", user).status_code, set_quotas(lab, {"T4": 1}, user).status_code) == (
        api,
        api,
    )
    assert open_client(lab, user).get("/quotas").status_code == page


def test_a_manager_of_one_project_cannot_open_another(lab):
    assert open_client(lab, "manager").post("/quotas?project=speech", {"user": "outsider"}).status_code == 404


def test_the_page_saves_a_row_and_keeps_what_was_typed_after_an_error(lab):
    client = open_client(lab, "manager")
    refused = client.post("/quotas", {"user": "owner", "quotas.T4": "9", "quotas.L4": "7"}).text
    assert "limit is 8." in refused
    assert 'name="quotas.L4" value="7"' in refused
    assert client.post("/quotas", {"user": "owner", "quotas.T4": " 3", "quotas.L4": ""}).status_code == 302
    assert list(MemberQuota.objects.values_list("device_type__name", "devices")) == [("T4", 3)]


def test_the_page_has_no_box_for_a_type_without_devices(lab):
    lab.load(node("c", None, pool=None))
    assert "cpu-amd64" in lab.get("/projects/vision/members", "manager").text
    page = open_client(lab, "manager").get("/quotas").text
    assert ('name="quotas.T4"' in page, "cpu-amd64" in page) == (True, False)
