"""Fakes Huawei's device plugin, which publishes the free chips, and Ascend Operator, which completes rank tables."""

import json
from collections import defaultdict

from sandbox.chips import (
    APULIS_NPU,
    ASCEND_910,
    CONFIGURATION,
    RANK_INDEX,
    REPORT_KEY,
    REPORT_PREFIX,
    chips_held,
    chips_wanted,
    device_reports,
    format_chips,
    parse_chips,
)
from sandbox.client import Api
from sandbox.controllers.base import Controller
from sandbox.controllers.job_objects import JOB_LABEL
from sandbox.kinds import CONFIG_MAP, JOB, NODE, POD
from sandbox.objects import (
    Json,
    dig,
    get_annotations,
    get_name,
    get_namespace,
    get_node_name,
    get_uid,
    holds_resources,
    is_terminating,
    merge_patch,
)

FAMILY_LABEL = "ring-controller.atlas"
TABLE_KEY = "hccl.json"


class AscendDevicePlugin(Controller):
    """Lists a chip as free again only after a pod has released it, so a chip that a test left out stays out."""

    component = "ascend-device-plugin"

    def __init__(self, api: Api) -> None:
        super().__init__(api)
        self._held: dict[str, set[int]] = {}

    def reconcile(self) -> None:
        nodes, reports = self.api.list(NODE.path()), device_reports(self.api)
        nodes = [n for n in nodes if APULIS_NPU in get_annotations(n) or ASCEND_910 in reports.get(get_name(n), {})]
        pods = defaultdict(list)
        for pod in filter(holds_resources, self.api.list(POD.path()) if nodes else []):
            pods[get_node_name(pod)].append(pod)
        for node in nodes:
            with self.isolated(node):
                held = chips_held(pods[get_name(node)])
                listed = get_annotations(node).get(APULIS_NPU, reports.get(get_name(node), {}).get(ASCEND_910, ""))
                free = (parse_chips(listed) | self._held.get(get_uid(node), set())) - held
                if free != parse_chips(listed):
                    self._publish(node, format_chips(free))
                self._held[get_uid(node)] = held

    def _publish(self, node: Json, free: str) -> None:
        if APULIS_NPU in get_annotations(node):
            self.api.patch(NODE.path_of(node), {"metadata": {"annotations": {APULIS_NPU: free}}})
            return
        path = CONFIG_MAP.path("kube-system", REPORT_PREFIX + get_name(node))
        report = json.loads(self.api.get(path)["data"][REPORT_KEY])
        report = merge_patch(report, {"DeviceInfo": {"DeviceList": {ASCEND_910: free}}})
        self.api.patch(path, {"data": {REPORT_KEY: json.dumps(report)}})


class AscendOperator(Controller):
    component = "ascend-operator"

    def reconcile(self) -> None:
        for job in self.api.list(f"{JOB.path()}?labelSelector={FAMILY_LABEL}"):
            with self.isolated(job):
                table = self.api.find(CONFIG_MAP.path(get_namespace(job), f"rings-config-{get_name(job)}"))
                if table and '"completed"' not in dig(table, "data", {}).get(TABLE_KEY, ""):
                    self._complete(job, table)

    def _complete(self, job: Json, table: Json) -> None:
        pods = self.api.list(f"{POD.path(get_namespace(job))}?labelSelector={JOB_LABEL}%3D{get_name(job)}")
        workers = [get_annotations(pod) for pod in pods if chips_wanted(pod)]
        all_there = len(pods) == sum(task["replicas"] for task in job["spec"]["tasks"])
        if (
            not all_there
            or any(map(is_terminating, pods))
            or not all(CONFIGURATION in annotations for annotations in workers)
        ):
            return
        unused = (index for index in range(len(workers)) if all(m.get(RANK_INDEX) != str(index) for m in workers))
        indexed = [(int(m[RANK_INDEX]) if RANK_INDEX in m else next(unused), m[CONFIGURATION]) for m in workers]
        servers = [_server(index, json.loads(configuration)) for index, configuration in sorted(indexed)]
        content = {"status": "completed", "server_list": servers, "server_count": str(len(servers)), "version": "1.0"}
        self.api.patch(CONFIG_MAP.path_of(table), {"data": {TABLE_KEY: json.dumps(content, separators=(",", ":"))}})


def _server(index: int, configuration: Json) -> Json:
    devices = configuration["devices"]
    ranked = [{**device, "rank_id": str(rank)} for rank, device in enumerate(devices, index * len(devices))]
    return {"device": ranked, "server_id": configuration["server_id"]}
