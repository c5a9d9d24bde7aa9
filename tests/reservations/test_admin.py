import pytest
import time_machine
from django.contrib.auth.models import Permission

from reservations.models import Reservation
from tests.admin.conftest import Console, address
from tests.reservations.conftest import reserve

NOON = "2027-01-05T12:00Z"  # A Tuesday.
WEEKENDS = {"weekdays": ["sat", "sun"], "start_time": "00:00", "end_time": "00:00", "time_zone": "Asia/Shanghai"}


@pytest.fixture
def console(site, client):
    with time_machine.travel(NOON, tick=False):
        client.force_login(site.user("admin"))
        yield Console(client)


def save(console, row, **changes):
    start = {"starts_at_0": "2027-01-01", "starts_at_1": "00:00"}
    return console.save(row, start | changes)


def add(site, console, **changes):
    basics = {"name": "firmware", "cluster": site.cluster.pk, "purpose": "maintenance", "nodes": "n2,\r\nn1"}
    return save(console, Reservation, **basics | changes)


def test_a_reservation_is_added_changed_and_deleted(site, console):
    page = add(site, console, **WEEKENDS).text
    assert "Sat, Sun, all day (Asia/Shanghai)" in page
    assert "Opens in 3\xa0days, 4\xa0hours, at 2027-01-08 16:00 UTC" in page
    row = Reservation.objects.get()
    assert row.nodes == ["n1", "n2"]

    assert "Open now, with no end" in save(console, row, **dict.fromkeys(WEEKENDS)).text
    assert "Open now, until 2027-01-06 09:00 UTC" in save(console, row, ends_at_0="2027-01-06", ends_at_1="09:00").text
    assert "It is over" in save(console, row, ends_at_0="2027-01-02", ends_at_1="09:00").text
    console.client.post(address(row, "delete"), {"post": "yes"})
    assert not Reservation.objects.exists()


def test_times_are_read_and_shown_in_the_browsers_zone(site, console):
    console.client.cookies["berth_zone"] = "Asia/Shanghai"
    assert "until 2027-01-06 09:00 CST" in add(site, console, ends_at_0="2027-01-06", ends_at_1="09:00").text
    assert Reservation.objects.get().ends_at.isoformat() == "2027-01-06T01:00:00+00:00"


@pytest.mark.parametrize(
    ("changes", "fields"),
    [
        ({"nodes": "n1 n9"}, {"nodes"}),
        ({"purpose": "project"}, {"project"}),
        ({"cluster": ""}, {"cluster"}),
        ({"weekdays": ["mon"]}, {"start_time", "end_time", "time_zone"}),
        (WEEKENDS | {"time_zone": "Mars"}, {"time_zone"}),
    ],
)
def test_a_mistake_shows_beside_its_field(site, console, changes, fields):
    assert set(add(site, console, **changes).context["adminform"].form.errors) == fields
    add(site, console)
    assert set(save(console, Reservation.objects.get(), **changes).context["adminform"].form.errors) == fields


def test_model_permissions_do_not_open_it(site, client):
    reserve(site)
    manager = site.user("manager")
    manager.is_staff = True
    manager.save()
    manager.user_permissions.set(Permission.objects.filter(content_type__app_label="reservations"))
    client.force_login(manager)
    pages = [address(Reservation, "changelist"), address(Reservation, "add"), address(Reservation.objects.get())]
    assert [client.get(each).status_code for each in pages] == [403] * 3
