"""Short builders of nodes and pods."""

GPU, NPU = "nvidia.com/gpu", "npu.huawei.com/NPU"


def node(name, devices=8, *, pool="T4", resource=GPU, cpu="72", memory="256Gi", pods="110", labels=None, **changes):
    """`changes` are disk, healthy, ready, cordoned and taints."""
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
    """Somebody else's pod."""
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "others"},
        "spec": {"nodeName": on, "containers": [container(**amounts)], **(spec or {})},
        "status": {"phase": phase},
    }
