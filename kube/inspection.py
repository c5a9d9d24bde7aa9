"""Checks how a cluster is set up, for `berth-admin doctor`. No function here changes the cluster."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import yaml

from kube import kinds
from kube.client import Connection
from kube.errors import NotFound, Rejected, Unavailable
from kube.kinds import Kind

Raw = dict[str, Any]

_REVIEWS = Kind("/apis/authorization.k8s.io/v1", "selfsubjectaccessreviews", Raw)
_PODS = kinds.PODS.untyped()
_CONFIG_MAPS = kinds.CONFIG_MAPS.untyped()


class Right(NamedTuple):
    verb: str
    group: str
    resource: str
    namespace: str = ""  # Empty means all namespaces.
    name: str = ""  # Empty means every object.


@dataclass(frozen=True)
class SchedulerConfiguration:
    source: str  # The ConfigMap, as NAMESPACE/NAME.
    actions: list[str]
    plugins: dict[str, Raw]  # Each plugin's arguments, by its name.


def server_version(connection: Connection) -> str:
    return str(connection.get(Kind("", "version", Raw), "").get("gitVersion", ""))


def is_served(connection: Connection, kind: Kind[Any]) -> bool:
    """Asks the discovery API, which needs no right."""
    root, _, version = kind.group.rpartition("/")
    try:
        return any(each["name"] == kind.plural for each in connection.get(Kind(root, version, Raw), "")["resources"])
    except NotFound:
        return False


def is_allowed(connection: Connection, right: Right) -> bool:
    resource, _, subresource = right.resource.partition("/")
    attributes = right._asdict() | {"resource": resource, "subresource": subresource}
    return bool(connection.create(_REVIEWS, {"spec": {"resourceAttributes": attributes}})["status"]["allowed"])


def write_refusal(connection: Connection, namespace: str) -> str:
    """Returns why a dry run of a create was refused, or nothing. An admission policy can refuse what RBAC allows."""
    try:
        connection.create(_CONFIG_MAPS, {"metadata": {"generateName": "berth-"}}, namespace=namespace, dry_run=True)
    except (NotFound, Rejected) as error:
        return error.message
    return ""


def has_runtime_class(connection: Connection, name: str) -> bool:
    try:
        return bool(connection.get(kinds.RUNTIME_CLASSES, name))
    except NotFound:
        return False


def ready_pods(connection: Connection, *, labels: str = "", namespace: str = "") -> Iterator[Raw]:
    for pod in connection.list(_PODS, namespace=namespace, labels=labels, fields="status.phase=Running"):
        if any((each["type"], each["status"]) == ("Ready", "True") for each in pod["status"].get("conditions", ())):
            yield pod


def scheduler_configuration(connection: Connection, pod: Raw) -> SchedulerConfiguration:
    """Reads the ConfigMap that this pod of Volcano's scheduler mounts at its --scheduler-conf."""
    namespace, (name, key) = pod["metadata"]["namespace"], _find_configuration(pod["spec"])
    text = connection.get(_CONFIG_MAPS, name, namespace=namespace).get("data", {}).get(key, "")
    try:
        content = yaml.safe_load(text)
        plugins = [plugin for tier in content.get("tiers") or () for plugin in tier.get("plugins") or ()]
        arguments = {str(plugin["name"]): dict(plugin.get("arguments") or {}) for plugin in plugins}
        return SchedulerConfiguration(f"{namespace}/{name}", re.findall(r"[\w-]+", content["actions"]), arguments)
    except (yaml.YAMLError, AttributeError, LookupError, TypeError, ValueError):
        raise Unavailable(f"{key} in the ConfigMap {namespace}/{name} is not a scheduler's configuration") from None


def _find_configuration(spec: Raw) -> tuple[str, str]:
    maps = {volume["name"]: volume["configMap"]["name"] for volume in spec.get("volumes", ()) if "configMap" in volume}
    for container in spec["containers"]:
        command = " ".join([*container.get("command", ()), *container.get("args", ())])
        if option := re.search(r"--scheduler-conf[= ](\S+)", command):
            file = PurePosixPath(option[1])
            for mount in container.get("volumeMounts", ()):
                if mount["name"] in maps and file.is_relative_to(mount["mountPath"]):
                    return maps[mount["name"]], mount.get("subPath") or file.name
    raise Unavailable("its pod takes no --scheduler-conf from a ConfigMap")
