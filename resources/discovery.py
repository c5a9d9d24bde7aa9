"""Reads the device types that a node offers from its resource names and labels."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from planning.cluster import DeviceKind
from resources.models import Node

Labels = Mapping[str, str]
Identity = tuple[str, tuple[tuple[str, str], ...], str]

SITE_LABEL = "gpuType"  # Set by hand or by Apulis; it names the type outright.


@dataclass(frozen=True)
class Vendor:
    kind: DeviceKind
    whole: str
    slices: str
    model_labels: tuple[str, ...]
    memory_labels: tuple[str, ...] = ()
    model_prefix: str = ""


_CLOUD_MODELS = (
    "cloud.google.com/gke-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "k8s.amazonaws.com/accelerator",
    "aliyun.accelerator/nvidia_name",
)
_CLOUD_MEMORY = ("karpenter.k8s.aws/instance-gpu-memory", "aliyun.accelerator/nvidia_mem")

VENDORS = (
    Vendor(
        DeviceKind.GPU,
        whole=r"nvidia\.com/gpu",
        slices=r"nvidia\.com/(mig-.+|gpu\.shared)",
        model_labels=("nvidia.com/gpu.product", *_CLOUD_MODELS),
        memory_labels=("nvidia.com/gpu.memory", *_CLOUD_MEMORY),
    ),
    Vendor(
        DeviceKind.GPU,
        whole=r"amd\.com/(gpu|spx_nps\d)",
        slices=r"amd\.com/[a-z]px_nps\d",
        model_labels=("amd.com/gpu.product-name", *_CLOUD_MODELS),
        memory_labels=("amd.com/gpu.vram", *_CLOUD_MEMORY),
    ),
    Vendor(
        DeviceKind.NPU,
        whole=r"huawei\.com/(Ascend910|Ascend310P?|npu)|npu\.huawei\.com/NPU",
        slices="",
        model_labels=("node.kubernetes.io/npu.chip.name",),
        memory_labels=("mind-cluster/npu-chip-memory",),
        model_prefix="Ascend",
    ),
    Vendor(DeviceKind.NPU, r"cambricon\.com/mlu\d*", r"cambricon\.com/mlu\d*\.(share|mim-.+)", ("Model",)),
    Vendor(DeviceKind.GPU, r"hygon\.com/dcu", r"hygon\.com/dcu-share-.+", ()),
    Vendor(DeviceKind.NPU, r"habana\.ai/gaudi", "", ("habana.ai/device.type",)),
)


@dataclass(frozen=True)
class Offer:
    """One kind of device on one node."""

    name: str
    kind: DeviceKind
    resource: str
    selector: Labels
    architecture: str
    model: str = ""
    memory_mib: int | None = None
    sliced: bool = False

    @property
    def identity(self) -> Identity:
        return identity_of(self.resource, self.selector, self.architecture)


def identity_of(resource: str, selector: Labels, architecture: str) -> Identity:
    return resource, tuple(sorted(selector.items())), architecture


def has_devices(node: Node, resource: str) -> bool:
    # An unreadable count is stored as 0. The node must still show under its type, set aside.
    return bool(node.capacity.get(resource)) or (bool(node.unreadable) and resource in node.capacity)


def accelerator_offers(node: Node) -> list[Offer]:
    return [
        _offer(node, resource, vendor)
        for resource in sorted(node.capacity)
        if "/" in resource and has_devices(node, resource)
        for vendor in VENDORS
        if re.fullmatch(f"{vendor.whole}|{vendor.slices}", resource)
    ]


def cpu_offer(node: Node) -> Offer:
    return Offer("-".join(filter(None, ("cpu", node.architecture))), DeviceKind.CPU, "", {}, node.architecture)


def _offer(node: Node, resource: str, vendor: Vendor) -> Offer:
    labels = node.labels
    model_label = next((key for key in vendor.model_labels if labels.get(key)), "")
    model = labels.get(model_label, "")
    if model and not model.startswith(vendor.model_prefix):
        model = vendor.model_prefix + model
    naming_label = SITE_LABEL if labels.get(SITE_LABEL) else model_label
    selector = {naming_label: labels[naming_label]} if naming_label else {}
    name = labels.get(SITE_LABEL) or model or re.sub(r"^(?:\w+\.)*?(\w+)\.\w+/", r"\1-", resource)

    if re.fullmatch(vendor.whole, resource):
        suffix, slicing_labels = _slicing_under_a_whole_name(node, resource)
        selector |= {key: labels[key] for key in slicing_labels}
        memory = _memory_mib(labels, vendor.memory_labels)
    else:
        suffix = resource.partition("/")[2].replace("gpu.shared", "SHARED").replace("mig-", "MIG-")
        memory = _memory_mib(labels, (f"{resource}.memory",))
    if suffix and not name.lower().endswith(suffix.lower()):
        name = f"{name}-{suffix}"
    return Offer(name, vendor.kind, resource, selector, node.architecture, model, memory, sliced=bool(suffix))


def _slicing_under_a_whole_name(node: Node, resource: str) -> tuple[str, list[str]]:
    """MIG and time-slicing can advertise slices as nvidia.com/gpu. Returns a name for them and the telling labels."""
    if resource != "nvidia.com/gpu":
        return "", []
    labels = node.labels
    product = "nvidia.com/gpu.product"
    if match := re.search(r"-(MIG-.+|SHARED)$", labels.get(product, "")):
        return match[1], [product]
    partition, clients = "cloud.google.com/gke-gpu-partition-size", "cloud.google.com/gke-max-shared-clients-per-gpu"
    parts = {partition: f"MIG-{labels[partition]}"} if labels.get(partition) else {}
    if _number(labels.get(clients)) > 1:
        parts[clients] = "SHARED"
    if _number(labels.get("nvidia.com/gpu.replicas")) > 1 and not has_devices(node, "nvidia.com/gpu.shared"):
        parts["nvidia.com/gpu.replicas"] = "SHARED"
    if not parts and 0 < _number(labels.get("nvidia.com/gpu.count")) * 2 <= node.capacity[resource]:
        parts["nvidia.com/gpu.count"] = "SHARED"
    return "-".join(dict.fromkeys(parts.values())), list(parts)


def _number(text: str | None) -> int:
    return int(text) if text and text.isdecimal() else 0


def _memory_mib(labels: Labels, keys: tuple[str, ...]) -> int | None:
    for key in keys:
        if match := re.fullmatch(r"(\d+)(G|MiB)?", labels.get(key, "")):
            return int(match[1]) * (1024 if match[2] == "G" else 1)
    return None
