"""Builds the demo cluster's nodes, and the external pods that run on them at the start."""

import json
from collections.abc import Sequence

from sandbox.cards import VolcanoVgpu
from sandbox.chips import ALL_CHIPS, APULIS_NPU, ASCEND_910, chip_address, chip_annotations, format_chips
from sandbox.objects import Json, timestamp

GPU = "nvidia.com/gpu"
NPU = APULIS_NPU
DISK = "ephemeral-storage"
EXTERNAL_POD_LABEL = "sandbox.berth/neighbour"

# External pods come and go only on these nodes, which leaves a100-09 to a100-12 to Berth's users.
SHARED_NODES = tuple(f"a100-{number:02}" for number in range(1, 7))
CORDONED_NODE = "a100-07"
NODE_WITH_A_BAD_CARD = "a100-08"
SLOTS_PER_CARD = 10
# A node may advertise at most 60000 units of card memory, and four A10s have 98304 MiB.
A10_MEMORY_FACTOR = 2
EXTERNAL_WORKLOADS = (
    ("speech", "asr-finetune"),
    ("robotics", "policy-rollout"),
    ("genomics", "fold-predict"),
    ("search", "ranker-train"),
)


def demo_items() -> list[Json]:
    cpu_only = [make_node("cpu-01", cpu=64), make_node("cpu-02", cpu=64)]
    return [*_atlas(), *_ascend_910(), *_gtx(), *_a100(), *_t4(), *_shared_a10(), *cpu_only]


def make_node(
    name: str,
    devices: int = 0,
    *,
    resource: str = GPU,
    cpu: int = 64,
    memory_gib: int = 256,
    arch: str = "amd64",
    labels: dict[str, str] | None = None,
) -> Json:
    """Builds a Ready node. As on a real one, some CPU, memory and disk are reserved for the system."""
    counts = {"pods": "110"} | ({resource: str(devices)} if devices else {})
    standard = {"kubernetes.io/hostname": name, "kubernetes.io/arch": arch, "kubernetes.io/os": "linux"}
    return {
        "kind": "Node",
        "metadata": {"name": name, "labels": standard | (labels or {})},
        "spec": {},
        "status": {
            "capacity": {"cpu": str(cpu), "memory": f"{memory_gib}Gi", DISK: "1000Gi", **counts},
            "allocatable": {"cpu": f"{cpu * 1000 - 500}m", "memory": f"{memory_gib - 4}Gi", DISK: "900Gi", **counts},
            "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
        },
    }


def make_pod(namespace: str, name: str, node: str, devices: int, *, resource: str = GPU, cpu_each: int = 4) -> Json:
    """Builds a running external pod."""
    amounts = {resource: str(devices), "cpu": str(cpu_each * devices), "memory": f"{16 * devices}Gi"}
    container = {"name": "main", "image": f"{namespace}/trainer", "resources": {"requests": amounts, "limits": amounts}}
    return {
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"nodeName": node, "containers": [container], "tolerations": [{"key": resource, "operator": "Exists"}]},
        "status": {"phase": "Running", "startTime": timestamp()},
    }


def make_transient_pod(team: int, suffix: str, node: str, devices: int) -> Json:
    """Builds an external pod that `ExternalPods` may delete again."""
    namespace, work = EXTERNAL_WORKLOADS[team % len(EXTERNAL_WORKLOADS)]
    pod = make_pod(namespace, f"{work}-{suffix}", node, devices)
    pod["metadata"]["labels"] = {EXTERNAL_POD_LABEL: "true"}
    return pod


def make_vgpu_node(
    name: str, cards: int, memory_mib: int, *, factor: int = 1, labels: dict[str, str] | None = None
) -> Json:
    """Builds a node of A10s under Volcano's vGPU device plugin."""
    number, memory, cores = VolcanoVgpu.resources
    units, node = memory_mib // factor, make_node(name, cards * SLOTS_PER_CARD, resource=number, labels=labels)
    for side in ("capacity", "allocatable"):
        node["status"][side] |= {memory: str(cards * units), cores: str(cards * 100)}
    records = (f"GPU-{name}-{card},{SLOTS_PER_CARD},{units},NVIDIA-NVIDIA A10,true,hami-core:" for card in range(cards))
    node["metadata"]["annotations"] = {VolcanoVgpu.register: "".join(records)}
    return node


def make_vgpu_pod(namespace: str, name: str, node: str, cards: Sequence[int], *, cores: int, units: int) -> Json:
    """Builds a running external pod that takes `cores` and `units` of memory on each of these cards."""
    number, memory, cores_name = VolcanoVgpu.resources
    pod = make_pod(namespace, name, node, len(cards), resource=number, cpu_each=2)
    for amounts in pod["spec"]["containers"][0]["resources"].values():
        amounts.update({memory: str(units), cores_name: str(cores)})
    records = (f"GPU-{node}-{card},NVIDIA,{units},{cores}:" for card in cards)
    pod["metadata"]["annotations"] = {VolcanoVgpu.assigned: "".join(records)}
    return pod


def make_ascend_node(name: str, chips: int = 8, *, labels: dict[str, str] | None = None) -> Json:
    """Builds a node that lists all its chips, as the current device plugin does."""
    node = make_node(name, chips, resource=ASCEND_910, cpu=192, memory_gib=768, arch="arm64", labels=labels)
    listed = {format_chips([chip]): {"IP": chip_address(name, chip)} for chip in range(chips)}
    node["metadata"]["annotations"] = {ALL_CHIPS: json.dumps(listed)}
    return node


def make_ascend_pod(namespace: str, name: str, node: str, chips: Sequence[int], *, resource: str = ASCEND_910) -> Json:
    """Builds a running external pod on these chips."""
    pod = make_pod(namespace, name, node, len(chips), resource=resource)
    pod["metadata"]["annotations"] = chip_annotations(name, node, resource, chips)
    return pod


def _atlas() -> list[Json]:
    """These nodes list their free chips, as Apulis' device plugin does."""
    labels, nodes = {"gpuType": "huawei_npu_arm64"}, []
    for name, first_free in (("atlas01", 5), ("atlas02", 2)):
        nodes.append(make_node(name, 8, resource=NPU, cpu=192, memory_gib=768, arch="arm64", labels=labels))
        nodes[-1]["metadata"]["annotations"] = {NPU: format_chips(range(first_free, 8))}
    return [
        *nodes,
        make_ascend_pod("speech", "tts-train", "atlas01", [0, 1, 2, 3], resource=NPU),
        make_ascend_pod("speech", "tts-evaluate", "atlas01", [4], resource=NPU),
        make_ascend_pod("search", "embedding-train", "atlas02", [0, 1], resource=NPU),
    ]


def _ascend_910() -> list[Json]:
    """Chips 2 to 5 are free on the first node, and 3 and 4 on the second, so each ring has half of them."""
    labels = {"gpuType": "Ascend910", "accelerator-type": "module"}
    in_use = [
        ("ascend-01", [0, 1]),
        ("ascend-01", [6, 7]),
        ("ascend-02", [0, 1]),
        ("ascend-02", [2]),
        ("ascend-02", [5]),
        ("ascend-02", [6, 7]),
    ]
    pods = [make_ascend_pod("speech", f"vocoder-sweep-{n}", node, chips) for n, (node, chips) in enumerate(in_use)]
    return [make_ascend_node("ascend-01", labels=labels), make_ascend_node("ascend-02", labels=labels), *pods]


def _shared_a10() -> list[Json]:
    labels, gib = {"gpuType": "A10-shared"}, 1024 // A10_MEMORY_FACTOR
    return [
        *(make_vgpu_node(f"a10-{n:02}", 4, 24576, factor=A10_MEMORY_FACTOR, labels=labels) for n in (1, 2, 3)),
        make_vgpu_pod("search", "rerank-serve", "a10-01", [0, 1], cores=50, units=18 * gib),
        make_vgpu_pod("speech", "asr-serve", "a10-01", [2], cores=30, units=8 * gib),
        make_vgpu_pod("genomics", "notebook", "a10-01", [2], cores=10, units=4 * gib),
        make_vgpu_pod("robotics", "render", "a10-01", [3], cores=100, units=24 * gib),
        make_vgpu_pod("robotics", "notebook", "a10-02", [3], cores=20, units=6 * gib),
        make_vgpu_pod("search", "embed-serve", "a10-02", [1, 2], cores=25, units=12 * gib),
    ]


def _gtx() -> list[Json]:
    labels = {"gpuType": "nvidia_gpu_amd64_GTX2080TI"}
    return [
        make_node("gtx-01", 8, labels=labels),
        make_node("gtx-02", 7, labels=labels),
        make_pod("robotics", "grasp-train", "gtx-01", 3),
        make_pod("genomics", "variant-call", "gtx-02", 4),
    ]


def _nvidia_labels(product: str, memory_mib: int, count: int) -> dict[str, str]:
    return {f"{GPU}.product": product, f"{GPU}.memory": str(memory_mib), f"{GPU}.count": str(count)}


def _a100() -> list[Json]:
    nodes = {}
    for index in range(12):
        name = f"a100-{index + 1:02}"
        topology = {
            "topology.kubernetes.io/zone": f"hall-{'ab'[index // 6]}",
            "example.com/rack": f"rack-{index // 3 + 1}",
        }
        labels = _nvidia_labels("NVIDIA-A100-SXM4-80GB", 81920, 8) | topology
        nodes[name] = make_node(name, 8, cpu=128, memory_gib=1024, labels=labels)
        nodes[name]["spec"]["taints"] = [{"key": GPU, "value": "present", "effect": "NoSchedule"}]
    nodes[CORDONED_NODE]["spec"]["unschedulable"] = True
    nodes[CORDONED_NODE]["spec"]["taints"].append({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"})
    nodes[NODE_WITH_A_BAD_CARD]["status"]["allocatable"][GPU] = "7"
    in_use = [(0, 8), (1, 4), (1, 2), (2, 4), (2, 4), (3, 1), (3, 2), (4, 4), (5, 1)]
    pods = [make_transient_pod(n, str(n), SHARED_NODES[node], devices) for n, (node, devices) in enumerate(in_use)]
    # This pod takes so much CPU that it strands two cards.
    greedy = make_pod("robotics", "physics-sim", NODE_WITH_A_BAD_CARD, 2, cpu_each=57)
    return [*nodes.values(), *pods, make_pod("genomics", "assembly", CORDONED_NODE, 2), greedy]


def _t4() -> list[Json]:
    labels = _nvidia_labels("Tesla-T4", 15360, 4)
    nodes = [make_node(f"t4-{number:02}", 4, cpu=48, memory_gib=192, labels=labels) for number in range(1, 5)]
    return [*nodes, make_pod("search", "ranker-serve", "t4-01", 1)]
