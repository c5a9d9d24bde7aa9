"""What a running job is told it costs others, and what a waiting job is told it waits for."""

from datetime import datetime

import pytest
from django.test import Client
from django.utils import timezone

from jobs.models import JobImpact
from tests.support.cluster_objects import node
from tests.support.lab import later

HOUR = 3600
OTHERS = {"user": "outsider", "project": "speech"}


@pytest.fixture(autouse=True)
def four_nodes(lab):
    lab.load(*(node(name) for name in "abcd"))
    lab.set_quota(64, project="speech")


@pytest.fixture
def blocked(lab):
    """A job of one card without a limit, and two jobs that each need every card."""
    small = lab.start(1, name="<b>forgotten</b>")
    waiting = [lab.submit(8, 4, timeLimitSeconds=HOUR, **who) for who in (OTHERS, {"user": "teammate"})]
    lab.step(2)
    return small, *waiting


def page(lab, path, user="owner"):
    client = Client()
    client.force_login(lab.user(user))
    return client.get(path).text


def ranked(lab, user):
    return [each["job"]["id"] for each in lab.get("/queue/impacts", user).json()["results"]]


def test_the_offered_limit_gives_the_waiting_jobs_the_start_that_was_told(lab, blocked):
    small, first, second = blocked
    impact = lab.job(small)["impact"]
    assert impact["message"] == "This job keeps 31 T4 idle and 2 jobs waiting."
    offer = impact["offer"]
    starts_by = datetime.fromisoformat(offer["startsBy"])
    assert offer["message"] == f"With a limit of 2 h from its start, they start by {starts_by:%Y-%m-%d %H:%M} UTC."
    assert [lab.job(each)["latestStart"] for each in (first, second)] == [None, None]

    reply = lab.post(f"/jobs/{small}/time-limit", {"timeLimitSeconds": offer["timeLimitSeconds"]}, "manager")
    assert reply.json()["impact"]["offer"] is None
    lab.step(2)
    assert all(datetime.fromisoformat(lab.job(each)["latestStart"]) <= starts_by for each in (first, second))
    with later((datetime.fromisoformat(offer["stopsAt"]) - timezone.now()).total_seconds() + 1):
        lab.run_until(small, "failed")
        lab.run_until(first, "running")
        with later(HOUR + 1):
            assert datetime.fromisoformat(lab.run_until(second, "running")["startedAt"]) <= starts_by


def test_no_time_is_told_while_another_job_has_no_limit(lab):
    small, _other = lab.start(1), lab.start(1, user="teammate")
    lab.submit(8, 4, **OTHERS)
    lab.step(2)
    impact = lab.job(small)["impact"]
    assert impact["message"] == "This job and 1 other keep 30 T4 idle and 1 job waiting."
    assert impact["offer"]["startsBy"] is None
    assert "gives no start time while another job has none" in impact["offer"]["message"]


def test_the_impact_ends_with_the_wait(lab, blocked):
    small, *waiting = blocked
    lab.post("/jobs/cancel", {"ids": waiting}, "admin")
    lab.step(2)
    assert (lab.job(small)["impact"], JobImpact.objects.count()) == (None, 0)


def test_the_ranked_list_has_the_jobs_that_the_reader_controls(lab, blocked):
    small = blocked[0]
    assert [ranked(lab, user) for user in ("owner", "manager", "admin")] == [[small]] * 3
    assert [ranked(lab, user) for user in ("teammate", "outsider")] == [[], []]
    lab.post(f"/jobs/{small}/cancel")
    assert ranked(lab, "admin") == []


def test_the_pages_tell_the_cost_and_offer_the_limit_to_those_who_may_set_it(lab, blocked):
    small = blocked[0]
    told = [("owner", "/"), ("owner", f"/jobs/{small}"), ("manager", "/queue"), ("admin", "/queue/impacts")]
    for user, path in told:
        text = page(lab, path, user)
        assert "This job keeps 31 T4 idle and 2 jobs waiting. With a limit of 2 h from its start" in text
        assert '<input type="hidden" name="timeLimit" value="2h">' in text
        assert "<b>forgotten" not in text
    assert "Set a limit of 2 h" not in page(lab, f"/jobs/{small}", "teammate")
    for path in ("/", "/queue", "/queue/impacts"):
        assert "forgotten" not in page(lab, path, "outsider")


def test_the_admin_lists_the_job_and_sets_the_offered_limit(lab, blocked):
    small, client = blocked[0], Client()
    client.force_login(lab.user("admin"))
    assert "This job keeps 31 T4 idle" in client.get("/admin/jobs/jobimpact/").text
    form = {"action": "set_offered_limit", "_selected_action": [small]}
    assert "1 job has the time limit." in client.post("/admin/jobs/jobimpact/", form, follow=True).text
    assert lab.job(small)["timeLimitSeconds"] == 2 * HOUR
    assert "No limit is offered" in client.post("/admin/jobs/jobimpact/", form, follow=True).text


def test_a_waiting_job_names_what_it_waits_for_as_far_as_the_reader_may_see(lab, blocked):
    small, first, _second = blocked
    [named] = lab.job(first)["waitsFor"]["jobs"]
    assert (named["job"]["id"], named["job"]["user"], named["endsBy"]) == (small, "owner", None)
    hidden = {"jobs": [named | {"job": None}], "more": False}
    assert lab.get(f"/jobs/{first}", "outsider").json()["waitsFor"] == hidden
    assert [each["waitsFor"] for each in lab.get("/queue", "outsider").json()["results"]] == [hidden, None]
    for path, told in ((f"/jobs/{first}", "no time limit, running since"), ("/queue", "job (1 GPU · No limit)")):
        assert told in page(lab, path, "outsider")
        assert f'/jobs/{small}"' not in page(lab, path, "outsider")
        assert f'/jobs/{small}"' in page(lab, path, "admin")


def test_only_the_first_awaited_jobs_are_named(lab):
    lab.run_until(lab.submit(1, arrayIndices="0-6", timeLimitSeconds=HOUR) + 6, "running")
    waiting = lab.submit(8, 4, user="teammate")
    lab.step(2)
    awaited = lab.job(waiting)["waitsFor"]
    assert (len(awaited["jobs"]), awaited["more"]) == (5, True)
    assert all(each["endsBy"] > each["startedAt"] for each in awaited["jobs"])
    assert "and further jobs" in page(lab, f"/jobs/{waiting}")
