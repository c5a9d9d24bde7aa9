from datetime import timedelta
from random import Random

import pytest
import time_machine
from django.db import connection
from django.utils import timezone

from accounts.models import User
from jobs.models import Attempt
from quotas.models import Allocation
from tests.usage.steps import at, csv_rows, held, results, sample_at

MARCH = {"since": "2026-03-01", "until": "2026-03-31"}


def hours_by(lab, column, viewer="owner", **query):
    return {row[column]: row["deviceHours"] for row in results(lab, "hours", viewer, **MARCH | query)}


def test_a_job_is_split_at_the_midnights_of_the_named_zone(lab):
    held(lab, "2026-03-28T21:00", "2026-03-29T23:00", 2)
    assert hours_by(lab, "start", step="day") == {"2026-03-28T00:00:00Z": 6, "2026-03-29T00:00:00Z": 46}
    assert hours_by(lab, "start", step="day", timeZone="Europe/Berlin") == {
        "2026-03-28T00:00:00+01:00": 4,
        "2026-03-29T00:00:00+01:00": 46,  # The clocks went forward.
        "2026-03-30T00:00:00+02:00": 2,
    }


def test_only_the_part_within_the_period_counts(lab):
    held(lab, "2026-02-01T00:00", "2026-05-01T00:00")
    assert hours_by(lab, "user") == {"owner": 31 * 24}
    assert hours_by(lab, "user", since="2026-03-01T08:00", until="2026-03-01T10:30+01:00") == {"owner": 1.5}


def test_a_share_is_a_fraction_and_borrowed_time_is_told_apart(lab):
    held(lab, "2026-03-01T00:00", "2026-03-01T10:00", 0.4, card_memory_mib=4096)
    held(lab, "2026-03-02T00:00", "2026-03-02T01:00", 8, borrowed=True)
    total = lab.get("/usage/hours", **MARCH).json()["total"]
    assert total == {"deviceHours": 12, "borrowedDeviceHours": 8, "cardMemoryGibHours": 40, "cpuHours": 44}


def test_every_attempt_counts_and_a_running_one_until_now(lab):
    failing = lab.submit(2, command="exit 1", retries=1)
    lab.run_until(failing, "scheduling")
    lab.run_until(failing, "queued")
    with time_machine.travel(timezone.now() + timedelta(hours=1)):
        lab.run_until(failing, "failed")
        lab.start(4)
    Allocation.objects.update(opened_at=at("2026-03-01T00:00"))
    assert Allocation.objects.filter(attempt__job=failing).update(closed_at=at("2026-03-01T01:00")) == 2
    assert Attempt.objects.filter(ended_at=None).count() == 1
    with time_machine.travel(at("2026-03-01T10:00"), tick=False):
        assert hours_by(lab, "user") == {"owner": 2 + 2 + 40}


@pytest.mark.parametrize(
    ("viewer", "seen"),
    [
        ("owner", {"owner"}),
        ("manager", {"owner", "teammate"}),
        ("outsider", {"outsider"}),
        ("admin", {"owner", "teammate", "outsider"}),
    ],
)
def test_who_sees_whose_hours(lab, viewer, seen):
    for user, project in (("owner", "vision"), ("teammate", "vision"), ("outsider", "speech")):
        held(lab, "2026-03-01T00:00", "2026-03-01T01:00", user=user, project=project)
    assert hours_by(lab, "user", viewer).keys() == seen
    assert {row["user"] for row in csv_rows(lab.get("/usage/hours.csv", viewer, **MARCH))} == seen
    assert hours_by(lab, "cluster", viewer, groupBy="cluster") == {"main": len(seen)}
    assert hours_by(lab, "user", viewer, project="vision").keys() == seen - {"outsider"}
    asked_for = lab.client(viewer).get("/api/v1/usage/hours", MARCH | {"user": "teammate"}).json()
    assert asked_for["total"]["deviceHours"] == ("teammate" in seen)


def test_a_name_never_becomes_a_formula(lab):
    held(lab, "2026-03-01T00:00", "2026-03-01T01:30")
    User.objects.filter(username="owner").update(username="@SUM")
    reply = lab.client("admin").get("/api/v1/usage/hours.csv", MARCH, headers={"Accept": "text/csv"})
    [row] = csv_rows(reply)
    assert (row["user"], row["start"], row["deviceHours"]) == ("'@SUM", "2026-03-01T00:00:00Z", "1.5")


@pytest.mark.parametrize(
    "query",
    [
        {"since": "yesterday"},
        {"since": "0001-01-01"},
        {"until": "9999-12-31"},
        {"until": "2026-03-01", "since": "2026-03-02"},
        {"since": "2000-01-01"},
        {"timeZone": "../UTC"},
        {"groupBy": "job"},
        {"step": "1h"},
        {"projet": "vision"},
    ],
)
def test_a_bad_query_names_its_field(lab, query):
    for path in ("/usage/hours", "/usage/hours.csv"):
        reply = lab.get(path, **query)
        assert reply.status_code == 400
        assert f'"{next(iter(query))}"' in reply.content.decode()


def test_the_sums_are_the_same_however_they_are_split_or_found(lab):
    dice, began = Random(6), at("2026-02-20T00:00")
    for _ in range(80):
        opened = began + timedelta(seconds=dice.uniform(0, 50 * 86400))
        held(lab, opened, opened + timedelta(hours=dice.expovariate(1 / 100)), dice.randint(1, 800) / 100)
    query = MARCH | {"timeZone": "America/New_York"}
    whole = lab.get("/usage/hours", **query).json()["total"]
    assert whole["deviceHours"] > 0
    sample_at(lab, 0)  # The sampler now knows the longest allocation's length.
    for step in ("day", "week", "month"):
        assert lab.get("/usage/hours", step=step, **query).json()["total"] == whole

    held(lab, "2026-01-01T00:00", timezone.now())  # This one is longer, and not yet measured.
    more = lab.get("/usage/hours", **query).json()["total"]
    assert more["deviceHours"] == pytest.approx(whole["deviceHours"] + 31 * 24 - 1)
    sample_at(lab, 20)
    assert lab.get("/usage/hours", **query).json()["total"] == more


def test_history_outside_the_period_costs_nothing(lab):
    if connection.vendor != "sqlite":
        pytest.skip("counts the steps of SQLite's virtual machine")

    def database_steps():
        steps = []
        connection.connection.set_progress_handler(lambda: steps.append(1), 10)
        assert hours_by(lab, "user", project="vision", deviceType="T4", cluster="main") == {"owner": 1}
        connection.connection.set_progress_handler(None, 0)
        return len(steps)

    model = held(lab, "2026-03-01T00:00", "2026-03-01T01:00")
    fields = {name: value for name, value in vars(model).items() if name not in ("_state", "id")}
    lab.client()
    before = database_steps()
    Allocation.objects.bulk_create(
        Allocation(**fields | {"opened_at": at(f"2026-{month}-10T00:00"), "closed_at": at(f"2026-{month}-10T05:00")})
        for month in ("01", "04") * 500
    )
    sample_at(lab, 0)
    assert database_steps() < before + 50
