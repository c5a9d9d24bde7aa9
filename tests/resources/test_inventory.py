"""Tests what the collector stores, as GET /inventory shows it."""

from datetime import timedelta

import pytest
import time_machine
from django.utils import timezone

from kube.client import connect
from kube.store import list_cluster
from resources.collector.poller import inventory_store
from resources.models import DeviceType, Inventory, Node
from tests.support.cluster_objects import GPU, container, node, pod
from tests.support.lab import codes


def listed_nodes(lab, device_type="T4"):
    return {each["nodeName"]: each for each in lab.get("/inventory").json()[device_type]["detail"]}


def free(lab):
    return {name: each["allocatable"] for name, each in listed_nodes(lab).items()}


def test_a_node_whose_only_card_is_taken_has_none_free(lab):
    lab.load(node("a", 1), pod("p", "a", gpu=1))
    assert free(lab) == {"a": 0}


def test_cpu_memory_and_pod_slots_are_counted(lab):
    lab.load(node("a"), pod("p", "a", gpu=3, cpu="1500m", memory="6Gi"))
    got = listed_nodes(lab)["a"]
    assert (got["capacity"], got["inUse"], got["allocatable"]) == (8, 3, 5)
    assert (got["freeCpuMillis"], got["freeMemoryBytes"], got["freePodSlots"]) == (70500, 250 * 2**30, 109)


def test_unhealthy_cards_and_an_empty_model_label(lab):
    blank = node("blank", 0, pool=None, labels={"nvidia.com/gpu.product": "", "gpuType": ""})
    lab.load(node("sick", healthy=0), pod("p", "sick", gpu=2), blank, node("well"))
    assert (listed_nodes(lab)["sick"]["unhealthy"], free(lab)) == (8, {"sick": 0, "well": 8})
    assert {name: each["kind"] for name, each in lab.get("/inventory").json().items()} == {
        "T4": "gpu",
        "cpu-amd64": "cpu",
    }


def test_quantities_in_other_spellings(lab):
    lab.load(node("a", "8000m", cpu="7.2e1", memory="0.25Ti", pods="1k"), pod("p", "a", gpu="2e0"))
    got = listed_nodes(lab)["a"]
    assert (got["allocatable"], got["cpuMillis"], got["memoryBytes"], got["podSlots"]) == (6, 72000, 2**38, 1000)


@pytest.mark.parametrize("resource", ["memory", GPU])
def test_an_unreadable_quantity_excludes_only_its_node(lab, resource):
    lab.load(node("a"), node("b"))
    lab.api.patch(
        "/api/v1/nodes/a/status", {"status": {key: {resource: "lots"} for key in ("capacity", "allocatable")}}
    )
    lab.collect()
    assert free(lab) == {"a": 0, "b": 8}
    assert "'lots' is not a quantity" in listed_nodes(lab)["a"]["unavailable"]["message"]


def test_a_foreign_taint_a_dead_node_and_another_namespace(lab):
    lab.load(node("a", taints=["example.com/repair"]), node("b", ready=False), node("c"), pod("p", "c", gpu=3))
    assert lab.get("/inventory").json()["T4"]["allocatable"] == 5
    assert [each["unavailable"] for each in listed_nodes(lab).values()] == [
        {"code": "tainted", "message": "The node is tainted: example.com/repair."},
        {"code": "not_ready", "message": "The node is not ready."},
        None,
    ]


def test_a_taint_named_after_the_resource_is_tolerated(lab):
    lab.load(node("a", taints=[GPU]))
    assert lab.job(lab.start(8))["attempts"][0]["workers"][0]["node"] == "a"


def test_a_cordoned_node_shows_what_runs_and_nothing_free(lab):
    lab.load(node("a", cordoned=True), pod("p", "a", gpu=2))
    got = listed_nodes(lab)["a"]
    assert (got["inUse"], got["allocatable"], got["unavailable"]["code"]) == (2, 0, "cordoned")


def init(*containers, **more):
    return {"initContainers": list(containers), **more}


@pytest.mark.parametrize(
    ("holder", "gpus", "cpus"),
    [
        (pod("p", "a", phase="Succeeded", gpu=4, cpu=4), 0, 0),
        (pod("p", "a", phase="Failed", gpu=4, cpu=4), 0, 0),
        (pod("p", "a", phase="Pending", gpu=4, cpu=4), 4, 4),
        (pod("p", "a", phase="Unknown", gpu=4, cpu=4), 4, 4),
        (pod("p", "", phase="Pending", gpu=4, cpu=4), 0, 0),
        (pod("p", "a", gpu=1, cpu=6, spec=init(container("i", gpu=3, cpu=2))), 3, 6),
        (pod("p", "a", gpu=1, cpu=1, spec=init(container("s", restart="Always", gpu=1, cpu=2))), 2, 3),
        (pod("p", "a", cpu=1, spec=init(container("s", restart="Always", cpu=2), container("i", cpu=4))), 0, 6),
        (pod("p", "a", cpu=1, spec=init(container("i", cpu=4), container("s", restart="Always", cpu=2))), 0, 4),
        (pod("p", "a", cpu=1, spec={"overhead": {"cpu": "1"}}), 0, 2),
        (pod("p", "a", gpu=2, cpu=1, spec={"resources": {"requests": {"cpu": "5"}}}), 2, 5),
    ],
    ids=[
        *("finished", "evicted", "bound", "unknown", "unbound", "init", "sidecar"),
        *("sidecar before init", "sidecar after init", "overhead", "pod-level"),
    ],
)
def test_pods_count_as_the_scheduler_counts_them(lab, holder, gpus, cpus):
    lab.load(node("a"), holder)
    got = listed_nodes(lab)["a"]
    assert (got["inUse"], 72 - got["freeCpuMillis"] / 1000) == (gpus, cpus)


def test_a_terminating_pod_still_holds_its_cards(lab):
    lab.load(node("a"), pod("p", "a", gpu=4))
    lab.api.delete("/api/v1/namespaces/others/pods/p")
    lab.collect()
    assert free(lab) == {"a": 4}


def test_nodes_join_change_and_leave(lab):
    lab.load(node("a"), node("b"))
    lab.api.delete("/api/v1/nodes/a")
    lab.api.patch("/api/v1/nodes/b/status", {"status": {"allocatable": {GPU: "6"}}})
    lab.load(node("c", 4))
    assert free(lab) == {"b": 6, "c": 4}


def test_a_quiet_cluster_keeps_its_version(lab):
    lab.load(node("a"))
    before = Inventory.objects.get()
    lab.collect()
    after = Inventory.objects.get()
    assert (after.version, after.collected_at > before.collected_at) == (before.version, True)


def test_a_slow_collector_cannot_overwrite_a_later_listing(lab):
    began, empty = timezone.now(), list_cluster(connect(lab.cluster.kubeconfig), installation="")
    lab.load(node("a"))
    inventory_store(cluster=lab.cluster, listing=empty, began=began)
    assert Node.objects.count() == 1


def test_a_failed_collection_keeps_the_inventory_and_ages_it(lab):
    lab.load(node("a"))
    reachable = lab.cluster.kubeconfig
    lab.set_cluster(kubeconfig="/nowhere/kubeconfig")
    lab.collect()
    assert (free(lab), lab.forecast(8)["verdict"]) == ({"a": 8}, "starts_now")
    assert "/nowhere/kubeconfig" in Inventory.objects.get().error

    with time_machine.travel(timezone.now() + timedelta(seconds=61)):
        answer, job_id = lab.forecast(8), lab.submit(8)
        lab.step()
        assert (answer["verdict"], codes(answer)) == ("unknown", ["inventory_stale"])
        assert (lab.get("/inventory").json()["T4"]["stale"], lab.states(job_id)) == (True, ["queued"])
        lab.set_cluster(kubeconfig=reachable)
        lab.run_until(job_id, "running")


def test_only_open_types_are_shown(lab):
    lab.load(node("a"), node("b", pool="A100"))
    lab.set_quota(1, project="speech", device_type="A100")
    assert list(lab.get("/inventory", "outsider").json()) == ["A100"]
    assert list(lab.get("/inventory", "admin").json()) == [each.name for each in DeviceType.objects.all()]
