"""Limits are watched or polled like the rest of the inventory, and Berth runs without those that it cannot read."""

from contextlib import contextmanager

import pytest

from core.cache_versions import Topic, local_write_count
from jobs.scheduler import published
from kube.client import Connection
from kube.errors import error_for
from resources.models import ClusterLimit, DeviceType
from resources.snapshot import load_inventory, load_inventory_snapshot
from tests.cluster_limits.objects import GPUS, NAMESPACE, limit_range, messages, move, neighbour, queue, quota
from tests.support.cluster_objects import GPU, node
from tests.support.collector import _TappedConnection
from tests.support.lab import codes

QUOTA = f"/api/v1/namespaces/{NAMESPACE}/resourcequotas/site-limit"


@pytest.fixture(params=["watched", "polled"])
def either_lab(request, lab):
    if request.param == "polled":
        lab.stop_watching()
    return lab


def test_each_change_shows_in_the_next_forecast(either_lab):
    lab = either_lab

    def codes_after(change, *arguments):
        change(*arguments)
        lab.collect()
        lab.work("admit")  # The forecast must not depend on whether a plan has been published.
        return codes(lab.forecast(4))

    lab.load(node("a"))
    assert codes_after(lab.api.load, [quota({GPUS: 2})]) == ["over_quota"]
    assert codes_after(lab.api.patch, QUOTA, {"spec": {"hard": {GPUS: "5"}}}) == []
    lab.load(neighbour("waiting", "", gpu=2))
    assert codes(lab.forecast(4)) == ["quota_in_use"]
    assert codes_after(lab.api.delete, f"/api/v1/namespaces/{NAMESPACE}/pods/waiting") == []
    assert codes_after(lab.api.patch, QUOTA, {"spec": {"hard": {GPUS: "0"}}}) == ["over_quota"]
    assert codes_after(lab.api.delete, QUOTA) == []
    assert not ClusterLimit.objects.filter(kind="ResourceQuota").exists()


@pytest.mark.parametrize("status", [403, 404, 503])
def test_limits_that_cannot_be_read_give_a_note_and_stop_no_job(either_lab, monkeypatch, status):
    lab, real_open = either_lab, Connection.open

    @contextmanager
    def failing_open(connection, method, path, *arguments, **options):
        if method == "GET" and path.endswith(("/limitranges", "/runtimeclasses", "/queues")):
            raise error_for(status, "no")
        with real_open(connection, method, path, *arguments, **options) as reply:
            yield reply

    monkeypatch.setattr(Connection, "open", failing_open)
    monkeypatch.setattr(_TappedConnection, "_open", failing_open)
    lab.load(node("a"), queue("team"), quota({GPUS: 2}))
    move(queue="team")
    forecast = lab.forecast(2)
    assert forecast["verdict"] == "starts_now"
    assert "may not count their limits: LimitRange, Queue." in messages(forecast, "notes")
    assert codes(lab.forecast(3)) == ["over_quota"]
    DeviceType.objects.update(runtime_class="kata")
    assert "LimitRange, Queue, RuntimeClass." in messages(lab.forecast(2), "notes")


def test_changes_in_other_teams_namespaces_leave_the_plan_and_the_index_as_they_are(lab):
    lab.load(node("a"), quota({GPUS: 2}))
    before = list(map(local_write_count, Topic)), load_inventory_snapshot(load_inventory(lab.cluster)).limits
    lab.load(quota({GPUS: 4}, namespace="others"), neighbour("p", "a", namespace="others", gpu=1))
    assert list(map(local_write_count, Topic)) == before[0]
    assert load_inventory_snapshot(load_inventory(lab.cluster)).limits is before[1]
    move(namespace="others")
    assert lab.forecast(4)["reasons"][0]["details"]["used"] == 1


def test_a_plan_that_may_lag_does_not_lag_behind_a_new_limit(lab, monkeypatch):
    monkeypatch.setattr(published, "_JOBS_PER_SECOND_OF_LAG", 0.01)
    lab.load(node("a"))
    lab.start(3)
    lab.work("admit")
    lab.load(quota({GPUS: 4}))
    assert lab.job(lab.submit(2))["forecast"]["verdict"] == "will_queue"


def test_unreadable_amounts_and_a_loop_of_parents_do_no_harm(lab):
    loop = queue("team", parent="lab", capability={GPU: "many", "cpu": "1e40"}), queue("lab", parent="team")
    lab.load(node("a"), *loop, queue("below", parent="lab"), quota({GPUS: "1e40"}))
    move(queue="below")
    assert lab.forecast(8)["verdict"] == "starts_now"


def test_the_admin_lists_the_limits_that_apply_to_projects(lab, client):
    others = quota({GPUS: 9}, "unrelated", "others"), queue("plain")
    own = quota({GPUS: 4, "memory": "1Ti"}), limit_range(max={"cpu": "500m"}), neighbour("p", "a", gpu=1)
    lab.load(node("a"), queue("serving", guarantee={GPU: "2"}), *own, *others)
    client.force_login(lab.user("admin"))
    page = client.get("/admin/resources/clusterlimit/").content.decode()
    assert all(text in page for text in (f"{GPUS}: 4", "requests.memory: 1Ti", "max cpu: 500m", "serving", "vision"))
    assert not any(text in page for text in ("unrelated", ">plain<"))
