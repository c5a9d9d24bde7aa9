import pytest

from tests.reservations.conftest import change, in_hours, reserve
from tests.support.lab import codes, later

pytestmark = pytest.mark.slow

SPEECH = {"user": "outsider", "project": "speech"}


def get_nodes(lab, job_id):
    return [pod["spec"]["nodeName"] for pod in lab.pods(job_id)]


def test_a_reserved_node_goes_to_its_project_and_to_others_once_it_is_deleted(site):
    made = reserve(site)
    first, second = site.start(8, **SPEECH), site.submit(8, **SPEECH)
    site.step()
    assert (get_nodes(site, first), site.states(second)) == (["n2"], ["queued"])
    assert codes(site.job(second)) == ["nodes_reserved"]
    assert "deadline" in site.job(second)["reasons"][0]["message"]

    ours = site.start(8)
    assert get_nodes(site, ours) == ["n1"]
    site.post(f"/jobs/{ours}/cancel")
    site.client("admin").delete(f"/api/v1/reservations/{made['id']}")
    site.run_until(second, "running")


def test_only_a_job_that_ends_in_time_gets_in_beforehand(site):
    reserve(site, purpose="maintenance", deviceType="T4", count=2, startsAt=in_hours(2), endsAt=in_hours(3))
    assert codes(site.forecast(8)) == codes(site.forecast(8, timeLimitSeconds=7300)) == ["nodes_reserved"]
    assert site.forecast(8, timeLimitSeconds=3600)["verdict"] == "starts_now"
    site.start(8, timeLimitSeconds=3600)


def test_a_running_job_goes_on_and_a_waiting_one_starts_when_the_window_ends(site):
    running = site.start(1)
    made = reserve(site, purpose="maintenance", nodes=["n1", "n2"])
    waiting = site.submit(1)
    change(site, made, endsAt=in_hours(1))
    site.step(2)
    assert site.states(running, waiting) == ["running", "queued"]
    with later(3601):
        site.run_until(waiting, "running")


def test_a_spare_steps_in_when_a_node_is_cordoned(site):
    reserve(site, purpose="spares", deviceType="T4", count=1)
    (working,) = get_nodes(site, site.start(8))
    waiting = site.submit(8)
    site.step()
    assert codes(site.job(waiting)) == ["nodes_reserved"]
    site.api.patch(f"/api/v1/nodes/{working}", {"spec": {"unschedulable": True}})
    site.run_until(waiting, "running")
    assert get_nodes(site, waiting) != [working]


def test_a_node_that_has_just_drained_is_not_lost_before_the_next_collection(site):
    site.start(8, **SPEECH)
    leaving = site.start(2, timeLimitSeconds=3600, **SPEECH)
    reserve(site, deviceType="T4", count=1)
    waiting = site.submit(4, **SPEECH)
    site.step()
    site.post(f"/jobs/{leaving}/cancel", user="outsider")
    for _ in range(5):
        site.work("track", "admit", collect=False)
        site.controllers.settle()
    assert site.states(leaving, waiting) == ["cancelled", "queued"]
