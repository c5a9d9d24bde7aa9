"""Works out how an Ascend node's chips are grouped into rings, and which chips are free."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeVar

import msgspec

from kube.objects import DeviceInfoMap, NodeAnnotations, Pod

T = TypeVar("T")

ACCELERATOR_TYPE, CHIP_NAME = "accelerator-type", "node.kubernetes.io/npu.chip.name"
RESOURCES = ("huawei.com/Ascend910", "npu.huawei.com/NPU", "huawei.com/npu")

_RING_SIZES = {"module": 4, "half": 4, "module-910b-8": 8, "module-910b-16": 8}
_FAULT_SUFFIXES = ("-Unhealthy", "-Recovering", "-NetworkUnhealthy")
_DEVICE_INFO_PREFIX = "mindx-dl-deviceinfo-"
# This matches a chip such as Ascend910-3, or a virtual NPU on that chip such as Ascend910-2c-100-3.
_CHIP = re.compile(r"[A-Za-z]\w*(?:-\w[\w.]*-\d+)?-(\d{1,2})(?:_\d+)?", re.ASCII)


class _DeviceInfo(msgspec.Struct, rename="pascal"):
    device_list: dict[str, str] = {}


class _DeviceInfoConfig(msgspec.Struct, rename="pascal"):
    device_info: _DeviceInfo


def ring_size(labels: Mapping[str, str], resource: str, chips: int) -> int:
    """Returns the number of chips in a ring, or 0 unless the node has more than one ring."""
    if resource not in RESOURCES:
        return 0
    chip = labels.get(CHIP_NAME, "").removeprefix("Ascend")
    if labels.get(ACCELERATOR_TYPE):
        size = _RING_SIZES.get(labels[ACCELERATOR_TYPE], 0)
    elif re.match(r"910B\d", chip):
        size = 8
    elif re.fullmatch(r"910[A-Za-z]*", chip) or (not chip and resource != "huawei.com/npu"):
        size = 8 if chips > 8 else 4  # A 910B without a digit is a grade of the first 910.
    else:
        size = 0
    return size if chips > size else 0


def chip_ids(text: str) -> set[int]:
    matches = [_CHIP.fullmatch(name.strip()) for name in text.split(",") if name.strip()]
    if not all(matches):
        raise ValueError("a list of Ascend chips has an entry that names no chip")
    return {int(match[1]) for match in matches if match}


@dataclass
class Chips:
    """Collects what annotations and ConfigMaps say about one node's chips. Each `read_` method may raise ValueError."""

    resource: str
    count: int
    installed: set[int] | None = None
    listed_free: set[int] | None = None
    in_use: set[int] = field(default_factory=set)
    faulty: set[int] = field(default_factory=set)

    @classmethod
    def for_node(cls, labels: Mapping[str, str], capacity: Mapping[str, int]) -> "Chips | None":
        """Returns None for a node without rings."""
        with_rings = (name for name in RESOURCES if ring_size(labels, name, capacity.get(name, 0)))
        return next((cls(name, capacity[name]) for name in with_rings), None)

    def read_node(self, annotations: NodeAnnotations) -> None:
        listed = annotations.free_npus if annotations.free_910s is None else annotations.free_910s
        if listed is not None:
            self.listed_free = chip_ids(listed)
        if annotations.installed_chips:
            names = _decode(annotations.installed_chips, dict[str, msgspec.Raw], "the annotation baseDeviceInfos")
            self.installed = chip_ids(",".join(names))

    def read_device_info(self, text: str) -> None:
        lists = _decode(text, _DeviceInfoConfig, "the node's deviceinfo ConfigMap").device_info.device_list
        for resource in RESOURCES:
            if resource in lists:
                self.listed_free = chip_ids(lists[resource])
            for fault in _FAULT_SUFFIXES:
                self.faulty |= chip_ids(lists.get(resource + fault, ""))

    def read_pod(self, pod: Pod) -> None:
        if annotations := pod.metadata.annotations:
            self.in_use |= chip_ids(annotations.real_chips or annotations.chips_910 or annotations.chips_npu)

    def free(self, by_count: int) -> list[int] | None:
        """Returns the free chips' ids, or None if unknown. `by_count` is the allocatable chips less those requested."""
        taken = self.in_use | self.faulty
        installed = self.installed or (set(range(self.count)) if self.in_use and self.listed_free is None else None)
        # If more ids look free than the count allows, some chips are used or faulty without being named anywhere.
        if installed and len(installed - taken) <= max(0, by_count):
            return sorted(installed - taken)
        return None if self.listed_free is None else sorted(self.listed_free - taken)


def parse_device_info(config_map: DeviceInfoMap) -> tuple[str, str] | None:
    """Returns the node's name and the text, if the ConfigMap is one that Ascend's device plugin wrote."""
    name, data = config_map.metadata.name, config_map.data
    if name.startswith(_DEVICE_INFO_PREFIX) and data and data.device_info:
        return name.removeprefix(_DEVICE_INFO_PREFIX), data.device_info
    return None


def _decode(text: str, struct: type[T], source: str) -> T:
    try:
        return msgspec.json.decode(text, type=struct)
    except (msgspec.DecodeError, RecursionError):
        raise ValueError(f"{source} is not the JSON that is expected") from None
