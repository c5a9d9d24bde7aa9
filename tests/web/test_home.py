import pytest

from tests.support.lab import later

pytestmark = pytest.mark.usefixtures("two_nodes")


def test_the_overview_shows_my_quota_my_jobs_and_what_is_free(lab, visit):
    lab.start(2, name="<i>mine")
    lab.submit(8, user="teammate", name="theirs")
    lab.collect()
    page = visit().get("/").text
    assert all(words in page for words in ("14 of 16 left", "6 of 15 free", "&lt;i&gt;mine", "Running 1"))
    assert "theirs" not in page


def test_unfinished_jobs_come_before_newer_finished_ones(lab, visit):
    waiting = lab.submit(8)
    for _ in range(8):
        lab.post(f"/jobs/{lab.submit(8)}/cancel")
    jobs = visit().get("/").context["jobs"]
    assert (len(jobs), jobs[0].pk) == (8, waiting)


def test_the_overview_says_when_the_counts_are_stale_and_when_there_is_no_project(visit):
    with later(120):
        assert "no recent data" in visit().get("/").text
    assert "You are not in a project yet" in visit("admin").get("/").text
