"""Builds the PodGroup, the pods and the plugins' objects that Volcano derives from a Job."""

import base64
import copy
import json
from collections import Counter
from collections.abc import Callable

from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from sandbox.amounts import Amounts, format_amounts, pod_demand
from sandbox.kinds import CONFIG_MAP, JOB, POD, POD_GROUP, SECRET, SERVICE, Kind
from sandbox.objects import (
    GROUP_ANNOTATION,
    Json,
    all_containers,
    dig,
    get_annotations,
    get_labels,
    get_name,
    get_namespace,
    get_uid,
)

JOB_LABEL = "volcano.sh/job-name"
TASK_LABEL = "volcano.sh/task-spec"
INDEX_LABEL = "volcano.sh/task-index"
VERSION_ANNOTATION = "volcano.sh/job-version"
SSH_FILES = ("id_rsa", "id_rsa.pub", "authorized_keys", "config")
SSH_FOLDER = "/root/.ssh"


def group_name(job: Json) -> str:
    return f"{get_name(job)}-{get_uid(job)}"


def pod_name(job: Json, task: Json, index: int) -> str:
    return f"{get_name(job)}-{task['name']}-{index}"


def owned_by(job: Json, kind: Kind, name: str, **fields: object) -> Json:
    owner = {"apiVersion": JOB.api_version, "kind": JOB.name, "name": get_name(job), "uid": get_uid(job)}
    references = [{**owner, "controller": True, "blockOwnerDeletion": True}]
    metadata = {"name": name, "namespace": get_namespace(job), "ownerReferences": references}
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
    group["metadata"] |= {"labels": get_labels(job), "annotations": get_annotations(job)}
    return group


def _min_resources(spec: Json) -> Amounts:
    """Sums only the templates' requests. Like Volcano, it misses a device that is given only as a limit."""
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
        JOB_LABEL: get_name(job),
        TASK_LABEL: task["name"],
        INDEX_LABEL: str(index),
        "volcano.sh/queue-name": job["spec"]["queue"],
    }
    pod["metadata"]["labels"] = {**get_labels(template), **identity, "volcano.sh/job-namespace": get_namespace(job)}
    pod["metadata"]["annotations"] = {
        **get_annotations(template),
        **identity,
        GROUP_ANNOTATION: group_name(job),
        VERSION_ANNOTATION: str(dig(job, "status.version", 0)),
        "volcano.sh/job-retry-count": str(dig(job, "status.retryCount", 0)),
    }
    pod["spec"].setdefault("schedulerName", job["spec"]["schedulerName"])
    for name, plugin in POD_PLUGINS.items():
        if name in job["spec"]["plugins"]:
            plugin(job, pod, _options(job, name))
    return pod


def append(holder: Json, field: str, *entries: Json) -> None:
    holder[field] = [*(holder.get(field) or []), *entries]


# Each of Volcano's job plugins may create objects for a job, and may change every pod.


def plugin_objects(job: Json) -> list[tuple[Kind, Json]]:
    name, plugins = get_name(job), job["spec"]["plugins"]
    objects = []
    if "svc" in plugins:
        service = {
            "clusterIP": "None",
            "selector": {JOB_LABEL: name, "volcano.sh/job-namespace": get_namespace(job)},
            "publishNotReadyAddresses": _options(job, "svc").get("publish-not-ready-addresses") == "true",
        }
        objects.append((CONFIG_MAP, owned_by(job, CONFIG_MAP, f"{name}-svc", data=_host_files(job))))
        objects.append((SERVICE, owned_by(job, SERVICE, name, spec=service)))
    if "ssh" in plugins:
        files = _ssh_keys() | {"config": _ssh_config(job)}
        data = {file: base64.b64encode(text.encode()).decode() for file, text in files.items()}
        objects.append((SECRET, owned_by(job, SECRET, f"{name}-ssh", data=data)))
    return objects


def _options(job: Json, plugin: str) -> dict[str, str]:
    pairs = (argument.lstrip("-").partition("=") for argument in job["spec"]["plugins"][plugin])
    return {name: value if equals else "true" for name, equals, value in pairs}


def _hosts(job: Json, task_name: str) -> list[str]:
    tasks = [task for task in job["spec"]["tasks"] if task["name"] == task_name]
    return [f"{pod_name(job, task, index)}.{get_name(job)}" for task in tasks for index in range(task["replicas"])]


def _host_files(job: Json) -> dict[str, str]:
    files = {}
    for task in job["spec"]["tasks"]:
        hosts, key = _hosts(job, task["name"]), task["name"].replace("-", "_")
        files[f"{key}.host"] = "\n".join(hosts)
        files[f"VC_{key.upper()}_HOSTS"] = ",".join(hosts)
        files[f"VC_{key.upper()}_NUM"] = str(len(hosts))
    return files


def _ssh_keys() -> dict[str, str]:
    """Makes a real RSA pair in Volcano's formats, since the fake controllers also serve real nodes."""
    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    private = key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption()).decode()
    public = key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode() + "\n"
    return {"id_rsa": private, "id_rsa.pub": public, "authorized_keys": public}


def _ssh_config(job: Json) -> str:
    hosts = [host for task in job["spec"]["tasks"] for host in _hosts(job, task["name"])]
    entries = "".join(f"Host {host.partition('.')[0]}\n  HostName {host}\n  Port 22\n" for host in hosts)
    return f"StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n{entries}"


def _set_env(containers: list[Json], **variables: str) -> None:
    for container in containers:
        append(container, "env", *({"name": name, "value": value} for name, value in variables.items()))


def _open_port(containers: list[Json], name: str, port: int) -> None:
    for container in containers:
        if all(entry["containerPort"] != port for entry in container.get("ports") or []):
            append(container, "ports", {"name": name, "containerPort": port})


def _mount(pod: Json, volume: Json, **mount: str) -> None:
    append(pod["spec"], "volumes", volume)
    for container in all_containers(pod):
        append(container, "volumeMounts", {"name": volume["name"], **mount})


def _env(job: Json, pod: Json, options: dict[str, str]) -> None:
    index = get_labels(pod)[INDEX_LABEL]
    _set_env(all_containers(pod), VK_TASK_INDEX=index, VC_TASK_INDEX=index)


def _svc(job: Json, pod: Json, options: dict[str, str]) -> None:
    pod["spec"].setdefault("hostname", get_name(pod))
    pod["spec"].setdefault("subdomain", get_name(job))
    name = f"{get_name(job)}-svc"
    keys = [key for key in _host_files(job) if key.startswith("VC_")]
    variables = [{"name": key, "valueFrom": {"configMapKeyRef": {"name": name, "key": key}}} for key in keys]
    for container in all_containers(pod):
        append(container, "env", *variables)
    _mount(pod, {"name": name, "configMap": {"name": name}}, mountPath="/etc/volcano")


def _ssh(job: Json, pod: Json, options: dict[str, str]) -> None:
    name, folder = f"{get_name(job)}-ssh", options.get("ssh-key-file-path", SSH_FOLDER)
    source = {
        "secretName": name,
        "items": [{"key": file, "path": f".ssh/{file}"} for file in SSH_FILES],
        "defaultMode": 0o600 if folder == SSH_FOLDER else 0o644,
    }
    _mount(pod, {"name": name, "secret": source}, mountPath=folder, subPath=".ssh")


def _pytorch(job: Json, pod: Json, options: dict[str, str]) -> None:
    master, worker = options.get("master", "master"), options.get("worker", "worker")
    port = options.get("port", "23456")
    if not (masters := _hosts(job, master)):
        return
    containers, labels = pod["spec"]["containers"], get_labels(pod)
    _open_port(containers, "pytorchjob-port", int(port))
    _set_env(containers, MASTER_ADDR=masters[0], MASTER_PORT=port, WORLD_SIZE=str(len(masters + _hosts(job, worker))))
    if labels[TASK_LABEL] in (master, worker):
        _set_env(containers, RANK=str(int(labels[INDEX_LABEL]) + 1 if labels[TASK_LABEL] == worker else 0))


def _tensorflow(job: Json, pod: Json, options: dict[str, str]) -> None:
    if [task["replicas"] for task in job["spec"]["tasks"]] == [1]:
        return
    roles = {options.get(role, role): role for role in ("ps", "worker", "chief", "evaluator")}
    port, labels = options.get("port", "2222"), get_labels(pod)
    cluster = {role: [f"{host}:{port}" for host in _hosts(job, task)] for task, role in roles.items()}
    config = {
        "cluster": {role: hosts for role, hosts in cluster.items() if hosts},
        "task": {"type": roles.get(labels[TASK_LABEL], labels[TASK_LABEL]), "index": int(labels[INDEX_LABEL])},
    }
    _set_env(pod["spec"]["containers"], TF_CONFIG=json.dumps(config, separators=(",", ":")))


def _mpi(job: Json, pod: Json, options: dict[str, str]) -> None:
    if get_labels(pod)[TASK_LABEL] == options.get("master", "master"):
        if not (workers := _hosts(job, options.get("worker", "worker"))):
            return
        _set_env(all_containers(pod), MPI_HOST=",".join(workers))
    _open_port(all_containers(pod), "mpijob-port", int(options.get("port", "22")))


POD_PLUGINS: dict[str, Callable[[Json, Json, dict[str, str]], None]] = {
    "env": _env,
    "svc": _svc,
    "ssh": _ssh,
    "pytorch": _pytorch,
    "tensorflow": _tensorflow,
    "mpi": _mpi,
}
