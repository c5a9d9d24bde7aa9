"""The PodGroup and the pods that Volcano derives from a Job."""

import copy
from collections import Counter

from sandbox.amounts import Amounts, format_amounts, pod_demand
from sandbox.kinds import JOB, POD, POD_GROUP, Kind
from sandbox.objects import GROUP_ANNOTATION, Json, annotations_of, dig, labels_of, name_of, namespace_of, uid_of

JOB_LABEL = "volcano.sh/job-name"
TASK_LABEL = "volcano.sh/task-spec"
INDEX_LABEL = "volcano.sh/task-index"
VERSION_ANNOTATION = "volcano.sh/job-version"


def group_name(job: Json) -> str:
    return f"{name_of(job)}-{uid_of(job)}"


def pod_name(job: Json, task: Json, index: int) -> str:
    return f"{name_of(job)}-{task['name']}-{index}"


def owned_by(job: Json, kind: Kind, name: str, **fields: object) -> Json:
    owner = {"apiVersion": JOB.api_version, "kind": JOB.name, "name": name_of(job), "uid": uid_of(job)}
    references = [{**owner, "controller": True, "blockOwnerDeletion": True}]
    metadata = {"name": name, "namespace": namespace_of(job), "ownerReferences": references}
    return {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata, **fields}


def build_group(job: Json) -> Json:
    spec = job["spec"]
    group_spec = {
        "queue": spec["queue"],
        "minMember": spec["minAvailable"],
        "minTaskMember": {task["name"]: task["minAvailable"] for task in spec["tasks"]},
        "minResources": format_amounts(_min_resources(spec)),
    }
    group = owned_by(job, POD_GROUP, group_name(job), spec=group_spec, status={"phase": "Pending"})
    group["metadata"] |= {"labels": labels_of(job), "annotations": annotations_of(job)}
    return group


def _min_resources(spec: Json) -> Amounts:
    """From the templates' requests alone: as in Volcano, a device given only as a limit is missed."""
    required: list[Amounts] = []
    optional: list[Amounts] = []
    for task in spec["tasks"]:
        demand = pod_demand(task["template"]["spec"])
        required += [demand] * task["minAvailable"]
        optional += [demand] * (task["replicas"] - task["minAvailable"])
    total: Amounts = sum((required + optional)[: spec["minAvailable"]], Counter())
    # Volcano repeats each figure under the name that a ResourceQuota uses for it.
    total.update({"count/pods" if name == "pods" else f"requests.{name}": amount for name, amount in total.items()})
    return total


def build_pod(job: Json, task: Json, index: int) -> Json:
    template = task["template"]
    pod = owned_by(job, POD, pod_name(job, task, index), spec=copy.deepcopy(template["spec"]))
    identity = {
        JOB_LABEL: name_of(job),
        TASK_LABEL: task["name"],
        INDEX_LABEL: str(index),
        "volcano.sh/queue-name": job["spec"]["queue"],
    }
    pod["metadata"]["labels"] = {**labels_of(template), **identity, "volcano.sh/job-namespace": namespace_of(job)}
    pod["metadata"]["annotations"] = {
        **annotations_of(template),
        **identity,
        GROUP_ANNOTATION: group_name(job),
        VERSION_ANNOTATION: str(dig(job, "status.version", 0)),
        "volcano.sh/job-retry-count": str(dig(job, "status.retryCount", 0)),
    }
    for inherited in ("schedulerName", "priorityClassName"):
        if job["spec"].get(inherited):
            pod["spec"].setdefault(inherited, job["spec"][inherited])
    for position, volume in enumerate(job["spec"].get("volumes") or []):
        name = f"{name_of(job)}-volume-{position}"
        source = {"persistentVolumeClaim": {"claimName": claim_name(job, position)}}
        append(pod["spec"], "volumes", {"name": name, **source})
        for container in pod["spec"]["containers"]:
            append(container, "volumeMounts", {"name": name, "mountPath": volume["mountPath"]})
    return pod


def claim_name(job: Json, position: int) -> str:
    return str(job["spec"]["volumes"][position].get("volumeClaimName") or f"{name_of(job)}-pvc-{position}")


def append(holder: Json, field: str, *entries: Json) -> None:
    holder[field] = [*(holder.get(field) or []), *entries]
