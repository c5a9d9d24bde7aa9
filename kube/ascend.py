"""How an Ascend node's chips lie in rings, and which of them are free."""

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
_FAULTS = ("-Unhealthy", "-Recovering", "-NetworkUnhealthy")
_DEVICE_INFO_PREFIX = "mindx-dl-deviceinfo-"
# Ascend910-3, or a virtual NPU on that chip, such as Ascend910-2c-100-3.
_CHIP = re.compile(r"[A-Za-z]\w*(?:-\w[\w.]*-\d+)?-(\d{1,2})(?:_\d+)?", re.ASCII)


class _DeviceInfo(msgspec.Struct, rename="pascal"):
    device_list: dict[str, str] = {}


class _DeviceInfoConfig(msgspec.Struct, rename="pascal"):
    device_info: _DeviceInfo


def ring_size(labels: Mapping[str, str], resource: str, chips: int) -> int:
    """0 unless the node's chips lie in more than one ring."""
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
    """What the sources have said of one node so far. The methods that read one raise ValueError."""

    resource: str
    count: int
    installed: set[int] | None = None
    listed_free: set[int] | None = None
    held: set[int] = field(default_factory=set)
    faulty: set[int] = field(default_factory=set)

    @classmethod
    def on(cls, labels: Mapping[str, str], capacity: Mapping[str, int]) -> "Chips | None":
        with_rings = (name for name in RESOURCES if ring_size(labels, name, capacity.get(name, 0)))
        return next((cls(name, capacity[name]) for name in with_rings), None)

    def read_node(self, notes: NodeAnnotations) -> None:
        listed = notes.free_npus if notes.free_910s is None else notes.free_910s
        if listed is not None:
            self.listed_free = chip_ids(listed)
        if notes.installed_chips:
            names = _decoded(notes.installed_chips, dict[str, msgspec.Raw], "the annotation baseDeviceInfos")
            self.installed = chip_ids(",".join(names))

    def read_device_info(self, text: str) -> None:
        lists = _decoded(text, _DeviceInfoConfig, "the node's deviceinfo ConfigMap").device_info.device_list
        for resource in RESOURCES:
            if resource in lists:
                self.listed_free = chip_ids(lists[resource])
            for fault in _FAULTS:
                self.faulty |= chip_ids(lists.get(resource + fault, ""))

    def read_pod(self, pod: Pod) -> None:
        if notes := pod.metadata.annotations:
            self.held |= chip_ids(notes.real_chips or notes.chips_910 or notes.chips_npu)

    def free(self, by_count: int) -> list[int] | None:
        """None where the ids are not known. `by_count` is what the pods' requests leave of the allocatable chips."""
        taken = self.held | self.faulty
        installed = self.installed or (set(range(self.count)) if self.held and self.listed_free is None else None)
        # More than the count allows means that a pod or a fault has chips which nothing names.
        if installed and len(installed - taken) <= max(0, by_count):
            return sorted(installed - taken)
        return None if self.listed_free is None else sorted(self.listed_free - taken)


def parse_device_info(config_map: DeviceInfoMap) -> tuple[str, str] | None:
    """The node that it is about, and its text."""
    name, data = config_map.metadata.name, config_map.data
    if name.startswith(_DEVICE_INFO_PREFIX) and data and data.device_info:
        return name.removeprefix(_DEVICE_INFO_PREFIX), data.device_info
    return None


def _decoded(text: str, shape: type[T], source: str) -> T:
    try:
        return msgspec.json.decode(text, type=shape)
    except (msgspec.DecodeError, RecursionError):
        raise ValueError(f"{source} is not the JSON that is expected") from None
