"""Builds nodes and pods of the size that an API server sends: about 7 kB and 5 kB, much of it `managedFields`."""

import zlib
from typing import Any

Json = dict[str, Any]

GPU = "nvidia.com/gpu"
MODELS = ("A100", "H800", "L40", "T4")
GPUS_PER_NODE = 8
NAMESPACE = "others"
_THEN = "2026-01-05T08:00:00Z"


def node_name(index: int) -> str:
    return f"node-{index:05}"


def node_model(index: int) -> str:
    """The model is also the name of the node's device type."""
    return MODELS[index % len(MODELS)]


def gpus_in_use(index: int) -> int:
    """The first node of each model is the only one with all its cards free."""
    return 0 if index < len(MODELS) else 1 + zlib.crc32(b"%d" % index) % GPUS_PER_NODE


def node(index: int, *, model: str = "", gpus: int = GPUS_PER_NODE, cpus: int = 128) -> Json:
    name, model = node_name(index), model or node_model(index)
    size = {"cpu": str(cpus), "memory": "1056462132Ki", "pods": "110", "ephemeral-storage": "3750Gi", GPU: str(gpus)}
    labels = {
        "gpuType": model,
        "kubernetes.io/arch": "amd64",
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "node.kubernetes.io/instance-type": f"gpu.{model.lower()}.32xlarge",
        "nvidia.com/cuda.driver-version.full": "570.133.20",
        "nvidia.com/gpu.count": str(gpus),
        "nvidia.com/gpu.memory": "81920",
        "nvidia.com/gpu.product": f"NVIDIA-{model}",
        "topology.kubernetes.io/region": "north",
        "topology.kubernetes.io/zone": f"north-{index // 1000}",
        "example.com/rack": f"rack-{index // 20:03}",
    }
    conditions = [
        {"type": kind, "status": str(kind == "Ready"), "reason": f"Kubelet{kind}", "message": f"kubelet reports {kind}"}
        | {"lastHeartbeatTime": _THEN, "lastTransitionTime": _THEN}
        for kind in ("MemoryPressure", "DiskPressure", "PIDPressure", "Ready")
    ]
    images = [
        {"names": [f"registry.example.com/i{number}@sha256:{number:064x}", f"registry.example.com/i{number}:v1"]}
        | {"sizeBytes": 10**9 + number}
        for number in range(16)
    ]
    versions = ("containerRuntimeVersion", "kernelVersion", "kubeProxyVersion", "kubeletVersion", "osImage")
    info = {"architecture": "amd64", "operatingSystem": "linux", **dict.fromkeys(versions, "v1.34.3")}
    info |= dict.fromkeys(("bootID", "machineID", "systemUUID"), _uid(name))
    status = {"capacity": size, "allocatable": size, "conditions": conditions, "nodeInfo": info, "images": images}
    return _served("Node", {"name": name, "labels": labels}, {"providerID": f"example://{name}"}, status)


def pod(name: str, on: str, *, gpus: int = 0, cpu_millis: int = 100, memory_mib: int = 256) -> Json:
    """Builds a running external pod."""
    amounts = {"cpu": f"{cpu_millis}m", "memory": f"{memory_mib}Mi"} | ({GPU: str(gpus)} if gpus else {})
    resources, image = {"requests": amounts, "limits": amounts}, "registry.example.com/team/service:v1.42.0"
    mount = {"name": "token", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount", "readOnly": True}
    container = {
        "name": "main",
        "image": image,
        "command": ["python", "-m", "service", "--config=/etc/service/config.yaml"],
        "env": [{"name": f"SETTING_{number}", "value": f"value-{number}"} for number in range(6)],
        "ports": [{"containerPort": 8080, "name": "http", "protocol": "TCP"}],
        "resources": resources,
        "volumeMounts": [mount],
        "imagePullPolicy": "IfNotPresent",
        "terminationMessagePath": "/dev/termination-log",
    }
    sources = [{"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}}, {"configMap": {"name": "ca"}}]
    spec = {
        "nodeName": on,
        "containers": [container],
        "volumes": [{"name": "token", "projected": {"defaultMode": 420, "sources": sources}}],
        "tolerations": [
            {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
            for key in ("not-ready", "unreachable")
        ],
        "dnsPolicy": "ClusterFirst",
        "restartPolicy": "Always",
        "serviceAccountName": "default",
        "schedulerName": "default-scheduler",
        "terminationGracePeriodSeconds": 30,
    }
    running = {"name": "main", "ready": True, "restartCount": 0, "state": {"running": {"startedAt": _THEN}}}
    running |= {"image": image, "imageID": f"{image}@sha256:{0:064x}", "containerID": f"containerd://{0:064x}"}
    status = {
        "phase": "Running",
        "conditions": [
            {"type": kind, "status": "True", "lastProbeTime": None, "lastTransitionTime": _THEN}
            for kind in ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
        ],
        "containerStatuses": [running | {"resources": resources}],
        "qosClass": "Guaranteed",
        "startTime": _THEN,
    }
    labels = {"app": "service", "team": "others", "pod-template-hash": "7d9f8b6c5d"}
    notes = {"prometheus.io/scrape": "true", "prometheus.io/port": "8080"}
    return _served("Pod", {"name": name, "namespace": NAMESPACE, "labels": labels, "annotations": notes}, spec, status)


def static_pod_size(index: int, slot: int) -> dict[str, int]:
    """Returns arguments for `pod`. A node's first pod has its cards. The rest vary, so that few nodes are alike."""
    if slot == 0 and (gpus := gpus_in_use(index)):
        return {"gpus": gpus, "cpu_millis": gpus * 8000, "memory_mib": gpus * 65536}
    draw = zlib.crc32(b"%d-%d" % (index, slot))
    return {"cpu_millis": 50 * (1 + draw % 10), "memory_mib": 64 * (1 + draw // 10 % 30)}


def as_created(item: Json) -> Json:
    """Removes what the API server adds to an object."""
    metadata = {key: value for key, value in item["metadata"].items() if key in ("name", "labels", "annotations")}
    return {**item, "metadata": metadata}


def _served(kind: str, metadata: Json, spec: Json, status: Json) -> Json:
    entry = {"operation": "Update", "apiVersion": "v1", "time": _THEN, "fieldsType": "FieldsV1"}
    managed = [
        {"manager": "kube-controller-manager", **entry, "fieldsV1": _fields({"metadata": metadata, "spec": spec})},
        {"manager": "kubelet", **entry, "fieldsV1": _fields({"status": status}), "subresource": "status"},
    ]
    server_set = {"uid": _uid(metadata["name"]), "resourceVersion": "1", "creationTimestamp": _THEN}
    metadata = {**metadata, **server_set, "managedFields": managed}
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": spec, "status": status}


def _fields(value: Any) -> Json:
    if isinstance(value, dict):
        return {f"f:{key}": _fields(inner) for key, inner in value.items()}
    entries = [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
    return {
        f'k:{{"{key}":"{each[key]}"}}': _fields(each) for each in entries for key in ("name", "type") if key in each
    }


def _uid(name: str) -> str:
    return f"{zlib.crc32(name.encode()):08x}-0000-4000-8000-000000000000"
