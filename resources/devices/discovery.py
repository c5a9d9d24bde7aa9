"""Reads the device types that a node offers from its resource names and labels."""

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

SITE_LABEL = "gpuType"  # Set by hand or by Apulis; it names the type outright.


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
        return identity_of(self.resource, self.selector, self.architecture, self.sharing)


def identity_of(resource: str, selector: Labels, architecture: str, sharing: str) -> Identity:
    return resource, tuple(sorted(selector.items())), architecture, sharing


def has_devices(node: Node, resource: str) -> bool:
    # An unreadable count is stored as 0. The node must still show under its type, set aside.
    return bool(node.capacity.get(resource)) or (bool(node.unreadable) and resource in node.capacity)


def accelerator_offers(node: Node) -> list[DiscoveredDeviceType]:
    resources = [resource for resource in sorted(node.capacity) if "/" in resource and has_devices(node, resource)]
    shared = [_shared_offer(node, dialect) for resource in resources if (dialect := _dialect_of(node, resource))]
    return shared + [
        _offer(node, resource, vendor)
        for resource in resources
        if not (shared and resource == NVIDIA_GPU)  # They are slots, or the same cards over again.
        for vendor in VENDORS
        if re.fullmatch(f"{vendor.whole}|{vendor.slices}", resource)
    ]


def cpu_offer(node: Node) -> DiscoveredDeviceType:
    return DiscoveredDeviceType(
        "-".join(filter(None, ("cpu", node.architecture))), DeviceKind.CPU, "", {}, node.architecture
    )


def _dialect_of(node: Node, resource: str) -> SharingPlugin | None:
    for dialect in PLUGINS.values():
        # HAMi has no resource of its own, and is known by its register.
        registered = (node.sharing, resource) == (dialect.name, dialect.usual_resource)
        if registered or re.fullmatch(dialect.pattern, resource):
            return dialect(resource)
    return None


def _shared_offer(node: Node, dialect: SharingPlugin) -> DiscoveredDeviceType:
    named = _named_offer(node, dialect.resource, NVIDIA)
    name = f"{named.name}-{dialect.name}" if named.selector else _name_after(dialect)
    size = min((card.memory for card in shared_cards(node, dialect).cards), default=0)
    labelled = _memory_mib(node.labels, NVIDIA.memory_labels) or 0
    # Volcano's register is in units of the factor, so a label in MiB gives that away.
    factor = max(1, round(labelled / size)) if isinstance(dialect, VolcanoVgpu) and size else 1
    # A register puts the maker before the card's own name, which may begin with it too.
    model = named.model or (node.cards[0]["model"].replace("NVIDIA-NVIDIA", "NVIDIA") if node.cards else "")
    return replace(named, name=name, model=model, sharing=dialect.name, memory_factor=factor)


def _name_after(dialect: SharingPlugin) -> str:
    """For nodes without a telling label."""
    own = dialect.resource.partition("/")[2]
    return own if own.endswith(f"_{dialect.name}") else f"gpu-{dialect.name}"


def _named_offer(node: Node, resource: str, vendor: Vendor) -> DiscoveredDeviceType:
    labels = node.labels
    model_label = next((key for key in vendor.model_labels if labels.get(key)), "")
    model = labels.get(model_label, "")
    if model and not model.startswith(vendor.model_prefix):
        model = vendor.model_prefix + model
    naming_label = SITE_LABEL if labels.get(SITE_LABEL) else model_label
    selector = {naming_label: labels[naming_label]} if naming_label else {}
    name = labels.get(SITE_LABEL) or model or re.sub(r"^(?:\w+\.)*?(\w+)\.\w+/", r"\1-", resource)
    if naming_label == CHIP_NAME and (server := labels.get(ACCELERATOR_TYPE)):
        # Ascend's scheduler takes its rules from this selector. Without it, those of the 910 apply to every chip.
        selector[ACCELERATOR_TYPE] = server
        name = name if server in ("module", "module-910b-8") else f"{name}-{server}"
    return DiscoveredDeviceType(name, vendor.kind, resource, selector, node.architecture, model)


def _offer(node: Node, resource: str, vendor: Vendor) -> DiscoveredDeviceType:
    named, labels = _named_offer(node, resource, vendor), node.labels
    name, selector = named.name, dict(named.selector)
    if re.fullmatch(vendor.whole, resource):
        suffix, slicing_labels = _slicing_under_a_whole_name(node, resource)
        selector |= {key: labels[key] for key in slicing_labels}
        memory = _memory_mib(labels, vendor.memory_labels)
    else:
        suffix = resource.partition("/")[2].replace("gpu.shared", "SHARED").replace("mig-", "MIG-")
        memory = _memory_mib(labels, (f"{resource}.memory",))
    if suffix and not name.lower().endswith(suffix.lower()):
        name = f"{name}-{suffix}"
    return replace(named, name=name, selector=selector, memory_mib=memory, sliced=bool(suffix))


def _slicing_under_a_whole_name(node: Node, resource: str) -> tuple[str, list[str]]:
    """MIG and time-slicing can advertise slices as nvidia.com/gpu. Returns a name for them and the telling labels."""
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
