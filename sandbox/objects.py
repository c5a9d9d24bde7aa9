"""Reads and patches Kubernetes objects that are held as plain JSON."""

import time
from datetime import UTC, datetime
from typing import Any

Json = dict[str, Any]

GROUP_ANNOTATION = "scheduling.k8s.io/group-name"
# This marks a pod that was loaded from a dump. The kubelet leaves its status as it was dumped.
LOADED_ANNOTATION = "sandbox.berth/loaded"
DEFAULT_MAX_RETRY = 3


def dig(item: Any, path: str, default: Any = None) -> Any:
    for key in path.split("."):
        if not isinstance(item, dict) or item.get(key) is None:
            return default
        item = item[key]
    return item


def get_name(item: Json) -> str:
    return str(item["metadata"]["name"])


def get_namespace(item: Json) -> str:
    return str(item["metadata"].get("namespace", ""))


def get_key(item: Json) -> tuple[str, str]:
    return get_namespace(item), get_name(item)


def get_uid(item: Json) -> str:
    return str(item["metadata"]["uid"])


def get_labels(item: Json) -> dict[str, str]:
    return dig(item, "metadata.labels") or {}


def get_annotations(item: Json) -> dict[str, str]:
    return dig(item, "metadata.annotations") or {}


def get_node_name(pod: Json) -> str:
    return str(pod["spec"].get("nodeName", ""))


def get_phase(item: Json) -> str:
    return str(dig(item, "status.phase", "Pending"))


def is_finished(pod: Json) -> bool:
    return get_phase(pod) in ("Succeeded", "Failed")


def is_terminating(item: Json) -> bool:
    return "deletionTimestamp" in item["metadata"]


def holds_resources(pod: Json) -> bool:
    return bool(get_node_name(pod)) and not is_finished(pod)


def all_containers(pod: Json) -> list[Json]:
    return [*dig(pod, "spec.initContainers", []), *pod["spec"]["containers"]]


def get_condition(item: Json, kind: str) -> Json:
    return next((c for c in dig(item, "status.conditions", []) if c["type"] == kind), {})


def timestamp(moment: float | None = None) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() if moment is None else moment))


def parse_timestamp(text: str) -> float:
    moment = datetime.fromisoformat(text)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def merge_patch(target: Any, patch: Any) -> Any:
    """Applies a JSON merge patch (RFC 7386), and changes neither argument."""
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
    """Computes the merge patch that turns `old` into `new`."""
    patch: Json = dict.fromkeys(old.keys() - new.keys())
    for key, value in new.items():
        if isinstance(value, dict) and isinstance(old.get(key), dict):
            if inner := patch_between(old[key], value):
                patch[key] = inner
        elif old.get(key) != value:
            patch[key] = value
    return patch


class ApiError(Exception):
    """The API server refused a request. `status` is the HTTP status, and the rest comes from the Status object."""

    def __init__(self, status: int, reason: str = "", message: str = "") -> None:
        super().__init__(f"{status} {reason}: {message}")
        self.status = status
        self.reason = reason
        self.message = message

    def as_status(self) -> Json:
        details = {"status": "Failure", "message": self.message, "reason": self.reason, "code": self.status}
        return {"kind": "Status", "apiVersion": "v1", "metadata": {}, **details}


def with_defaults(spec: Json) -> Json:
    """Fills in a Volcano Job's defaults. The job controller needs this too, as a test cluster has no webhook."""
    tasks = [
        {
            "name": f"default{position}",
            "replicas": 0,
            "minAvailable": task.get("replicas", 0),
            **task,
            "maxRetry": task.get("maxRetry") or DEFAULT_MAX_RETRY,
        }
        for position, task in enumerate(spec.get("tasks") or [])
    ]
    plugins = {name: arguments or [] for name, arguments in (spec.get("plugins") or {}).items()}
    if plugins.keys() & {"pytorch", "tensorflow", "mpi"}:
        plugins.setdefault("svc", [])
    if "mpi" in plugins:
        plugins.setdefault("ssh", [])
    return {
        **spec,
        "queue": spec.get("queue") or "default",
        "schedulerName": spec.get("schedulerName") or "volcano",
        "maxRetry": spec.get("maxRetry") or DEFAULT_MAX_RETRY,
        "minAvailable": spec.get("minAvailable") or sum(task["minAvailable"] for task in tasks),
        "tasks": tasks,
        "plugins": plugins,
    }


def policy_events(policy: Json) -> list[str]:
    return [*(policy.get("events") or []), *([policy["event"]] if policy.get("event") else [])]
