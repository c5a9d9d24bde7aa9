from datetime import timedelta

import pytest
import time_machine
from django.db.models import Count
from django.utils import timezone

from resources.models import DeviceType
from tests.support.cluster_objects import node, pod, shared_node, shared_pod
from tests.support.lab import later
from tests.usage.steps import csv_rows, results, sample_at
from usage.models import Rollup
from usage.rollups import TIERS, Sums, rollups_add, rollups_prune
from usage.sampling import sample


@pytest.fixture(autouse=True)
def early_in_a_step():
    with time_machine.travel((timezone.now() + timedelta(days=1)).replace(hour=0, minute=0, second=1)):
        yield


def idle(lab, minutes, hours=0):
    with later(60 * minutes):
        return [row["node"] for row in results(lab, "idle-nodes", "admin", hours=hours)]


def test_idle_nodes_follow_the_filters_on_the_page_and_in_its_file(lab, client):
    lab.load(node("n3", pool="A100"))
    sample_at(lab, 0)
    assert [row["node"] for row in results(lab, "idle-nodes", "admin", hours=0, deviceType="A100")] == ["n3"]
    client.force_login(lab.user("admin"))
    assert "idle-nodes.csv?deviceType=A100" in client.get("/usage?deviceType=A100").text


def test_a_sample_tells_held_from_fragmented_and_stranded(lab):
    lab.load(node("n3"), node("n4", cordoned=True), pod("half", "n1", gpu=4), pod("greedy", "n2", gpu=2, cpu=71))
    sample_at(lab, 0)
    [row] = results(lab, "trends")
    assert [row[name] for name in ("devices", "heldDevices", "fragmentedDevices", "strandedDevices")] == [32, 6, 10, 6]
    assert (row["utilisation"], row["fragmentation"], row["meanWaitSeconds"]) == (6 / 32, 10 / 32, None)
    assert csv_rows(lab.get("/usage/trends.csv"))[0]["heldDevices"] == "6.0"


@pytest.mark.parametrize("plugin", ["hami", "totals"])
def test_a_shared_card_is_held_in_part(lab, plugin):
    lab.load(shared_node("s", plugin), shared_pod("quarter", "s", plugin, [(0, 10, 4096)]))
    sample_at(lab, 0)
    [row] = results(lab, "trends", deviceType=f"S-{plugin}")
    assert (row["devices"], row["heldDevices"], row["fragmentedDevices"]) == (2, 0.25, 1.75)


def test_samples_are_averaged_and_a_minute_counts_once(lab):
    sample_at(lab, 0, 0, 0)
    lab.load(pod("whole", "n1", gpu=8))
    sample_at(lab, 1)
    for days, step in ((0, "15m"), (3, "1h"), (13, "6h"), (60, "day"), (300, "week"), (3000, "month")):
        reply = lab.get("/usage/trends", since=timezone.now().date() - timedelta(days=days)).json()
        assert (reply["step"], [(row["samples"], row["utilisation"]) for row in reply["results"]]) == (
            step,
            [(2, 0.25)],
        )


def test_a_cluster_that_cannot_be_read_leaves_a_gap(lab):
    with later(600):
        sample(lab.cluster)
    assert results(lab, "trends") == []


def test_a_wait_is_counted_once_when_it_ends(lab):
    sample_at(lab, 0)
    lab.enqueue(1)
    sample_at(lab, 1)
    with later(120):
        lab.work("collect", "admit")
    sample_at(lab, 2, 3, 4)
    [row] = results(lab, "trends")
    assert (row["queuedJobs"], row["admittedJobs"]) == (1 / 5, 1)
    assert 119 < row["meanWaitSeconds"] == row["longestWaitSeconds"] < 150


def test_trends_are_only_of_open_types(lab):
    sample_at(lab, 0)
    assert [len(results(lab, "trends", user)) for user in ("owner", "outsider", "admin")] == [1, 0, 1]
    assert results(lab, "trends", deviceType="other") == []


def test_storage_stops_growing(lab):
    by_type, now = {DeviceType.objects.get(name="T4").pk: Sums(samples=1)}, timezone.now()
    for days in range(0, 20 * 365, 100):
        rollups_add(cluster=lab.cluster, at=now + timedelta(days=days), by_type=by_type)
        rollups_add(cluster=lab.cluster, at=now + timedelta(days=days, minutes=1), by_type=by_type)
    sample_at(lab, 0)
    rollups_prune(cluster=lab.cluster, now=now + timedelta(days=days))
    counts = dict(Rollup.objects.values_list("span_seconds").annotate(Count("pk")))
    assert counts == {tier.seconds: tier.retention.days // 100 + 1 for tier in TIERS}
    assert sum(tier.retention // tier.span + 1 for tier in TIERS) == 5001  # The docs give this figure.

    sample_at(lab, (days + 6 * 366) * 24 * 60)
    assert Rollup.objects.count() == len(TIERS)


def test_a_node_is_listed_once_it_has_been_idle_for_long_enough(lab):
    lab.load(node("down", ready=False), node("plain", None, pool=None), pod("busy", "n1", gpu=1))
    sample_at(lab, *range(0, 55, 9))
    assert (idle(lab, 55), idle(lab, 55, hours=1)) == (["n2"], [])
    sample_at(lab, 63)
    assert idle(lab, 63, hours=1) == ["n2"]
    assert [lab.get(path, "manager").status_code for path in ("/usage/idle-nodes", "/usage/idle-nodes.csv")] == [
        403
    ] * 2

    assert idle(lab, 90) == []  # No sample has been taken since.
    sample_at(lab, 90)
    assert (idle(lab, 90), idle(lab, 90, hours=1)) == (["n2"], [])


def test_a_job_between_two_samples_ends_a_nodes_idleness(lab):
    sample_at(lab, 0)
    job = lab.run_until(lab.submit(1, command="true"), "succeeded")
    sample_at(lab, 1)
    assert job["state"] == "succeeded"
    assert len(idle(lab, 1)) == 1
