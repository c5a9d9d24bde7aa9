import re

import pytest
import yaml

from jobs.models import Job, ProjectPolicy, Volume
from web.views.jobs import PAGE_SIZE

pytestmark = pytest.mark.usefixtures("two_nodes")
HTMX = {"HX-Request": "true"}


def listed(reply):
    return [job.pk for job in reply.context["page"]]


def test_the_list_filters_by_owner_and_state(lab, visit):
    running, queued, theirs = lab.start(), lab.submit(8), lab.submit(8, user="teammate")
    assert listed(visit().get("/jobs")) == [queued, running]
    assert listed(visit().get("/jobs?owner=all&state=queued")) == [theirs, queued]
    assert listed(visit("outsider").get("/jobs?owner=all")) == []


def test_the_list_is_paged_with_few_queries(lab, visit, django_assert_max_num_queries):
    oldest, *_ = (lab.enqueue() for _ in range(PAGE_SIZE + 1))
    client = visit()
    with django_assert_max_num_queries(6):
        first = client.get("/jobs?state=queued", headers=HTMX)
    assert "<html" not in first.text
    assert f'href="?state=queued&amp;after={oldest + 1}"' in first.text
    last = client.get(f"/jobs?after={oldest + 1}")
    assert (listed(last), f'href="?before={oldest}"' in last.text) == ([oldest], True)
    for address in (f"before={oldest}", f"before={oldest + 5}", f"after={oldest}", "after=x", "page=99999999"):
        assert listed(client.get(f"/jobs?{address}")) == listed(first)
    assert listed(client.get("/jobs?page=2")) == [oldest]


def test_the_page_says_why_a_job_waits_and_where_one_runs(lab, visit):
    assert "No suitable node has 8 GPUs free." in visit().get(f"/jobs/{lab.submit(8)}").text
    assert "<td>a</td>" in visit().get(f"/jobs/{lab.start(5)}").text


def test_another_projects_job_is_not_found(lab, visit):
    job = lab.submit()
    assert visit("outsider").get(f"/jobs/{job}").status_code == 404
    assert visit("outsider").post(f"/jobs/{job}/cancel").status_code == 404


@pytest.mark.parametrize(("user", "may"), [("owner", True), ("manager", True), ("teammate", False)])
def test_who_may_cancel(lab, visit, user, may):
    job = lab.submit(8)
    page = visit(user).get(f"/jobs/{job}").text
    assert ("Cancel job" in page, ">Delete<" in page) == (may, False)
    assert visit(user).post(f"/jobs/{job}/cancel").status_code == (302 if may else 403)
    assert lab.states(job) == ["cancelled" if may else "queued"]


def test_cancelling_under_a_filter_spares_the_jobs_that_it_does_not_show(lab, visit):
    array, started_meanwhile = lab.start(4, arrayIndices="0-2"), lab.start()
    reply = visit().post("/jobs/cancel?state=queued", {"ids": [array, started_meanwhile]}, follow=True)
    assert "2 jobs were told to stop." in reply.text
    assert lab.states(array, array + 1, array + 2, started_meanwhile) == [
        "running",
        "cancelled",
        "cancelled",
        "running",
    ]


def test_polling_stops_when_the_job_has_ended(lab, visit):
    job = lab.submit(8)
    assert visit().get(f"/jobs/{job}", headers=HTMX).status_code == 200
    visit().post(f"/jobs/{job}/cancel")
    reply = visit().get(f"/jobs/{job}", headers=HTMX)
    assert reply.status_code == 286
    assert "Cancelled by owner." in reply.text


def test_the_page_has_the_timeline_and_each_attempts_folder_limit_and_roles(lab, visit):
    Volume.objects.create(project=lab.project, name="work", kind="nfs", server="nas", path="/x", mount_path="/work")
    ProjectPolicy.objects.create(project=lab.project, default_time_limit_seconds=5400)
    job = lab.start(framework="tensorflow", parameterServers=1)
    reply = visit().get(f"/jobs/{job}")
    told = [event["message"] for event in lab.job(job)["events"]]
    assert re.findall(r"<li>(.*?) <time", reply.text) == told
    for words in (f"/work/berth-jobs/{job}", "1 h 30 min", "<td>Parameter server</td>", "Worker 1 (parameter server)"):
        assert words in reply.text


def test_a_held_job_is_marked_and_only_a_manager_releases_a_managers_hold(lab, visit):
    job = lab.submit(8)
    assert 'id="hold"' not in visit("teammate").get(f"/jobs/{job}").text
    assert 'id="release"' in visit("manager").post(f"/jobs/{job}/hold", follow=True).text
    assert "Held</span>" in visit().get("/jobs").text
    assert visit().post(f"/jobs/{job}/release").status_code == 403
    assert 'id="hold"' in visit("manager").post(f"/jobs/{job}/release", follow=True).text
    visit().post(f"/jobs/{job}/cancel")
    assert "This job has ended." in visit().post(f"/jobs/{job}/hold", follow=True).text


def test_its_owner_corrects_a_queued_job(lab, visit):
    job = lab.submit(8, env={"OLD": "1"})
    path, changes = f"/jobs/{job}/correct", {"image": "alpine", "command": "a\r\nb", "env": ""}
    assert "OLD=1</textarea>" in visit().get(path).text
    assert visit("manager").get(path).url == f"/jobs/{job}"
    assert visit("manager").post(path, changes).status_code == 403
    assert visit().post(path, {**changes, "image": "Not One"}).context["first_error"] == "image"
    visit().post(path, changes)
    assert Job.objects.values_list("image", "command", "env").get() == ("alpine", "a\nb", {})


def test_a_correction_that_comes_too_late_keeps_what_was_typed(lab, visit):
    reply = visit().post(f"/jobs/{lab.start()}/correct", {"image": "alpine", "command": "a long command"})
    assert "Only a queued job can be corrected." in reply.text
    assert "a long command</textarea>" in reply.text


def test_the_yaml_is_shown_and_downloaded(lab, visit):
    assert "would become" in visit().get(f"/jobs/{lab.submit(8)}/yaml").text
    job = lab.start()
    path = f"/jobs/{job}/yaml"
    assert "exactly as it was sent" in visit().get(path).text
    download = visit().get(f"{path}?attempt=1&download=1")
    assert download["Content-Disposition"] == f'attachment; filename="job-{job}.yaml"'
    assert yaml.safe_load(download.content) == Job.objects.get(pk=job).attempts.get().manifest
    missing = [visit("outsider").get(path), visit().get(f"{path}?attempt=2"), visit().get(f"{path}?attempt=x")]
    assert [reply.status_code for reply in missing] == [404] * 3
