import pytest
import time_machine
from rest_framework.test import APIClient

from accounts.models import Project
from reservations.models import Reservation
from resources.models import Cluster, TaskState
from tests.reservations.conftest import NIGHTS, body, change, in_hours, reserve
from tests.support.lab import later


def listed(lab, user):
    return {each["name"]: each for each in lab.get("/reservations", user).json()["results"]}


@time_machine.travel("2027-01-05T14:00Z")
def test_a_recurring_reservation_is_answered_with_its_present_window(site):
    fields = {"deviceType": "T4", "count": 2, "startsAt": "2027-01-01T00:00:00Z", "recurrence": NIGHTS}
    made = reserve(site, **fields)
    window = {"startsAt": "2027-01-05T12:00:00Z", "endsAt": "2027-01-06T00:00:00Z", "open": True}
    assert made == {**body(**fields), "id": made["id"], "nodes": [], "endsAt": None, "window": window}
    assert site.get(f"/reservations/{made['id']}").json() == made


@pytest.mark.parametrize("user", ["owner", "manager", "outsider"])
def test_only_administrators_write(site, user):
    made = reserve(site)
    replies = [
        site.post("/reservations", body(name="mine"), user),
        change(site, made, user, name="mine"),
        site.client(user).delete(f"/api/v1/reservations/{made['id']}"),
    ]
    assert [(each.status_code, each.json()["code"]) for each in replies] == [(403, "administrators_only")] * 3
    assert Reservation.objects.get().name == "deadline"


def test_reading_needs_signing_in(site):
    assert APIClient().get("/api/v1/reservations").status_code == 401


def test_an_outsider_sees_neither_the_project_nor_closed_types(site):
    reserve(site, nodes=["n1", "big"])
    hidden = [reserve(site, name="named", nodes=["big"]), reserve(site, name="counted", deviceType="A100", count=1)]
    seen = listed(site, "outsider")
    assert [(name, each["project"], each["nodes"]) for name, each in seen.items()] == [("deadline", None, ["n1"])]
    assert [site.get(f"/reservations/{each['id']}", "outsider").status_code for each in hidden] == [404, 404]
    assert [each["project"] for each in listed(site, "teammate").values()] == ["vision"] * 3


def test_another_clusters_reservations_are_not_listed(site):
    made = reserve(site, purpose="spares", deviceType="T4", count=1)
    Reservation.objects.update(cluster=Cluster.objects.create(name="far"))
    assert (listed(site, "owner"), list(listed(site, "admin"))) == ({}, [made["name"]])


def test_the_soonest_comes_first_and_only_administrators_see_past_ones(site):
    reserve(site, name="past", endsAt=in_hours(1))
    reserve(site, name="far", startsAt=in_hours(9))
    reserve(site, name="near", startsAt=in_hours(5))
    with later(2 * 3600):
        assert list(listed(site, "owner")) == ["near", "far"]
        assert [each["window"] and each["window"]["open"] for each in listed(site, "admin").values()] == [0, 0, None]


@pytest.mark.parametrize(
    ("fields", "field", "words"),
    [
        ({"nodes": ["n1", "N2", "n9"]}, "nodes", "no node of these names: N2, n9."),
        ({"nodes": []}, "nodes", "either"),
        ({"nodes": ["n1"], "deviceType": "T4", "count": 1}, "nodes", "either"),
        ({"count": 1}, "deviceType", "which device type"),
        ({"count": None, "deviceType": "T4"}, "count", "how many"),
        ({"count": 3, "deviceType": "T4"}, "count", "of this type: 2."),
        ({"count": 10**30, "deviceType": "T4"}, "count", "less than"),
        ({"count": 1, "deviceType": "H9"}, "deviceType", "H9"),
        ({"purpose": "project"}, "project", "which project"),
        ({"purpose": "spares", "project": "vision"}, "project", "no project"),
        ({"project": "homeless"}, "project", "does not run on the cluster main"),
        ({"cluster": {"name": "main"}}, "cluster", "does not exist"),
        ({"name": "two\nlines"}, "name", "one line"),
        ({"startsAt": "2100-01-02T00:00Z", "endsAt": "2100-01-01T00:00Z"}, "endsAt", "after the start"),
        ({"startsAt": "2001-01-01T00:00Z", "endsAt": "2001-01-02T00:00Z"}, "endsAt", "over already"),
        ({"startsAt": "9999-12-31T00:00Z", "recurrence": NIGHTS}, "startsAt", "2000 to 2199"),
        ({"recurrence": NIGHTS | {"timeZone": "Beijing"}}, "recurrence.timeZone", "IANA"),
        ({"recurrence": NIGHTS | {"weekdays": []}}, "recurrence.weekdays", "empty"),
        ({"recurrence": NIGHTS | {"startTime": "20:00+08:00"}}, "recurrence.startTime", "format"),
        ({"recurrence": NIGHTS | {"endTime": "08:00:30"}}, "recurrence.endTime", "minutes only"),
        ({"recurrence": NIGHTS | {"timezone": "UTC"}}, "recurrence.timezone", "timeZone?"),
        (
            {"startsAt": "2100-01-01T00:00Z", "endsAt": "2100-01-02T00:00Z", "recurrence": NIGHTS},
            "recurrence.weekdays",
            "None of these days",
        ),
    ],
)
def test_a_mistake_is_named_at_its_field(site, fields, field, words):
    Project.objects.create(name="homeless")
    (error,) = site.post("/reservations", body(**fields), "admin").json()["errors"]
    assert error["field"] == field
    assert words in error["message"]
    assert not Reservation.objects.exists()


@pytest.mark.parametrize("name", ["deadline", "Deadline"])
def test_a_name_is_taken_once(site, name):
    reserve(site)
    assert site.post("/reservations", body(name=name), "admin").json()["errors"][0]["field"] == "name"


def test_a_node_is_reserved_for_one_project_at_a_time_but_maintenance_overrules(site):
    reserve(site, recurrence=NIGHTS)
    rival = {"name": "rival", "project": "speech", "nodes": ["n1", "n2"]}
    refusal = site.post("/reservations", body(**rival, startsAt=in_hours(24 * 400)), "admin").json()
    assert refusal["detail"] == "nodes: The reservation deadline has these nodes at the same time: n1."
    reserve(site, **rival, recurrence=NIGHTS | {"startTime": "08:00", "endTime": "20:00"})
    reserve(site, name="firmware", purpose="maintenance")


def test_a_change_keeps_what_it_does_not_name_and_null_clears(site):
    made = reserve(site, recurrence=NIGHTS, endsAt=in_hours(500))
    changed = change(site, made, recurrence={"endTime": "06:00"}, nodes=["n2", "n1", "n2"]).json()
    assert (changed["recurrence"], changed["nodes"]) == (NIGHTS | {"endTime": "06:00"}, ["n1", "n2"])
    cleared = change(site, made, recurrence=None, endsAt=None, nodes=None, deviceType="T4", count=1).json()
    assert (cleared["recurrence"], cleared["window"]["endsAt"], cleared["nodes"]) == (None, None, [])
    assert len(change(site, made, recurrence={"endTime": "06:00"}).json()["errors"]) == 3


def test_a_node_that_left_does_not_stand_in_the_way_of_a_change(site):
    named, counted = reserve(site), reserve(site, name="both", deviceType="T4", count=2)
    site.api.delete("/api/v1/nodes/n1")
    site.collect()
    assert [change(site, each, endsAt=in_hours(1)).status_code for each in (named, counted)] == [200, 200]


def test_each_write_wakes_admission(site, django_capture_on_commit_callbacks):
    task = TaskState.objects.get_or_create(cluster=site.cluster, name="admit")[0]

    def wakes(write):
        task.save()
        with django_capture_on_commit_callbacks(execute=True):
            write()
        return TaskState.objects.get(pk=task.pk).run_requested

    assert wakes(lambda: reserve(site))
    made = listed(site, "admin")["deadline"]
    assert wakes(lambda: change(site, made, nodes=["n2"]))
    assert wakes(lambda: site.client("admin").delete(f"/api/v1/reservations/{made['id']}"))
    assert change(site, made, name="gone").status_code == 404
