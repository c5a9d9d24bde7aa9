"""How Volcano reads a Job's spec. The controller needs the defaults too, as a test cluster has no webhook."""

from sandbox.objects import Json

DEFAULT_MAX_RETRY = 3


def with_defaults(spec: Json) -> Json:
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
    if plugins.keys() & {"pytorch", "tensorflow", "mpi", "ray"}:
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
