"""Finds the ids of Ascend chips in a cluster, and picks chips within rings as Huawei's scheduler plugin does."""

import json
import re
import zlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from sandbox.amounts import pod_demand
from sandbox.client import Api
from sandbox.kinds import CONFIG_MAP
from sandbox.objects import Json, dig, get_annotations, get_name

ASCEND_910 = "huawei.com/Ascend910"
APULIS_NPU = "npu.huawei.com/NPU"
ALL_CHIPS = "baseDeviceInfos"
REAL_CHIPS = "huawei.com/AscendReal"
CONFIGURATION = "ascend.kubectl.kubernetes.io/ascend-910-configuration"
RANK_INDEX = "hccl/rankIndex"
REPORT_PREFIX, REPORT_KEY = "mindx-dl-deviceinfo-", "DeviceInfoCfg"

Report = dict[str, str]  # A report holds the device plugin's lists of free, unhealthy and other chips.


@dataclass(frozen=True)
class RingRule:
    policy: str
    server: str
    ring: int
    counts: tuple[int, ...]

    def pick(self, free: set[int], count: int) -> list[int] | None:
        """Picks chips from the fullest rings that have enough free."""
        needed = -(-count // self.ring)
        each = count // needed
        rings: dict[int, list[int]] = {}
        for chip in sorted(free):
            rings.setdefault(chip // self.ring, []).append(chip)
        roomy = sorted((ring for ring in rings.values() if len(ring) >= each), key=len)
        return sorted(chip for ring in roomy[:needed] for chip in ring[:each]) if len(roomy) >= needed else None


RULES = (
    RingRule("chip4-node8", "module", 4, (1, 2, 4, 8)),
    RingRule("chip4-node4", "half", 4, (1, 2, 4)),
    RingRule("chip8-node8", "module-910b-8", 8, tuple(range(1, 9))),
    RingRule("chip8-node16", "module-910b-16", 8, (*range(1, 9), 10, 12, 14, 16)),
)


def chips_wanted(pod: Json) -> tuple[str, int] | None:
    demand = pod_demand(pod["spec"])
    return next(((name, demand[name] // 1000) for name in (ASCEND_910, APULIS_NPU) if demand[name]), None)


def allot_chips(pod: Json, node: Json, others: list[Json], report: Report | None) -> dict[str, str] | str:
    """Returns the annotations that the pod gets on this node, or the reason why it does not fit.

    On a node that publishes no ids, only the count of chips matters.
    """
    wanted, published = chips_wanted(pod), _published(node, report or {})
    if wanted is None or published is None:
        return {}
    (resource, count), rule = wanted, _select_rule(pod)
    if count not in rule.counts:
        return f"npu number {count} is invalid for {rule.policy}"
    chips = rule.pick(published - chips_held(others), count)
    if chips is None:
        return "the npus on this node don't satisfy the schedulable topology"
    annotations = chip_annotations(get_name(pod), get_name(node), resource, chips)
    # The rank is the pod's index within its task, so the ranks of two tasks clash.
    given = [
        e.get("value", "") for c in pod["spec"]["containers"] for e in dig(c, "env", []) if e["name"] == "VC_TASK_INDEX"
    ]
    return annotations | ({RANK_INDEX: given[0]} if given and RANK_INDEX not in get_annotations(pod) else {})


def chip_annotations(pod: str, node: str, resource: str, chips: Collection[int]) -> dict[str, str]:
    """Builds the annotations that the scheduler and the device plugin together write on a pod."""
    devices = [{"device_id": str(chip), "device_ip": chip_address(node, chip)} for chip in chips]
    configuration = {"pod_name": pod, "server_id": _address(node, 10), "devices": devices}
    real = {REAL_CHIPS: format_chips(chips)} if resource == ASCEND_910 else {}
    return {resource: format_chips(chips), **real, CONFIGURATION: json.dumps(configuration)}


def chip_address(node: str, chip: int) -> str:
    return _address(node, 100 + chip)


def chips_held(pods: Iterable[Json]) -> set[int]:
    annotations = map(get_annotations, pods)
    return parse_chips(",".join(m.get(REAL_CHIPS) or m.get(ASCEND_910) or m.get(APULIS_NPU, "") for m in annotations))


def parse_chips(text: str) -> set[int]:
    return {int(number) for number in re.findall(r"Ascend910-(\d+)\b", text)}


def format_chips(chips: Collection[int]) -> str:
    return ",".join(f"Ascend910-{chip}" for chip in sorted(chips))


def device_reports(api: Api) -> dict[str, Report]:
    """Returns the device plugin's report for each node, by the node's name."""
    reports = {}
    for item in api.list(CONFIG_MAP.path("kube-system")):
        if get_name(item).startswith(REPORT_PREFIX):
            try:
                report = dig(json.loads(dig(item, f"data.{REPORT_KEY}", "")), "DeviceInfo.DeviceList", {})
            except ValueError:
                continue
            reports[get_name(item).removeprefix(REPORT_PREFIX)] = report
    return reports


def _published(node: Json, report: Report) -> set[int] | None:
    """Returns the chips that the node publishes as usable. A pod's annotations may still claim some of them."""
    annotations = get_annotations(node)
    listed = annotations.get(ALL_CHIPS, annotations.get(APULIS_NPU, report.get(ASCEND_910)))
    unusable = ",".join(report.get(f"{ASCEND_910}-{state}", "") for state in ("Unhealthy", "Recovering"))
    return None if listed is None else parse_chips(listed) - parse_chips(unusable)


def _select_rule(pod: Json) -> RingRule:
    """The job chooses the rule, not the node. If the job names none, the 910's rule applies even on a 910B."""
    policy = get_annotations(pod).get("huawei.com/schedule_policy")
    server = dig(pod, "spec.nodeSelector.accelerator-type")
    named = [rule for rule in RULES if rule.policy == policy] + [rule for rule in RULES if rule.server == server]
    return (*named, RULES[0])[0]


def _address(node: str, network: int) -> str:
    """Makes up an address. Nothing ever connects to it."""
    high, low = divmod(zlib.crc32(node.encode()) % 2**16, 256)
    return f"10.{network}.{high}.{low}"
