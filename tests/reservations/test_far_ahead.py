"""Jobs without a time limit, and reservations that open weeks later."""

import pytest

from accounts.models import User
from notices.models import Delivery
from reservations.models import Reservation
from tests.reservations.conftest import NIGHTS, change, in_hours, reserve
from tests.reservations.test_panel import panel
from tests.support.lab import codes, later

DAY = 24 * 3600
SPEECH = {"user": "outsider", "project": "speech"}


def in_june(lab, **fields):
    period = {"startsAt": in_hours(150 * 24), "endsAt": in_hours(151 * 24)}
    return reserve(lab, **{"purpose": "maintenance", "nodes": ["n1", "n2"], **period, **fields})


def windows(notes):
    return [each for each in notes if each["code"] == "reservation_ahead"]


def in_the_way(lab, reservation):
    return lab.get(f"/reservations/{reservation['id']}/jobs", "admin").json()["results"]


@pytest.mark.parametrize("purpose", [{}, {"purpose": "spares"}, {"purpose": "project", "project": "vision"}])
def test_they_start_until_the_nodes_drain_and_are_told_of_the_window(site, purpose):
    made = in_june(site, **purpose)
    told = site.forecast(8, **SPEECH)
    (note,) = windows(told["notes"])
    assert told["verdict"] == "starts_now"
    assert all(word in note["message"] for word in ("deadline", made["startsAt"][:10], made["endsAt"][:10]))
    assert not windows(site.forecast(8, timeLimitSeconds=DAY, **SPEECH)["notes"])
    assert codes(site.forecast(8, timeLimitSeconds=160 * DAY, **SPEECH)) == ["nodes_reserved"]
    change(site, made, startsAt=in_hours(7 * 24 - 1))
    assert codes(site.forecast(8, **SPEECH)) == ["nodes_reserved"]


def test_the_days_are_a_setting(site, settings):
    settings.BERTH_RESERVATION_DRAIN_DAYS = 200
    in_june(site)
    assert codes(site.forecast(8)) == ["nodes_reserved"]


def test_none_starts_between_weekly_windows(site, settings):
    settings.BERTH_RESERVATION_DRAIN_DAYS = 0
    made = in_june(site, endsAt=None, recurrence=NIGHTS)
    assert site.forecast(8)["verdict"] == "starts_now"
    change(site, made, startsAt=in_hours(-14 * 24))
    assert codes(site.forecast(8)) == ["nodes_reserved"]


@pytest.mark.parametrize(("reserved", "other"), [("n1", "n2"), ("n2", "n1")])
def test_other_nodes_come_first(site, reserved, other):
    in_june(site, nodes=[reserved])
    assert not windows(site.forecast(1)["notes"])
    assert site.job(site.start(1))["attempts"][0]["plannedNodes"] == [other]


@pytest.mark.parametrize("which", [{}, {"nodes": None, "deviceType": "T4", "count": 2}])
def test_the_owner_and_the_administrator_see_which_jobs_are_in_the_way(site, client, which):
    made = in_june(site, **which)
    endless, brief = site.start(1, name="<i>endless</i>"), site.start(1, timeLimitSeconds=3600)
    elsewhere = site.start(1, deviceType="A100")
    site.step()
    (row,) = in_the_way(site, made)
    assert site.get(f"/reservations/{made['id']}/jobs", "manager").status_code == 403
    assert (row["id"], row["user"], row["endsBy"], len(row["nodes"])) == (endless, "owner", None, 1)
    assert [len(site.job(each)["notes"]) for each in (endless, brief, elsewhere)] == [1, 0, 0]
    assert (f"#{endless}" in panel(site, "admin"), f"#{endless}" in panel(site, "outsider")) == (True, False)

    client.force_login(site.user())
    assert "Nodes for this job are reserved" in client.get(f"/jobs/{endless}").text
    client.force_login(site.user("admin"))
    page = client.get(f"/admin/reservations/reservation/{made['id']}/change/").text
    assert f"#{endless} &lt;i&gt;endless&lt;/i&gt;</a> · owner · vision" in page
    assert "obs in the way" in client.get("/admin/reservations/reservation/").text


def test_a_project_is_not_in_the_way_of_its_own_reservation(site):
    made = in_june(site, purpose="project", project="vision")
    site.start(1)
    theirs = site.start(1, **SPEECH)
    site.step()
    assert [each["id"] for each in in_the_way(site, made)] == [theirs]


def test_the_owner_is_warned_once_as_the_window_nears_and_the_job_goes_on(site, settings):
    settings.BERTH_EMAIL_ON = True
    User.objects.update(email="someone@example.com")
    made, job = in_june(site), site.start(1, command="sleep 999999999")
    emails = Delivery.objects.filter(event="job.nodes_reserved")

    def count_warnings():
        site.collect()
        site.work("admit", "warn", "warn")
        assert len(windows(site.job(job)["events"])) == emails.count()
        return emails.count()

    assert count_warnings() == 0
    with later(144 * DAY):
        site.forget_tokens()
        assert count_warnings() == 1
        assert made["startsAt"][:10] in emails.get().body
        Reservation.objects.update(starts_at=in_hours(-1))
        assert count_warnings() == 2
        site.step()
        assert site.states(job) == ["running"]
