import pytest

from jobs.actions import templates
from jobs.models import JobTemplate
from tests.support.cluster_objects import node
from tests.support.lab import job_body


@pytest.fixture(autouse=True)
def one_node(lab):
    lab.load(node("a", 8))


def save(lab, name="base", user="owner", job=None, **fields):
    return lab.post("/templates", {"name": name, "job": job or job_body(2), **fields}, user)


def names(lab, user):
    return [each["name"] for each in lab.get("/templates", user).json()["results"]]


def test_a_templates_job_can_be_submitted_as_it_is(lab):
    saved = save(lab, job=job_body(2, env={"my_key": "b"}, timeLimitSeconds=60)).json()
    job = lab.post("/jobs", lab.get(f"/templates/{saved['id']}").json()["job"]).json()
    assert (job["devicesPerNode"], job["env"], job["timeLimitSeconds"]) == (2, {"my_key": "b"}, 60)


def test_it_may_leave_the_command_open_but_not_hold_a_mistake(lab):
    assert save(lab, job={"project": "vision", "deviceType": "T4", "devicesPerNode": 1}).status_code == 201
    assert save(lab, "other", job=job_body(cpu="lots")).json()["errors"][0]["field"] == "job.cpu"
    assert save(lab, "other", "outsider").json()["errors"][0]["field"] == "project"


def test_only_shared_templates_are_seen_by_teammates_and_none_by_outsiders(lab):
    personal = save(lab, "mine").json()["id"]
    save(lab, "ours", shared=True)
    assert [names(lab, user) for user in ("owner", "manager", "outsider")] == [["mine", "ours"], ["ours"], []]
    assert lab.get(f"/templates/{personal}", "manager").status_code == 404
    lab.user().memberships.all().delete()
    assert names(lab, "owner") == []


def test_a_template_is_replaced_only_on_request(lab):
    first = save(lab).json()["id"]
    assert save(lab, "BASE", job=job_body(4)).json()["code"] == "template_exists"
    assert save(lab, user="teammate").json()["id"] != first
    replaced = save(lab, job=job_body(4), replace=True).json()
    assert (replaced["id"], replaced["job"]["devicesPerNode"]) == (first, 4)


def test_a_shared_template_is_changed_only_by_its_author_or_a_manager(lab):
    path = f"/api/v1/templates/{save(lab, shared=True).json()['id']}"
    assert save(lab, user="teammate", shared=True, replace=True).status_code == 403
    assert lab.client("teammate").delete(path).status_code == 403
    assert lab.client("manager").delete(path).status_code == 204
    assert not JobTemplate.objects.exists()


def test_a_shared_template_outlasts_its_author(lab):
    save(lab, shared=True)
    lab.user().delete()
    assert lab.get("/templates", "teammate").json()["results"][0]["user"] is None


def test_there_is_a_limit_which_still_lets_one_be_replaced(lab, monkeypatch):
    monkeypatch.setattr(templates, "MAX_TEMPLATES", 1)
    save(lab)
    assert "Delete one first" in save(lab, "second").json()["detail"]
    assert save(lab, replace=True).status_code == 201
