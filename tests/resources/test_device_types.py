import re

import pytest

from resources.devices.vendors import VENDORS, no_device_variables
from resources.models import DeviceType
from tests.support.cluster_objects import GPU, NPU, node
from tests.support.lab import codes, job_body

PRODUCT = "nvidia.com/gpu.product"


def listed_types(lab):
    return lab.get("/inventory", "admin").json()


def members(lab):
    return {name: [each["nodeName"] for each in found["detail"]] for name, found in listed_types(lab).items()}


def card(name, product, devices=8, **labels):
    return node(name, devices, pool=None, labels={PRODUCT: product, **labels})


@pytest.mark.parametrize(
    ("resource", "labels", "name", "kind", "memory"),
    [
        (GPU, {PRODUCT: "Tesla-T4", "nvidia.com/gpu.memory": "15360"}, "Tesla-T4", "gpu", 15360),
        (GPU, {PRODUCT: "Tesla-T4", "gpuType": "nvidia_gpu_amd64_T4"}, "nvidia_gpu_amd64_T4", "gpu", None),
        (GPU, {"cloud.google.com/gke-accelerator": "nvidia-l4"}, "nvidia-l4", "gpu", None),
        (GPU, {"karpenter.k8s.aws/instance-gpu-name": "a10g"}, "a10g", "gpu", None),
        (
            GPU,
            {"aliyun.accelerator/nvidia_name": "A10", "aliyun.accelerator/nvidia_mem": "23028MiB"},
            "A10",
            "gpu",
            23028,
        ),
        (GPU, {"kubernetes.azure.com/accelerator": "nvidia"}, "nvidia-gpu", "gpu", None),
        ("amd.com/gpu", {"amd.com/gpu.product-name": "MI210", "amd.com/gpu.vram": "64G"}, "MI210", "gpu", 65536),
        ("huawei.com/Ascend910", {"node.kubernetes.io/npu.chip.name": "910B3"}, "Ascend910B3", "npu", None),
        ("huawei.com/Ascend310P", {}, "huawei-Ascend310P", "npu", None),
        (NPU, {"gpuType": "huawei_npu_arm64"}, "huawei_npu_arm64", "npu", None),
        (NPU, {}, "huawei-NPU", "npu", None),
        ("cambricon.com/mlu", {"Model": "MLU370-X8"}, "MLU370-X8", "npu", None),
        ("hygon.com/dcu", {"hygon.com/dcu": "true"}, "hygon-dcu", "gpu", None),
        ("habana.ai/gaudi", {"habana.ai/device.type": "gaudi2"}, "gaudi2", "npu", None),
    ],
)
def test_types_are_discovered(lab, resource, labels, name, kind, memory):
    lab.load(node("a", pool=None, resource=resource, labels=labels))
    found = {
        key: (t["deviceStr"], t["kind"], t["deviceMemoryMib"], t["sliced"]) for key, t in listed_types(lab).items()
    }
    assert found == {name: (resource, kind, memory, False)}


def test_models_match_exactly_never_by_substring(lab):
    lab.load(card("l40", "L40"), card("a100", "A100"), card("a10", "A10", 1))
    assert members(lab) == {"A10": ["a10"], "A100": ["a100"], "L40": ["l40"]}
    assert codes(lab.forecast(1, deviceType="L4")) == ["device_type_not_allowed"]
    assert codes(lab.forecast(2, deviceType="A10")) == ["size_not_offered"]


@pytest.mark.parametrize(
    ("sliced", "name"),
    [
        (card("s", "A100-SHARED", 32), "A100-SHARED"),
        (card("s", "A100-MIG-1g.5gb", 56), "A100-MIG-1g.5gb"),
        (card("s", "A100", 32, **{"nvidia.com/gpu.replicas": "4"}), "A100-SHARED"),
        (card("s", "A100", 20, **{"nvidia.com/gpu.count": "2"}), "A100-SHARED"),
        (card("s", "A100", 7, **{"cloud.google.com/gke-gpu-partition-size": "1g.5gb"}), "A100-MIG-1g.5gb"),
        (node("s", 7, pool="A100", resource="nvidia.com/mig-1g.5gb"), "A100-MIG-1g.5gb"),
        (node("s", 32, pool="A100", resource="nvidia.com/gpu.shared"), "A100-SHARED"),
    ],
)
@pytest.mark.parametrize("declared", [False, True])
def test_slices_are_their_own_type(lab, sliced, name, declared):
    if declared:
        DeviceType.objects.create(name="A100", resource=GPU)
    lab.load(card("whole", "A100"), sliced)
    assert members(lab) == {"A100": ["whole"], name: ["s"]}
    assert [found["sliced"] for found in listed_types(lab).values()] == [False, True]


def test_a_declared_type_takes_its_nodes_from_discovery(lab):
    lab.load(card("a", "Tesla-T4"), card("b", "Tesla-T4", rack="1"))
    DeviceType.objects.create(name="fast", resource=GPU, node_selector={"rack": "1"})
    assert members(lab) == {"Tesla-T4": ["a"], "fast": ["b"]}


def test_an_unknown_accelerator_can_be_declared(lab):
    DeviceType.objects.create(name="tpu", resource="example.com/tpu")
    lab.load(node("a", 4, pool=None, resource="example.com/tpu"))
    assert members(lab) == {"tpu": ["a"]}


def test_each_type_has_one_architecture(lab):
    arm = {"kubernetes.io/arch": "arm64"}
    lab.load(card("a", "H100"), card("b", "H100", **arm), node("c", None, pool=None, labels=arm))
    found = {name: each["architecture"] for name, each in listed_types(lab).items()}
    assert found == {"H100": "amd64", "H100-arm64": "arm64", "cpu-arm64": "arm64"}


def test_the_cpu_only_type_runs_jobs_without_devices(lab):
    lab.load(node("gpu"), node("plain", None, pool=None))
    choices = lab.get("/choices", project="vision", deviceType="cpu-amd64").json()
    assert choices["regular"]["choices"] == [{"devices": 0, "verdict": "starts_now"}]
    assert choices["distributed"]["reason"]["code"] == "no_devices"
    assert lab.job(lab.start(0, deviceType="cpu-amd64"))["attempts"][0]["workers"][0]["node"] == "plain"


@pytest.mark.parametrize("vendor", VENDORS, ids=lambda vendor: vendor.domain)
def test_a_vendors_entry_keeps_users_from_setting_its_variables(lab, vendor):
    lab.load(node("a"))
    assert re.escape(vendor.domain) in vendor.whole
    assert vendor.visibility_variables
    for name in vendor.visibility_variables:
        assert lab.post("/jobs", job_body(env={name: "all"})).status_code == 400
        assert no_device_variables("").get(name) == vendor.no_device_value
        assert name not in no_device_variables(f"{vendor.domain}/device")
