from datetime import timedelta

from django.utils import timezone

from tests.jobs.test_promises import HOUR, promise
from tests.support.cluster_objects import node
from tests.web.test_form import form


def test_the_pages_word_the_promise_and_the_estimate(lab, visit):
    lab.load(node("a"))
    lab.start(8, user="teammate", timeLimitSeconds=HOUR)
    assert "If you submit it now, it starts by" in visit().post("/new/preview", form(devicesPerNode=8)).text
    job_id, second = lab.submit(8), lab.submit(8)
    lab.step()
    shown = f"{promise(lab, job_id) + timedelta(seconds=59):%Y-%m-%d %H:%M} UTC"
    for path in ("/", "/jobs", "/queue", f"/jobs/{job_id}"):
        page = visit().get(path).text
        assert all(words in page for words in ("Starts by", shown, "in about 1 h")), path
    assert "oldest waiting job" in visit().get(f"/jobs/{second}").text
    assert "This is a promise" in visit("admin").get(f"/admin/jobs/job/{job_id}/change/").text
    lab.set_quota(4, user="owner")
    lab.step()
    assert "could not be kept. A quota was lowered." in visit().get(f"/jobs/{job_id}").text


def test_the_overview_tells_of_a_broken_promise_until_it_is_made_good(lab, visit):
    lab.load(node("a"))
    lab.start(8, user="teammate", timeLimitSeconds=HOUR)
    job_id = lab.submit(8)
    lab.set_quota(4, user="owner")
    lab.step()
    paths = ("/", f"/jobs/{job_id}")
    assert all("A quota was lowered. It was promised for" in visit().get(path).text for path in paths)
    assert "It was promised for" not in visit("teammate").get("/").text
    lab.set_quota(8, user="owner")
    lab.step()
    assert not any("It was promised for" in visit().get(path).text for path in paths)


def test_the_overview_tells_of_a_promise_that_an_arrays_later_job_lost(lab, visit):
    lab.load(node("a"))
    first = lab.start(8, arrayIndices="0-1", timeLimitSeconds=HOUR)
    lab.step()
    window = {"startsAt": (timezone.now() + timedelta(minutes=90)).isoformat()}
    window["endsAt"] = (timezone.now() + timedelta(hours=5)).isoformat()
    reservation = {"name": "repair", "cluster": "main", "purpose": "maintenance", "nodes": ["a"], **window}
    assert lab.post("/reservations", reservation, user="admin").status_code == 201
    lab.step()
    page = visit().get("/").text
    assert f'id="broken-promise-{first + 1}"' in page
    assert "An administrator reserved the nodes." in page
