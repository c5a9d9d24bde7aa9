"""Reads kubectl's dump of a cluster, and drops every field that does not decide where a job fits."""

from dataclasses import dataclass
from typing import Any

import msgspec

from core.parsing.text import decode_text
from kube.objects import Node, Pod

Raw = dict[str, Any]

KUBECTL = "kubectl get nodes,pods -A -o json"
_KINDS: dict[str, type[Node | Pod]] = {"Node": Node, "Pod": Pod}
# Berth reads these fields only of its own pods. In external pods they say nothing about room, and may be private.
_PRIVATE_IN_PODS = frozenset(
    {"labels", "message", "state", "conditions", "priorityClassName", "scheduling.k8s.io/group-name"}
)
# These fields change from one dump of a cluster to the next, and the sandbox sets its own.
_SERVER_SET = frozenset({"uid", "resourceVersion", "creationTimestamp"})


class DumpError(Exception):
    """The message is printed after the file's name."""


@dataclass(frozen=True)
class Dump:
    nodes: list[Raw]
    pods: list[Raw]


def read_dump(content: bytes) -> Dump:
    nodes, pods = [], []
    for number, item in enumerate(_parse_items(decode_text(content)), 1):
        known = _parse_item(item, number)
        if isinstance(known, Node):
            nodes.append({"kind": "Node", **_intersect(item, msgspec.to_builtins(known), _SERVER_SET)})
        elif known and known.spec.node_name and not known.finished:
            pods.append(_strip_pod(item, known))
    if not nodes:
        raise DumpError("holds no nodes.")
    names = {node["metadata"]["name"] for node in nodes}
    return Dump(nodes, [pod for pod in pods if pod["spec"]["nodeName"] in names])


def _parse_items(text: str) -> list[Any]:
    if not (text := text.strip()):
        raise DumpError("is empty.")
    if not text.startswith("{"):
        raise DumpError(f"is not kubectl's JSON: it begins with {text.splitlines()[0][:40]!r}.")
    try:
        document = msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise DumpError(f"is damaged: {error}.") from None
    if not isinstance(items := document.get("items"), list):
        raise DumpError("is not a list of objects: it has no `items`.")
    return items


def _parse_item(item: Any, number: int) -> Node | Pod | None:
    if not isinstance(item, dict) or not isinstance(kind := item.get("kind"), str):
        raise DumpError(f"does not say what kind of object item {number} is.")
    if kind not in _KINDS:
        return None
    try:
        known = msgspec.convert(item, _KINDS[kind])
    except msgspec.ValidationError as error:
        raise DumpError(f"has a {kind} that cannot be read, item {number}: {error}.") from None
    if not known.metadata.name:
        raise DumpError(f"has a {kind} without a name, item {number}.")
    return known


def _strip_pod(item: Raw, known: Pod) -> Raw:
    pod: Raw = _intersect(item, msgspec.to_builtins(known), _SERVER_SET | _PRIVATE_IN_PODS)
    for container in (*pod["spec"].get("containers", ()), *pod["spec"].get("initContainers", ())):
        container["image"] = "not-kept"
    # The sandbox's kubelet does not touch a pod that has a status.
    return {**pod, "kind": "Pod", "status": {**pod.get("status", {}), "phase": known.status.phase}}


def _intersect(given: Any, known: Any, without: frozenset[str]) -> Any:
    """Returns the fields that are in both. This drops what Berth does not read, such as a container's environment."""
    if isinstance(given, dict) and isinstance(known, dict):
        keys = (key for key in given if key in known and key not in without)
        return {key: _intersect(given[key], known[key], without) for key in keys}
    if isinstance(given, list) and isinstance(known, list):
        return [_intersect(*pair, without) for pair in zip(given, known, strict=True)]
    return given
