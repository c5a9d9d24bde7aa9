import pytest

from jobs.models import Job
from tests.support.tabs import Tab


@pytest.fixture
def job(lab, two_nodes):
    return lab.submit(8, arrayIndices="0-1", command="a\nb")


def patch(lab, job, **body):
    assert lab.client().patch(f"/api/v1/jobs/{job}?alone=true", body).status_code == 200


def test_a_correction_writes_only_what_was_edited(lab, job):
    page = Tab(lab.user(), f"/jobs/{job}/correct")
    patch(lab, job, env={"A": "1"})
    patch(lab, job + 1, command="its own")
    page.send({"image": "alpine"})
    assert list(Job.objects.order_by("pk").values_list("image", "command", "env")) == [
        ("alpine", "a\nb", {"A": "1"}),
        ("alpine", "its own", {}),
    ]


def test_a_conflicting_correction_is_refused_once(lab, job):
    page = Tab(lab.user(), f"/jobs/{job}/correct")
    patch(lab, job, command="theirs")
    assert "changed to “theirs”" in page.send({"command": "mine"})
    assert lab.job(job)["command"] == "theirs"
    page.send({}, "command")
    assert lab.job(job)["command"] == "mine"


def test_a_priority_that_changed_is_not_overwritten(lab, job):
    lab.set_cluster(ordering="priority")
    lab.work("admit")
    page = Tab(lab.user("manager"), f"/jobs/{job}")
    lab.post(f"/jobs/{job}/priority", {"priority": 5}, "admin")
    page.path += "/priority"
    assert "was changed to 5 after you opened the page" in page.send({"priority": -1})
    assert lab.job(job)["priority"] == 5
