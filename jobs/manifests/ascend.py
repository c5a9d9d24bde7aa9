"""Adds what Huawei's scheduler plugin and HCCL need to a job on Ascend chips."""

import re
from collections.abc import Sequence

from jobs.manifests.names import ROLE_LABEL, Manifest, rank_table_name
from jobs.manifests.shell import env_entries, with_script
from jobs.models import Job
from kube.ascend import ACCELERATOR_TYPE, CHIP_NAME, RESOURCES, ring_size
from planning.free_resources import Role
from planning.snapshot import Node

WAIT_SECONDS = 1800  # Pods wait this long for Ascend Operator to complete the rank table.

_POLICY = "huawei.com/schedule_policy"
# A job has one policy for all its nodes. If it mixes kinds of server, the policy that is listed first suits both.
_POLICIES = {
    "module": "chip4-node8",
    "half": "chip4-node4",
    "module-910b-16": "chip8-node16",
    "module-910b-8": "chip8-node8",
}

_FAMILY = "ring-controller.atlas"
NO_TABLE_LABEL = ("berth/rank-table", "off")
_VARIABLE = "RANK_TABLE_FILE"
_FILE = "hccl.json"
_USUAL_FOLDER, _SPARE_FOLDER, _COPY_FOLDER = "/user/serverid/devindex/config", "/berth/rings", "/berth/ranks"


def add_ascend(manifest: Manifest, job: Job, nodes: Sequence[Node]) -> None:
    """Amends a finished Volcano Job. `nodes` are the planned nodes, or all of the type's if there is no plan."""
    resource = job.device_type.resource
    if resource not in RESOURCES or not job.devices_per_node:
        return
    templates = [task["template"] for task in manifest["spec"]["tasks"]]
    workers = [template for template in templates if template["metadata"]["labels"][ROLE_LABEL] == Role.WORKER]
    # The list may include a parameter server's node. A node with too few chips cannot get a worker.
    nodes = [node for node in nodes if node.capacity.get(resource, 0) >= job.devices_per_node]
    _set_schedule_policy(manifest, workers, nodes, resource)
    own_table = _VARIABLE in job.env or _VARIABLE in job.secrets
    if job.nodes > 1 and not own_table and not any(NO_TABLE_LABEL in node.labels.items() for node in nodes):
        family = "ascend-910b" if nodes and all(map(_is_910b, nodes)) else "ascend-910"
        for holder in (manifest, *templates):
            _set_metadata(holder, "labels", _FAMILY, family)
        _add_rank_table(manifest, job, workers)
    elif job.env.get(_VARIABLE) == "" and _VARIABLE not in job.secrets:
        for template in templates:  # Some frameworks would take the empty text for a path.
            main = template["spec"]["containers"][0]
            main["env"] = [entry for entry in main["env"] if entry["name"] != _VARIABLE]


def empty_rank_table(manifest: Manifest) -> Manifest | None:
    """Returns the ConfigMap that the job's pods mount and Ascend Operator fills in, if the job has one."""
    labels = manifest["metadata"]["labels"]
    if _FAMILY not in labels:
        return None
    metadata = {"name": rank_table_name(manifest["metadata"]["name"]), "labels": labels}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {_FILE: '{"status":"initializing"}'}}


def _set_schedule_policy(manifest: Manifest, workers: list[Manifest], nodes: Sequence[Node], resource: str) -> None:
    """The plugin defaults to the 910's policy. Newer releases read the annotation, and older ones the selector."""
    servers = {_server_type(node, resource) for node in nodes}
    if servers and servers <= _POLICIES.keys():
        policy = next(policy for server, policy in _POLICIES.items() if server in servers)
        for holder in (manifest, *workers):
            _set_metadata(holder, "annotations", _POLICY, policy)
    labelled = {node.labels.get(ACCELERATOR_TYPE, "") for node in nodes}
    if len(labelled) == 1 and (server := labelled.pop()):
        for worker in workers:
            worker["spec"]["nodeSelector"].setdefault(ACCELERATOR_TYPE, server)


def _server_type(node: Node, resource: str) -> str:
    """Returns an empty string for chips whose policy is not known."""
    if label := node.labels.get(ACCELERATOR_TYPE):
        return label
    chips = node.capacity[resource]
    if _is_910b(node):
        return "module-910b-16" if chips > 8 else "module-910b-8"
    return {4: "module", 8: "module-910b-16"}.get(ring_size(node.labels, resource, chips), "half" if chips <= 4 else "")


def _is_910b(node: Node) -> bool:
    if server := node.labels.get(ACCELERATOR_TYPE):
        return "910b" in server or "-a3-" in server
    # Without a digit after it, 910B is a grade of the first 910.
    return bool(re.search(r"910B\d", node.labels.get(CHIP_NAME, "")))


def _add_rank_table(manifest: Manifest, job: Job, workers: list[Manifest]) -> None:
    mounted = [mount["mountPath"] for mount in workers[0]["spec"]["containers"][0]["volumeMounts"]]
    # A mount inside a granted volume would leave a folder in shared data, or fail where that is read-only.
    folder = _SPARE_FOLDER if any(f"{_USUAL_FOLDER}/".startswith(f"{path}/") for path in mounted) else _USUAL_FOLDER
    variables: dict[str, str | Manifest] = {
        _VARIABLE: f"{_COPY_FOLDER}/{_FILE}",
        "RANK_SIZE": str(job.nodes * job.devices_per_node),
        "HCCL_WHITELIST_DISABLE": "1",
        # The kubelets deliver the table at different times, so one node may start well after another.
        "HCCL_CONNECT_TIMEOUT": str(WAIT_SECONDS),
        "ASCEND_VISIBLE_DEVICES": {"fieldRef": {"fieldPath": f"metadata.annotations['{job.device_type.resource}']"}},
        "BERTH_RANK_TABLE_SOURCE": f"{folder}/{_FILE}",
        "BERTH_WAIT_SECONDS": str(WAIT_SECONDS),
    }
    if len(workers) > 1:
        # The plugin numbers each task's pods from 0, so a leader in a task of its own would clash with node 1.
        # Volcano's hcclrank plugin fixes that, but is newer than the releases that Huawei builds on.
        _set_metadata(workers[0], "annotations", "hccl/rankIndex", str(job.nodes - 1))
        variables["BERTH_LEADER_IS_LAST"] = "1"
    for worker in workers:
        # The ConfigMap must not be optional. The operator looks for it only once, when every pod has an address,
        # and a pod gets no address before its volumes are there.
        worker["spec"]["volumes"] += [
            {"name": "rings", "configMap": {"name": rank_table_name(manifest["metadata"]["name"])}},
            {"name": "ranks", "emptyDir": {}},
        ]
        main = worker["spec"]["containers"][0]
        main["volumeMounts"] += [
            {"name": "rings", "mountPath": folder, "readOnly": True},
            {"name": "ranks", "mountPath": _COPY_FOLDER},
        ]
        taken = {entry["name"] for entry in main["env"]}
        main["env"] += env_entries({name: value for name, value in variables.items() if name not in taken})
        main["command"] = with_script(main["command"], "ranks", after="peers")


def _set_metadata(holder: Manifest, field: str, key: str, value: str) -> None:
    holder["metadata"][field] = {**holder["metadata"].get(field, {}), key: value}
