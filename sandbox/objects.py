"""Reading Kubernetes objects that are held as plain JSON."""

import time
from datetime import UTC, datetime
from typing import Any

Json = dict[str, Any]

GROUP_ANNOTATION = "scheduling.k8s.io/group-name"
# Marks a pod loaded from a dump. The kubelet leaves its status as it was dumped.
LOADED_ANNOTATION = "sandbox.berth/loaded"


def dig(item: Any, path: str, default: Any = None) -> Any:
    for key in path.split("."):
        if not isinstance(item, dict) or item.get(key) is None:
            return default
        item = item[key]
    return item


def name_of(item: Json) -> str:
    return str(item["metadata"]["name"])


def namespace_of(item: Json) -> str:
    return str(item["metadata"].get("namespace", ""))


def uid_of(item: Json) -> str:
    return str(item["metadata"]["uid"])


def labels_of(item: Json) -> dict[str, str]:
    return dig(item, "metadata.labels") or {}


def annotations_of(item: Json) -> dict[str, str]:
    return dig(item, "metadata.annotations") or {}


def node_of(pod: Json) -> str:
    return str(pod["spec"].get("nodeName", ""))


def phase_of(item: Json) -> str:
    return str(dig(item, "status.phase", "Pending"))


def is_finished(pod: Json) -> bool:
    return phase_of(pod) in ("Succeeded", "Failed")


def is_terminating(item: Json) -> bool:
    return "deletionTimestamp" in item["metadata"]


def holds_resources(pod: Json) -> bool:
    return bool(node_of(pod)) and not is_finished(pod)


def condition_of(item: Json, kind: str) -> Json:
    return next((c for c in dig(item, "status.conditions", []) if c["type"] == kind), {})


def timestamp(moment: float | None = None) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() if moment is None else moment))


def parse_timestamp(text: str) -> float:
    moment = datetime.fromisoformat(text)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def merge_patch(target: Any, patch: Any) -> Any:
    """RFC 7386. Neither argument is changed."""
    if not isinstance(patch, dict):
        return patch
    merged = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = merge_patch(merged.get(key), value)
    return merged


def patch_between(old: Json, new: Json) -> Json:
    """The merge patch that turns `old` into `new`."""
    patch: Json = dict.fromkeys(old.keys() - new.keys())
    for key, value in new.items():
        if isinstance(value, dict) and isinstance(old.get(key), dict):
            if inner := patch_between(old[key], value):
                patch[key] = inner
        elif old.get(key) != value:
            patch[key] = value
    return patch
