from datetime import timedelta

from tests.jobs.test_promises import HOUR, promise
from tests.support.cluster_objects import node
from tests.web.test_form import form


def test_the_pages_word_the_promise_and_the_estimate(lab, visit):
    lab.load(node("a"))
    lab.start(8, user="teammate", timeLimitSeconds=HOUR)
    assert "at the latest" in visit().post("/new/preview", form(devicesPerNode=8)).text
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
