"""Volcano's job plugins: the objects that each one creates for a job, and what it adds to every pod."""

import base64
import json
from collections.abc import Callable

from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from sandbox.kinds import CONFIG_MAP, SECRET, SERVICE, Kind
from sandbox.objects import Json, labels_of, name_of, namespace_of
from sandbox.standins.job_objects import INDEX_LABEL, JOB_LABEL, TASK_LABEL, append, owned_by, pod_name

SSH_FILES = ("id_rsa", "id_rsa.pub", "authorized_keys", "config")
SSH_FOLDER = "/root/.ssh"


def plugin_objects(job: Json) -> list[tuple[Kind, Json]]:
    name, plugins = name_of(job), job["spec"]["plugins"]
    objects = []
    if "svc" in plugins:
        service = {
            "clusterIP": "None",
            "selector": {JOB_LABEL: name, "volcano.sh/job-namespace": namespace_of(job)},
            "publishNotReadyAddresses": _options(job, "svc").get("publish-not-ready-addresses") == "true",
        }
        objects.append((CONFIG_MAP, owned_by(job, CONFIG_MAP, f"{name}-svc", data=_host_files(job))))
        objects.append((SERVICE, owned_by(job, SERVICE, name, spec=service)))
    if "ssh" in plugins:
        files = _ssh_keys() | {"config": _ssh_config(job)}
        data = {file: base64.b64encode(text.encode()).decode() for file, text in files.items()}
        objects.append((SECRET, owned_by(job, SECRET, f"{name}-ssh", data=data)))
    return objects


def apply_plugins(job: Json, pod: Json) -> None:
    for name, plugin in POD_PLUGINS.items():
        if name in job["spec"]["plugins"]:
            plugin(job, pod, _options(job, name))


def _options(job: Json, plugin: str) -> dict[str, str]:
    pairs = (argument.lstrip("-").partition("=") for argument in job["spec"]["plugins"][plugin])
    return {name: value if equals else "true" for name, equals, value in pairs}


def _hosts(job: Json, task_name: str) -> list[str]:
    tasks = [task for task in job["spec"]["tasks"] if task["name"] == task_name]
    return [f"{pod_name(job, task, index)}.{name_of(job)}" for task in tasks for index in range(task["replicas"])]


def _host_files(job: Json) -> dict[str, str]:
    files = {}
    for task in job["spec"]["tasks"]:
        hosts, key = _hosts(job, task["name"]), task["name"].replace("-", "_")
        files[f"{key}.host"] = "\n".join(hosts)
        files[f"VC_{key.upper()}_HOSTS"] = ",".join(hosts)
        files[f"VC_{key.upper()}_NUM"] = str(len(hosts))
    return files


def _ssh_keys() -> dict[str, str]:
    """A real RSA pair in Volcano's formats, since the stand-ins also serve real nodes."""
    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    private = key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption()).decode()
    public = key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode() + "\n"
    return {"id_rsa": private, "id_rsa.pub": public, "authorized_keys": public}


def _ssh_config(job: Json) -> str:
    port = _options(job, "ssh").get("ssh-port", "22")
    hosts = [host for task in job["spec"]["tasks"] for host in _hosts(job, task["name"])]
    entries = "".join(f"Host {host.partition('.')[0]}\n  HostName {host}\n  Port {port}\n" for host in hosts)
    return f"StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n{entries}"


def _every_container(pod: Json) -> list[Json]:
    return [*(pod["spec"].get("initContainers") or []), *pod["spec"]["containers"]]


def _set_env(containers: list[Json], **variables: str) -> None:
    for container in containers:
        append(container, "env", *({"name": name, "value": value} for name, value in variables.items()))


def _open_port(containers: list[Json], name: str, port: int) -> None:
    for container in containers:
        if all(entry["containerPort"] != port for entry in container.get("ports") or []):
            append(container, "ports", {"name": name, "containerPort": port})


def _mount(pod: Json, volume: Json, **mount: str) -> None:
    append(pod["spec"], "volumes", volume)
    for container in _every_container(pod):
        append(container, "volumeMounts", {"name": volume["name"], **mount})


def _env(job: Json, pod: Json, options: dict[str, str]) -> None:
    index = labels_of(pod)[INDEX_LABEL]
    _set_env(_every_container(pod), VK_TASK_INDEX=index, VC_TASK_INDEX=index)


def _svc(job: Json, pod: Json, options: dict[str, str]) -> None:
    pod["spec"].setdefault("hostname", name_of(pod))
    pod["spec"].setdefault("subdomain", name_of(job))
    name = f"{name_of(job)}-svc"
    if options.get("inject-hosts-env") != "false":
        keys = [key for key in _host_files(job) if key.startswith("VC_")]
        variables = [{"name": key, "valueFrom": {"configMapKeyRef": {"name": name, "key": key}}} for key in keys]
        for container in _every_container(pod):
            append(container, "env", *variables)
    _mount(pod, {"name": name, "configMap": {"name": name}}, mountPath="/etc/volcano")


def _ssh(job: Json, pod: Json, options: dict[str, str]) -> None:
    name, folder = f"{name_of(job)}-ssh", options.get("ssh-key-file-path", SSH_FOLDER)
    source = {
        "secretName": name,
        "items": [{"key": file, "path": f".ssh/{file}"} for file in SSH_FILES],
        "defaultMode": 0o600 if folder == SSH_FOLDER else 0o644,
    }
    _mount(pod, {"name": name, "secret": source}, mountPath=folder, subPath=".ssh")


def _pytorch(job: Json, pod: Json, options: dict[str, str]) -> None:
    master, worker, port = (
        options.get("master", "master"),
        options.get("worker", "worker"),
        options.get("port", "23456"),
    )
    if not (masters := _hosts(job, master)):
        return
    containers, labels = pod["spec"]["containers"], labels_of(pod)
    _open_port(containers, "pytorchjob-port", int(port))
    _set_env(containers, MASTER_ADDR=masters[0], MASTER_PORT=port, WORLD_SIZE=str(len(masters + _hosts(job, worker))))
    if labels[TASK_LABEL] in (master, worker):
        _set_env(containers, RANK=str(int(labels[INDEX_LABEL]) + 1 if labels[TASK_LABEL] == worker else 0))


def _tensorflow(job: Json, pod: Json, options: dict[str, str]) -> None:
    if [task["replicas"] for task in job["spec"]["tasks"]] == [1]:
        return
    roles = {options.get(role, role): role for role in ("ps", "worker", "chief", "evaluator")}
    port, labels = options.get("port", "2222"), labels_of(pod)
    cluster = {role: [f"{host}:{port}" for host in _hosts(job, task)] for task, role in roles.items()}
    config = {
        "cluster": {role: hosts for role, hosts in cluster.items() if hosts},
        "task": {"type": roles.get(labels[TASK_LABEL], labels[TASK_LABEL]), "index": int(labels[INDEX_LABEL])},
    }
    _set_env(pod["spec"]["containers"], TF_CONFIG=json.dumps(config, separators=(",", ":")))


def _mpi(job: Json, pod: Json, options: dict[str, str]) -> None:
    if labels_of(pod)[TASK_LABEL] == options.get("master", "master"):
        if not (workers := _hosts(job, options.get("worker", "worker"))):
            return
        _set_env(_every_container(pod), MPI_HOST=",".join(workers))
    _open_port(_every_container(pod), "mpijob-port", int(options.get("port", "22")))


POD_PLUGINS: dict[str, Callable[[Json, Json, dict[str, str]], None]] = {
    "env": _env,
    "svc": _svc,
    "ssh": _ssh,
    "pytorch": _pytorch,
    "tensorflow": _tensorflow,
    "mpi": _mpi,
}
