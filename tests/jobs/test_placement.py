"""Each constraint changes the forecast, and the job then runs where the forecast said."""

import pytest

from jobs.models import ProjectPolicy
from resources.models import DeviceType
from tests.support.cluster_objects import node, pod
from tests.support.lab import codes

RACK = "example.com/rack"


def get_nodes(lab, job_id, role="worker"):
    return sorted(worker["node"] for worker in lab.job(job_id)["attempts"][-1]["workers"] if worker["role"] == role)


@pytest.fixture
def racks(lab):
    layout = {"a": "1", "b": "1", "c": "2", "d": "2", "e": "2"}
    lab.load(*(node(name, labels={RACK: rack}) for name, rack in layout.items()), node("unracked"), rule="flexible")


def test_a_node_selector(lab, racks):
    assert get_nodes(lab, lab.start(8, 3, nodeSelector={RACK: "2"})) == ["c", "d", "e"]
    assert codes(lab.forecast(1, nodeSelector={RACK: "2"})) == ["devices_busy"]
    assert codes(lab.forecast(1, nodeSelector={"gpuType": "A100"})) == ["never_fits"]


def test_nodes_to_avoid(lab, racks):
    assert get_nodes(lab, lab.start(1, 2, avoidNodes=["a", "b", "c", "d"])) == ["e", "unracked"]
    assert codes(lab.forecast(1, 3, avoidNodes=["a", "b", "c", "d"])) == ["never_fits"]


def test_all_nodes_in_one_rack(lab, racks):
    assert get_nodes(lab, lab.start(8, 2, topologyKey=RACK)) == ["a", "b"], "the rack with least to spare"
    lab.load(pod("p", "c", gpu=1))
    assert lab.forecast(8, 3)["verdict"] == "starts_now"
    message = lab.forecast(8, 3, topologyKey=RACK)["reasons"][0]["message"]
    assert message == "No one example.com/rack has 3 nodes with 8 GPUs free. The best has 2."
    assert codes(lab.forecast(8, 4, topologyKey=RACK)) == ["never_fits"]


def test_a_granted_toleration(lab):
    lab.load(node("a", taints=["example.com/reserved"]))
    ProjectPolicy.objects.create(project=lab.project, tolerations=["example.com/reserved"])
    assert codes(lab.forecast(1)) == ["nodes_unavailable"]
    assert get_nodes(lab, lab.start(tolerations=["example.com/reserved"])) == ["a"]


def test_a_device_types_own_tolerations_and_extra_resources(lab):
    with_card = node("b", taints=["sku"])
    for amounts in ("capacity", "allocatable"):
        with_card["status"][amounts]["rdma/hca"] = "1"
    lab.load(node("a"), with_card)
    DeviceType.objects.update(extra_resources={"rdma/hca": 1}, tolerations=["sku"])
    job_id = lab.start()
    assert (
        get_nodes(lab, job_id),
        lab.pods(job_id)[0]["spec"]["containers"][0]["resources"]["limits"]["rdma/hca"],
    ) == (
        ["b"],
        "1",
    )
    assert [reason["details"]["resource"] for reason in lab.forecast(1)["reasons"]] == ["rdma/hca"]


def test_parameter_servers_are_counted_and_placed(lab):
    lab.load(node("a"), node("b"), pod("p", "b", cpu=60), rule="flexible")
    job = {"framework": "tensorflow", "cpu": "10", "parameterServers": 1}
    assert codes(lab.forecast(8, 2, **job, parameterServerCpu="73")) == ["never_fits"]
    assert codes(lab.forecast(8, 2, **job, parameterServerCpu="62")) == []
    assert codes(lab.forecast(8, 2, **{**job, "parameterServers": 2}, parameterServerCpu="4")) == ["cpu_or_memory_busy"]
    job_id = lab.start(8, 2, **job, parameterServerCpu="62")
    assert (get_nodes(lab, job_id), get_nodes(lab, job_id, "ps")) == (["a", "b"], ["a"])
    assert lab.get("/quotas").json()["results"][0]["caps"]["cpuMillisUsed"] == 82_000
