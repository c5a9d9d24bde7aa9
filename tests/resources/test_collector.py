"""Tests the collector while it watches a cluster on its own threads."""

import threading
import time
from datetime import timedelta

import pytest
import yaml
from django.db import transaction
from django.utils import timezone

from core.tasks import Task
from kube import informer, labels
from kube.client import Connection
from kube.limits import LimitListing
from kube.store import ObjectStore
from resources.collector import poller, watcher
from resources.collector.storage import NodeWriter
from resources.models import Cluster, DeviceType, Inventory, Node, ReconcileRequest, TaskState, installation_key
from resources.reconcile_requests import ALL_ATTEMPTS, reconcile_requests_delete, reconcile_requests_list
from runner.execution import long_running_tasks, run_task
from sandbox import Sandbox
from sandbox.apiserver.routes import Routes
from sandbox.apiserver.store import Store
from sandbox.credentials import write_kubeconfig, write_private
from sandbox.loopback import HOST, LoopbackServer, Reply
from tests.support import chart
from tests.support.cluster_objects import GPU, NPU, ascend_node, chip_list, node, pod
from tests.support.lab import codes, later, object_path
from tests.support.processes import wait_until
from tests.support.proxies import FaultProxy, refusal

pytestmark = pytest.mark.slow

PODS = "/api/v1/namespaces/others/pods"
AT_ONCE = {"gracePeriodSeconds": 0}


@pytest.fixture(autouse=True)
def short_timers(transactional_db, monkeypatch):
    monkeypatch.setattr(informer, "WATCH_SECONDS", 1)
    monkeypatch.setattr(informer, "MIN_BACKOFF_SECONDS", 0.05)
    monkeypatch.setattr(watcher, "CHECK_SECONDS", 0.05)
    monkeypatch.setattr(watcher, "REFRESH_SECONDS", 0.1)
    yield
    long_running_tasks.stop()


def soon(condition):
    assert wait_until(condition, 30, pause=0.02)


def inventory():
    return Inventory.objects.first() or Inventory()


def in_use():
    return {row.name: row.requested.get(GPU, 0) for row in Node.objects.all()}


def start(lab):
    """Replaces the lab's stepped collector with one that runs on its own thread and timers."""
    lab.stop_watching()
    run_task(Task.WATCH, lab.cluster.pk)
    soon(lambda: inventory().watched)


def await_sync():
    now = timezone.now()
    soon(lambda: inventory().collected_at > now)


def test_only_what_changed_is_written_and_a_quiet_cluster_stays_fresh(lab):
    lab.api.load([node("a"), node("b"), node("c")])
    start(lab)
    first = inventory()
    assert (in_use(), DeviceType.objects.get().name) == ({"a": 0, "b": 0, "c": 0}, "T4")

    lab.api.load([pod("p", "a", gpu=3)])
    soon(lambda: in_use()["a"] == 3)
    second = inventory()
    assert [row.name for row in Node.objects.filter(revision__gt=first.revision)] == ["a"]
    assert (second.version != first.version, second.layout) == (True, first.layout)

    beat = {"type": "Ready", "status": "True", "lastHeartbeatTime": "2026-01-01T00:00:00Z"}
    lab.api.patch("/api/v1/nodes/b/status", {"status": {"conditions": [beat]}})
    await_sync()
    assert inventory().version == second.version

    lab.api.delete("/api/v1/nodes/c")
    lab.api.patch(f"{PODS}/p/status", {"status": {"phase": "Succeeded"}})
    soon(lambda: in_use() == {"a": 0, "b": 0})
    assert inventory().layout != second.layout


def test_device_types_are_discovered_for_nodes_and_types_but_not_for_pods(lab, monkeypatch):
    runs, discover = [], watcher.device_types_discover
    monkeypatch.setattr(watcher, "device_types_discover", lambda nodes: runs.append(nodes) or discover(nodes))
    start(lab)
    lab.api.load([node("a")])
    soon(DeviceType.objects.exists)
    DeviceType.objects.all().delete()
    soon(DeviceType.objects.exists)
    await_sync()
    runs.clear()
    lab.api.load([pod("p", "a", gpu=3)])
    await_sync()
    assert (in_use(), runs) == ({"a": 3}, [])


def test_free_chips_follow_the_device_plugins_config_map(lab):
    start(lab)
    info = {"DeviceInfoCfg": f'{{"DeviceInfo": {{"DeviceList": {{"{NPU}": "{chip_list([4, 5])}"}}}}}}'}
    config_map = {"kind": "ConfigMap", "metadata": {"name": "mindx-dl-deviceinfo-a", "namespace": "kube-system"}}
    lab.api.load([ascend_node("a", range(8))])
    soon(lambda: Node.objects.filter(free_chips=list(range(8))).exists())
    lab.api.load([{**config_map, "data": info}])
    soon(lambda: Node.objects.get().free_chips == [4, 5])


def test_this_installations_jobs_and_pods_get_reconcile_requests_bound_or_not(lab):
    def marked(item, job, installation=None):
        marks = {labels.INSTALLATION: installation or installation_key(), labels.JOB: str(job), labels.ATTEMPT: "1"}
        return {**item, "metadata": {**item["metadata"], "labels": marks}}

    lab.load(node("a"))
    job_id = lab.start()
    lab.api.load([marked(pod("ended", "a", phase="Failed"), 91)])
    start(lab)
    requests = reconcile_requests_list(cluster_id=lab.cluster.pk)
    assert set(requests.values()) == {ALL_ATTEMPTS}
    reconcile_requests_delete(ids=requests)
    lab.api.load([marked(pod("theirs", "a"), 92, "another"), marked(pod("unbound", "", phase="Pending"), 93)])
    lab.api.delete(f"{PODS}/ended")
    lab.api.patch(f"{object_path(lab.volcano_jobs()[job_id])}/status", {"status": {"state": {"phase": "Aborted"}}})
    await_sync()
    assert set(reconcile_requests_list(cluster_id=lab.cluster.pk).values()) == {"91-1", "93-1", f"{job_id}-1"}


def test_polling_rests_while_the_cluster_is_watched_and_takes_over_after(lab, monkeypatch):
    start(lab)
    with monkeypatch.context() as patch:
        patch.setattr(poller, "list_cluster", pytest.fail)
        lab.collect()
    long_running_tasks.stop()
    assert (inventory().watched, TaskState.objects.get(name="watch").leased_until) == (False, None)
    lab.load(node("a"))
    assert in_use() == {"a": 0}


def test_a_collector_that_lost_its_lease_writes_nothing_and_another_takes_over(lab):
    lab.api.load([node("a")])
    start(lab)
    run_task(Task.WATCH, lab.cluster.pk)
    assert len(long_running_tasks.threads) == 1

    TaskState.objects.filter(name="watch").update(holder="another")
    lab.api.load([pod("p", "a", gpu=3)])
    soon(lambda: not long_running_tasks.threads)
    assert (in_use(), inventory().watched) == ({"a": 0}, True)  # It does not even write that it has stopped.

    TaskState.objects.filter(name="watch").update(leased_until=timezone.now() - timedelta(seconds=1))
    run_task(Task.WATCH, lab.cluster.pk)
    soon(lambda: in_use() == {"a": 3})


def test_it_follows_a_new_kubeconfig_and_ends_with_its_cluster(transactional_db, tmp_path):
    with (
        Sandbox(tmp_path / "one", items=[node("a")], threads=False) as one,
        Sandbox(tmp_path / "two", items=[node("b")], threads=False) as two,
    ):
        cluster = Cluster.objects.create(name="main", kubeconfig=str(one.kubeconfig))
        run_task(Task.WATCH, cluster.pk)
        soon(lambda: in_use() == {"a": 0})
        Cluster.objects.update(kubeconfig=str(two.kubeconfig))
        soon(lambda: in_use() == {"b": 0})
        write_private(two.kubeconfig, one.kubeconfig.read_bytes())
        soon(lambda: in_use() == {"a": 0})
        cluster.delete()
        soon(lambda: not long_running_tasks.threads)


def test_the_health_probe_outlives_any_error(lab, monkeypatch):
    pages, faults = Connection.pages, [OSError("the token cannot be read")]

    def fail_once(self, kind, **options):
        if options.get("size") == 1 and faults:
            raise faults.pop()
        return pages(self, kind, **options)

    monkeypatch.setattr(Connection, "pages", fail_once)
    start(lab)
    assert not faults


def test_a_resync_mends_what_was_missed(lab, monkeypatch):
    monkeypatch.setattr(watcher, "RESYNC_SECONDS", 0.3)
    monkeypatch.setattr(ObjectStore, "put", lambda *args, **options: False)
    lab.api.load([node("a"), node("b")])
    start(lab)
    lab.api.load([pod("p", "a", gpu=3)])
    lab.api.delete("/api/v1/nodes/b")
    soon(lambda: in_use() == {"a": 3})


def test_rows_that_polling_wrote_meanwhile_are_compared_again(lab):
    lab.api.load([node("a")])
    start(lab)
    with transaction.atomic():
        polled = Inventory.objects.select_for_update().get()
        NodeWriter().store(polled, {}, (0, {}), LimitListing())
        polled.save()
    soon(lambda: in_use() == {"a": 0})


def test_a_cluster_that_is_restored_from_a_backup_is_listed_again(transactional_db, tmp_path):
    def routes(revision, *items):
        store = Store()
        store.restore({"revision": revision, "objects": {"nodes": items}})
        store.changes_after = lambda kind, seen, wait: (time.sleep(wait) or [], seen)  # A real server just waits.
        return Routes(store, "token").answer

    server = LoopbackServer(routes(100, node("a")))
    server.start()
    try:
        write_kubeconfig(tmp_path / "config", server=f"http://{HOST}:{server.port}", token="token")
        run_task(Task.WATCH, Cluster.objects.create(name="main", kubeconfig=str(tmp_path / "config")).pk)
        soon(lambda: in_use() == {"a": 0})
        server.answer = routes(50, node("b"))
        soon(lambda: in_use() == {"b": 0})
    finally:
        server.stop()


@pytest.fixture
def proxy(real_lab, control_plane, tmp_path):
    """Berth goes through it to the real API server, with only the chart's rights."""
    token = yaml.safe_load(chart.account_in(control_plane).read_text())["users"][0]["user"]["token"]
    authority = yaml.safe_load(control_plane.kubeconfig.read_text())["clusters"][0]["cluster"]["certificate-authority"]
    with FaultProxy(control_plane.url, authority) as proxy:
        write_kubeconfig(tmp_path / "kubeconfig", server=proxy.url, token=token)
        real_lab.set_cluster(kubeconfig=str(tmp_path / "kubeconfig"))
        yield proxy


def watches(request, plural):
    return request.flag("watch") and request.parts[-1] == plural


@pytest.mark.controlplane
def test_a_real_api_server_is_followed_through_a_410(real_lab, proxy):
    lab, expired = real_lab, threading.Event()
    lab.api.load([node("a")])
    start(lab)
    lab.api.load([pod("p", "a", gpu=3)])
    soon(lambda: in_use() == {"a": 3})

    def from_long_ago(request, forward):
        if watches(request, "jobs") and not expired.is_set():  # A new server still remembers the pods from version 1.
            request.query["resourceVersion"] = "1"
            expired.set()
        return forward()

    ReconcileRequest.objects.all().delete()
    proxy.fault = from_long_ago
    lab.api.delete(f"{PODS}/p", AT_ONCE)
    soon(ReconcileRequest.objects.filter(attempt_key=ALL_ATTEMPTS).exists)
    await_sync()
    assert in_use() == {"a": 0}


@pytest.mark.controlplane
def test_a_stalled_pod_watch_is_not_synced_and_an_unreachable_cluster_goes_stale(real_lab, proxy, monkeypatch):
    monkeypatch.setattr(informer, "READ_TIMEOUT_SECONDS", 1.3)
    lab, silenced, over = real_lab, [], threading.Event()
    lab.load(node("a"))
    start(lab)

    def silence(request, forward):
        if not watches(request, "pods"):
            return forward()
        silenced.append(timezone.now())
        return Reply(200, (b"" for _ in range(1) if over.wait(30)))

    proxy.fault = silence
    soon(lambda: silenced)
    lab.api.load([pod("p", "a", gpu=3)])
    soon(lambda: len(silenced) > 1)  # Meanwhile the other watches have synced.
    assert (in_use(), inventory().collected_at < silenced[0]) == ({"a": 0}, True)

    proxy.fault = lambda request, forward: refusal(503)
    with later(61):
        lab.collect()
        assert (inventory().watched, inventory().error) == (False, "the drill says no")
        assert codes(lab.forecast(1)) == ["inventory_stale"]
    proxy.fault = None
    over.set()
    soon(lambda: in_use() == {"a": 3} and not inventory().error)
