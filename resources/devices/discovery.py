"""Reads the kinds of device that one node has from its resource names and labels."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from kube.ascend import ACCELERATOR_TYPE, CHIP_NAME
from planning.snapshot import DeviceKind
from resources.devices.cards import shared_cards
from resources.devices.vendors import NVIDIA, NVIDIA_GPU, VENDORS, Vendor
from resources.models import Node
from sharing.plugins import PLUGINS, SharingPlugin, VolcanoVgpu

Labels = Mapping[str, str]
Identity = tuple[str, tuple[tuple[str, str], ...], str, str]

SITE_LABEL = "gpuType"  # This label, set by hand or by Apulis, gives the type's name.


@dataclass(frozen=True)
class DiscoveredDeviceType:
    """One kind of device on one node."""

    name: str
    kind: DeviceKind
    resource: str
    selector: Labels
    architecture: str
    model: str = ""
    memory_mib: int | None = None
    sliced: bool = False
    sharing: str = ""
    memory_factor: int = 1

    @property
    def identity(self) -> Identity:
        return build_identity(self.resource, self.selector, self.architecture, self.sharing)


def build_identity(resource: str, selector: Labels, architecture: str, sharing: str) -> Identity:
    return resource, tuple(sorted(selector.items())), architecture, sharing


def has_devices(node: Node, resource: str) -> bool:
    # An unreadable count is stored as 0. The node must still be listed under its type, as excluded.
    return bool(node.capacity.get(resource)) or (bool(node.unreadable) and resource in node.capacity)


def discover_accelerators(node: Node) -> list[DiscoveredDeviceType]:
    resources = [resource for resource in sorted(node.capacity) if "/" in resource and has_devices(node, resource)]
    shared = [_shared_type(node, plugin) for resource in resources if (plugin := _find_plugin(node, resource))]
    return shared + [
        _unshared_type(node, resource, vendor)
        for resource in resources
        if not (shared and resource == NVIDIA_GPU)  # On a shared node this counts slots, or the same cards again.
        for vendor in VENDORS
        if re.fullmatch(f"{vendor.whole}|{vendor.slices}", resource)
    ]


def discover_cpu_type(node: Node) -> DiscoveredDeviceType:
    name = f"cpu-{node.architecture}" if node.architecture else "cpu"
    return DiscoveredDeviceType(name, DeviceKind.CPU, "", {}, node.architecture)


def _find_plugin(node: Node, resource: str) -> SharingPlugin | None:
    for plugin in PLUGINS.values():
        # HAMi has no resource of its own, so its register identifies it.
        registered = (node.sharing, resource) == (plugin.name, plugin.usual_resource)
        if registered or re.fullmatch(plugin.pattern, resource):
            return plugin(resource)
    return None


def _shared_type(node: Node, plugin: SharingPlugin) -> DiscoveredDeviceType:
    named = _named_type(node, plugin.resource, NVIDIA)
    name = f"{named.name}-{plugin.name}" if named.selector else _default_name(plugin)
    size = min((card.memory for card in shared_cards(node, plugin).cards), default=0)
    labelled = _memory_mib(node.labels, NVIDIA.memory_labels) or 0
    # Volcano's register is in units of the factor, so comparing it with a label in MiB gives the factor.
    factor = max(1, round(labelled / size)) if isinstance(plugin, VolcanoVgpu) and size else 1
    # A register puts the maker before the card's own name, which may begin with it too.
    model = named.model or (node.cards[0]["model"].replace("NVIDIA-NVIDIA", "NVIDIA") if node.cards else "")
    return replace(named, name=name, model=model, sharing=plugin.name, memory_factor=factor)


def _default_name(plugin: SharingPlugin) -> str:
    """Names the type of a node that has no label with its model."""
    own = plugin.resource.partition("/")[2]
    return own if own.endswith(f"_{plugin.name}") else f"gpu-{plugin.name}"


def _named_type(node: Node, resource: str, vendor: Vendor) -> DiscoveredDeviceType:
    labels = node.labels
    model_label = next((key for key in vendor.model_labels if labels.get(key)), "")
    model = labels.get(model_label, "")
    if model and not model.startswith(vendor.model_prefix):
        model = vendor.model_prefix + model
    naming_label = SITE_LABEL if labels.get(SITE_LABEL) else model_label
    selector = {naming_label: labels[naming_label]} if naming_label else {}
    name = labels.get(SITE_LABEL) or model or re.sub(r"^(?:\w+\.)*?(\w+)\.\w+/", r"\1-", resource)
    if naming_label == CHIP_NAME and (server := labels.get(ACCELERATOR_TYPE)):
        # Ascend's scheduler takes its rules from this selector. Without it, the 910's rules apply to every chip.
        selector[ACCELERATOR_TYPE] = server
        name = name if server in ("module", "module-910b-8") else f"{name}-{server}"
    return DiscoveredDeviceType(name, vendor.kind, resource, selector, node.architecture, model)


def _unshared_type(node: Node, resource: str, vendor: Vendor) -> DiscoveredDeviceType:
    named, labels = _named_type(node, resource, vendor), node.labels
    name, selector = named.name, dict(named.selector)
    if re.fullmatch(vendor.whole, resource):
        suffix, slicing_labels = _detect_slicing(node, resource)
        selector |= {key: labels[key] for key in slicing_labels}
        memory = _memory_mib(labels, vendor.memory_labels)
    else:
        suffix = resource.partition("/")[2].replace("gpu.shared", "SHARED").replace("mig-", "MIG-")
        memory = _memory_mib(labels, (f"{resource}.memory",))
    if suffix and not name.lower().endswith(suffix.lower()):
        name = f"{name}-{suffix}"
    return replace(named, name=name, selector=selector, memory_mib=memory, sliced=bool(suffix))


def _detect_slicing(node: Node, resource: str) -> tuple[str, list[str]]:
    """MIG and time-slicing can advertise slices as nvidia.com/gpu. Returns a name suffix and the labels behind it."""
    if resource != NVIDIA_GPU:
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
