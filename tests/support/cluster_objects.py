"""Builds nodes and external pods, also as each sharing plugin and Ascend's device plugin publish them."""

import json

GPU, NPU = "nvidia.com/gpu", "npu.huawei.com/NPU"
SLOTS = 10
# This maps each sharing plugin to the `resource` of its device types.
RESOURCES = {
    "volcano-vgpu": "volcano.sh/vgpu-number",
    "hami": "nvidia.com/gpu",
    "totals": "nvidia.com/vgpu",
    "mgpu": "vke.volcengine.com/mgpu-core",
    "cgpu": "baidu.com/t4_16g_cgpu",
}
_CGPU = RESOURCES["cgpu"]


def node(name, devices=8, *, pool="T4", resource=GPU, cpu="72", memory="256Gi", pods="110", labels=None, **changes):
    """`changes` may set disk, healthy, ready, cordoned and taints."""
    size = {
        "cpu": cpu,
        "memory": memory,
        "pods": pods,
        **({"ephemeral-storage": changes["disk"]} if "disk" in changes else {}),
        **({resource: str(devices)} if devices is not None else {}),
    }
    healthy = {resource: str(changes["healthy"])} if "healthy" in changes else {}
    named = {"kubernetes.io/hostname": name, "kubernetes.io/arch": "amd64", **({"gpuType": pool} if pool else {})}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": named | (labels or {})},
        "spec": {
            "unschedulable": changes.get("cordoned", False),
            "taints": [{"key": key, "effect": "NoSchedule"} for key in changes.get("taints", ())],
        },
        "status": {
            "capacity": size,
            "allocatable": size | healthy,
            "conditions": [{"type": "Ready", "status": str(changes.get("ready", True))}],
        },
    }


def container(name="main", *, restart=None, **amounts):
    """`gpu` is short for the GPU resource."""
    limits = {GPU if resource == "gpu" else resource: str(amount) for resource, amount in amounts.items()}
    sidecar = {"restartPolicy": restart} if restart else {}
    return {"name": name, "image": "busybox", "resources": {"limits": limits}, **sidecar}


def pod(name, on, *, phase="Running", spec=None, **amounts):
    """Builds an external pod."""
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "others"},
        "spec": {"nodeName": on, "containers": [container(**amounts)], **(spec or {})},
        "status": {"phase": phase},
    }


def card_id(node_name, index):
    return f"GPU-{node_name}-{index:02}"


def _amounts(plugin, count, cores, memory):
    return {
        "volcano-vgpu": {
            "volcano.sh/vgpu-number": count,
            "volcano.sh/vgpu-cores": cores,
            "volcano.sh/vgpu-memory": memory,
        },
        "hami": {"nvidia.com/gpu": count, "nvidia.com/gpucores": cores, "nvidia.com/gpumem": memory},
        "totals": {"nvidia.com/vgpu": count, "nvidia.com/vcore": cores, "nvidia.com/vmemory": memory},
        "mgpu": {"vke.volcengine.com/mgpu-core": cores, "vke.volcengine.com/mgpu-memory": memory},
        "cgpu": {_CGPU: count, f"{_CGPU}_core": cores, f"{_CGPU}_memory": memory // 1024},
    }[plugin]


def shared_node(name, plugin, cards=2, memory_mib=16384, pool="S", *, factor=1, **changes):
    """Discovery names its type `{pool}-{plugin}`. `changes` are those of `node`."""
    built = node(name, None, pool=pool, **changes)
    ids = [card_id(name, index) for index in range(cards)]
    amounts = _amounts(plugin, cards * SLOTS, cards * 100, cards * (memory_mib // factor))
    if plugin == "hami":
        amounts = {"nvidia.com/gpu": cards * SLOTS}
        card = {"count": SLOTS, "devmem": memory_mib, "devcore": 100, "type": "NVIDIA-Tesla T4", "health": True}
        register = json.dumps([{"id": each, **card} for each in ids])
        built["metadata"]["annotations"] = {"hami.io/node-nvidia-register": register}
    elif plugin == "volcano-vgpu":
        register = "".join(f"{each},{SLOTS},{memory_mib // factor},NVIDIA-Tesla T4,true,hami-core:" for each in ids)
        built["metadata"]["annotations"] = {"volcano.sh/node-vgpu-register": register}
    for side in ("capacity", "allocatable"):
        built["status"][side] |= {resource: str(amount) for resource, amount in amounts.items()}
    return built


def shared_pod(name, node, plugin, shares, *, factor=1, **changes):
    """Builds an external pod. Each of `shares` is (card index, cores, MiB)."""
    shares = [(index, cores, memory // factor) for index, cores, memory in shares]
    key = {"hami": "hami.io/vgpu-devices-allocated", "volcano-vgpu": "volcano.sh/vgpu-ids-new"}.get(plugin)
    cores, memory = ((max if key else sum)(share[part] for share in shares) for part in (1, 2))
    built = pod(name, node, **changes, **_amounts(plugin, len(shares), cores, memory))
    if key:
        text = "".join(f"{card_id(node, index)},NVIDIA,{memory},{cores}:" for index, cores, memory in shares)
        built["metadata"]["annotations"] = {key: text + (";" if plugin == "hami" else "")}
    return built


def chip_list(chips):
    return ",".join(f"Ascend910-{chip}" for chip in chips)


def ascend_node(name, free_chips, accelerator_type="module", *, pool="A", resource=NPU, **changes):
    """`free_chips` are ids, or None for a node that publishes none. Add an `ascend_pod` to use the other chips."""
    chips = {"half": 4, "module-910b-16": 16}.get(accelerator_type, 8)
    labels = {"accelerator-type": accelerator_type} if accelerator_type else {}
    built = node(name, chips, pool=pool, resource=resource, labels=labels | changes.pop("labels", {}), **changes)
    if free_chips is not None:
        built["metadata"]["annotations"] = {resource: chip_list(sorted(free_chips))}
    return built


def ascend_pod(name, node, chips, *, resource=NPU, **changes):
    built = pod(name, node, **changes, **{resource: len(chips)})
    built["metadata"]["annotations"] = {resource: chip_list(chips)}
    return built
