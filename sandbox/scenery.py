"""The demo cluster: its nodes, and the other people's pods that are on them at the start."""

from sandbox.objects import Json, timestamp

GPU = "nvidia.com/gpu"
NPU = "npu.huawei.com/NPU"
NEIGHBOUR_LABEL = "sandbox.berth/neighbour"

# Other people's pods come and go only here, which leaves a100-09 to a100-12 to Berth's users.
SHARED_NODES = tuple(f"a100-{number:02}" for number in range(1, 7))
CORDONED_NODE = "a100-07"
NODE_WITH_A_BAD_CARD = "a100-08"
NEIGHBOURS = (
    ("speech", "asr-finetune"),
    ("robotics", "policy-rollout"),
    ("genomics", "fold-predict"),
    ("search", "ranker-train"),
)


def demo_items() -> list[Json]:
    return [*_ascend(), *_gtx(), *_a100(), *_t4(), make_node("cpu-01", cpu=64), make_node("cpu-02", cpu=64)]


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
    """A Ready node. As on a real one, a little CPU and memory is kept back for the system."""
    counts = {"pods": "110"} | ({resource: str(devices)} if devices else {})
    standard = {"kubernetes.io/hostname": name, "kubernetes.io/arch": arch, "kubernetes.io/os": "linux"}
    return {
        "kind": "Node",
        "metadata": {"name": name, "labels": standard | (labels or {})},
        "spec": {},
        "status": {
            "capacity": {"cpu": str(cpu), "memory": f"{memory_gib}Gi", **counts},
            "allocatable": {"cpu": f"{cpu * 1000 - 500}m", "memory": f"{memory_gib - 4}Gi", **counts},
            "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
        },
    }


def make_pod(namespace: str, name: str, node: str, devices: int, *, resource: str = GPU, cpu_each: int = 4) -> Json:
    """Somebody else's running pod."""
    amounts = {resource: str(devices), "cpu": str(cpu_each * devices), "memory": f"{16 * devices}Gi"}
    container = {"name": "main", "image": f"{namespace}/trainer", "resources": {"requests": amounts, "limits": amounts}}
    return {
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"nodeName": node, "containers": [container], "tolerations": [{"key": resource, "operator": "Exists"}]},
        "status": {"phase": "Running", "startTime": timestamp()},
    }


def make_neighbour(team: int, suffix: str, node: str, devices: int) -> Json:
    """A pod that may leave again."""
    namespace, work = NEIGHBOURS[team % len(NEIGHBOURS)]
    pod = make_pod(namespace, f"{work}-{suffix}", node, devices)
    pod["metadata"]["labels"] = {NEIGHBOUR_LABEL: "true"}
    return pod


def _ascend() -> list[Json]:
    labels = {"gpuType": "huawei_npu_arm64"}
    return [
        make_node("atlas01", 8, resource=NPU, cpu=192, memory_gib=768, arch="arm64", labels=labels),
        make_node("atlas02", 8, resource=NPU, cpu=192, memory_gib=768, arch="arm64", labels=labels),
        make_pod("speech", "tts-train", "atlas01", 4, resource=NPU),
        make_pod("speech", "tts-evaluate", "atlas01", 1, resource=NPU),
        make_pod("search", "embedding-train", "atlas02", 2, resource=NPU),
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
        place = {
            "topology.kubernetes.io/zone": f"hall-{'ab'[index // 6]}",
            "example.com/rack": f"rack-{index // 3 + 1}",
        }
        labels = _nvidia_labels("NVIDIA-A100-SXM4-80GB", 81920, 8) | place
        nodes[name] = make_node(name, 8, cpu=128, memory_gib=1024, labels=labels)
        nodes[name]["spec"]["taints"] = [{"key": GPU, "value": "present", "effect": "NoSchedule"}]
    nodes[CORDONED_NODE]["spec"]["unschedulable"] = True
    nodes[CORDONED_NODE]["spec"]["taints"].append({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"})
    nodes[NODE_WITH_A_BAD_CARD]["status"]["allocatable"][GPU] = "7"
    in_use = [(0, 8), (1, 4), (1, 2), (2, 4), (2, 4), (3, 1), (3, 2), (4, 4), (5, 1)]
    pods = [make_neighbour(n, str(n), SHARED_NODES[node], devices) for n, (node, devices) in enumerate(in_use)]
    greedy = make_pod("robotics", "physics-sim", NODE_WITH_A_BAD_CARD, 2, cpu_each=57)  # It strands two cards.
    return [*nodes.values(), *pods, make_pod("genomics", "assembly", CORDONED_NODE, 2), greedy]


def _t4() -> list[Json]:
    labels = _nvidia_labels("Tesla-T4", 15360, 4)
    nodes = [make_node(f"t4-{number:02}", 4, cpu=48, memory_gib=192, labels=labels) for number in range(1, 5)]
    return [*nodes, make_pod("search", "ranker-serve", "t4-01", 1)]
