import pytest
from django.utils.html import escape

from jobs.models import Job, ProjectPolicy
from tests.support.cluster_objects import node
from tests.support.lab import codes, later
from tests.web.test_form import QUEUE, form


@pytest.fixture
def busy(lab):
    lab.load(node("a"))
    return lab.start(4, timeLimitSeconds=7200)


def test_the_form_gives_the_position_the_start_and_a_limit_that_would_backfill(lab, busy, visit):
    lab.submit(8, timeLimitSeconds=3600)
    page = visit().post("/new/preview", form(devicesPerNode=1)).text
    assert all(
        words in page for words in ("<dd>2</dd>", "in about 3 h", "Based on the time limits", "A time limit of 1 h 5")
    )


def test_the_queue_page_shows_order_and_reasons_but_no_names_from_other_projects(lab, busy, visit):
    assert "No job is waiting" in visit().get("/queue").text
    lab.set_quota(8, project="speech")
    lab.submit(8, user="outsider", project="speech", name="hush")
    lab.submit(1, name="<b>mine")
    lab.work("admit", "foresee")
    page = visit().get("/queue").text
    parts = ("Another project", "Nodes kept", "&lt;b&gt;mine", "is kept for a job that is due")
    assert sorted(parts, key=page.index) == list(parts)
    assert "hush" not in page


def test_an_array_with_dependencies_goes_through_the_form_and_is_not_remembered(lab, busy, visit):
    fields = form(arrayIndices="1-3", arrayMaxRunning="2", dependencies=f"#{busy}, any:{busy}", seenVerdict=QUEUE)
    reply = visit().post("/new", fields, follow=True)
    first = Job.objects.get(array_index=1)
    assert first.dependencies == [{"job": busy, "after": "success"}, {"job": busy, "after": "any"}]
    assert (len(reply.context["page"]), "Array of 3" in reply.text) == (3, True)
    assert [len(visit().get("/jobs").context["page"]), len(visit().get("/").context["jobs"])] == [2, 2]
    assert not {"dependencies", "arrayIndices"} & set(visit().get("/new").context["draft"].values)
    assert visit().get(f"/jobs/{first.pk}/clone").context["draft"].get("dependencies") == f"{busy}, any:{busy}"

    visit().post(f"/jobs/{first.pk}/cancel")
    assert Job.objects.filter(state="cancelled").count() == 1
    visit().post(f"/jobs/{first.pk}/cancel", {"array": "whole"})
    assert Job.objects.filter(state="cancelled").count() == 3


def test_a_priority_is_changed_on_the_jobs_page_up_to_the_ceiling(lab, busy, visit):
    lab.set_cluster(ordering="priority")
    ProjectPolicy.objects.create(project=lab.project, max_priority=3)
    path = f"/jobs/{lab.submit(8)}/priority"
    for typed, words in (("high", "A valid integer"), ("4", "priority of up to 3"), ("3", "Given priority 3 by owner")):
        assert words in visit().post(path, {"priority": typed}, follow=True).text


def test_the_last_job_to_leave_the_queue_is_not_counted(lab, busy):
    job_id = lab.submit(8)
    lab.work("admit", "foresee")
    lab.post(f"/jobs/{job_id}/cancel")
    lab.work("admit", "foresee")
    assert lab.get("/queue").json()["count"] == 0


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (lambda lab: lab.set_quota(4, user="owner"), "over_quota"),
        (lambda lab: lab.project.quotas.all().delete(), "device_type_not_allowed"),
        (lambda lab: (lab.api.delete("/api/v1/nodes/a"), lab.load(node("b", 4))), "size_not_offered"),
    ],
)
def test_a_job_that_a_change_has_ruled_out_stays_listed_for_its_project(lab, busy, visit, change, code):
    lab.set_quota(8, project="speech")
    job_id = lab.submit(8, name="too large")
    change(lab)
    lab.work("admit", "foresee")
    for user in ("owner", "teammate", "admin"):
        (entry,) = lab.get("/queue", user).json()["results"]
        assert (entry["job"]["id"], entry["position"], codes(entry)) == (job_id, None, [code])
    page = visit().get("/queue").text
    assert all(words in page for words in ("too large", "Ruled out", escape(entry["reasons"][0]["message"])))
    assert lab.get("/queue", "outsider").json()["count"] == 0
    lab.post(f"/jobs/{job_id}/cancel")
    assert lab.get("/queue").json()["count"] == 0


def test_a_ruled_out_job_comes_last_and_gets_its_position_back(lab, busy):
    def listed():
        lab.work("admit", "foresee")
        return [(each["job"]["id"], each["position"]) for each in lab.get("/queue").json()["results"]]

    lab.set_cluster(ordering="fifo")
    large, small = lab.submit(8), lab.submit(6, user="teammate")
    lab.set_quota(4, user="owner")
    assert listed() == [(small, 1), (large, None)]
    lab.set_quota(16, user="owner")
    assert listed() == [(large, 1), (small, 2)]


def test_a_stale_cluster_does_not_look_like_an_empty_queue(lab, busy, visit):
    lab.submit(8)
    with later(120):
        lab.work("admit", "foresee")
        page = visit().get("/queue").text
    assert "no recent data from the cluster" in page
    assert "No job is waiting" not in page
