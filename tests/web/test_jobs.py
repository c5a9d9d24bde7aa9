import pytest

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
    oldest, *_ = (lab.submit() for _ in range(PAGE_SIZE + 1))
    client = visit()
    with django_assert_max_num_queries(4):
        first = client.get("/jobs?state=queued", headers=HTMX)
    assert "<html" not in first.text
    assert 'href="?state=queued&amp;page=2"' in first.text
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
    assert ("Cancel job" in visit(user).get(f"/jobs/{job}").text) == may
    assert visit(user).post(f"/jobs/{job}/cancel").status_code == (302 if may else 403)
    assert lab.states(job) == ["cancelled" if may else "queued"]


def test_polling_stops_when_the_job_has_ended(lab, visit):
    job = lab.submit(8)
    assert visit().get(f"/jobs/{job}", headers=HTMX).status_code == 200
    visit().post(f"/jobs/{job}/cancel")
    reply = visit().get(f"/jobs/{job}", headers=HTMX)
    assert reply.status_code == 286
    assert "Cancelled by owner." in reply.text
