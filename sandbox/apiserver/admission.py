"""Applies the defaults and checks of kube-apiserver, and of Volcano's webhooks, before an object is stored."""

import re

from sandbox.amounts import parse_amounts
from sandbox.apiserver.pod_limits import Lister, default_limit_range, enforce_limits, mutate_pod
from sandbox.kinds import CLAIM, JOB, LIMIT_RANGE, NAMESPACE, NODE, POD, QUEUE, SECRET, SERVICE, Kind
from sandbox.objects import (
    ApiError,
    Json,
    all_containers,
    dig,
    get_name,
    policy_events,
    with_defaults,
)

DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
SERVICE_NAME = re.compile(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?")
DNS_SUBDOMAIN = re.compile(r"(?=.{1,253}$)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
LABEL_VALUE = re.compile(r"([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?")
KNOWN_PLUGINS = {"env", "svc", "ssh", "pytorch", "tensorflow", "mpi"}


def pod_spec_problems(spec: Json) -> list[str]:
    problems = [] if spec.get("containers") else ["spec.containers: Required value"]
    volumes = {volume["name"] for volume in spec.get("volumes") or []}
    for field in ("initContainers", "containers"):
        for index, container in enumerate(spec.get(field) or []):
            problems += [f"spec.{field}[{index}].{problem}" for problem in _container_problems(container, volumes)]
    return problems


def _container_problems(container: Json, volumes: set[str]) -> list[str]:
    problems = [f"{field}: Required value" for field in ("name", "image") if not container.get(field)]
    for mount in container.get("volumeMounts") or []:
        if mount["name"] not in volumes:
            problems.append(f'volumeMounts.name: Not found: "{mount["name"]}"')
    try:
        requests, limits = (parse_amounts(dig(container, f"resources.{side}")) for side in ("requests", "limits"))
    except ValueError as error:
        return [*problems, f"resources: Invalid value: {error}"]
    for name, amount in requests.items():
        if "/" in name and "kubernetes.io/" not in name and limits.get(name) != amount:
            problems.append(f"resources.requests: Invalid value: must be equal to {name} limit")
        elif amount > limits.get(name, amount):
            problems.append(f"resources.requests: Invalid value: must be less than or equal to {name} limit")
    return problems


# kube-apiserver's admission


def admit_new(kind: Kind, item: Json, select: Lister) -> None:
    check_metadata(kind, item)
    if kind is POD:
        _refuse_if(kind, item, pod_spec_problems(item.get("spec") or {}))
        _default_pod(item)
        mutate_pod(item, select)
        enforce_limits(item, select)
    elif kind is LIMIT_RANGE:
        default_limit_range(item)
    elif kind is JOB:
        admit_job(item, select)
    elif kind is QUEUE:
        item["spec"] = {"weight": 1, "reclaimable": True, **(item.get("spec") or {})}
    elif kind is NODE:
        item.setdefault("spec", {})
    elif kind is NAMESPACE:
        item["status"] = {"phase": "Active"}
    elif kind is SECRET:
        item.setdefault("type", "Opaque")
    elif kind is CLAIM:
        item["status"] = {"phase": "Bound"}


def check_metadata(kind: Kind, item: Json) -> None:
    metadata, problems = item["metadata"], []
    name = metadata.get("name", "")
    if not {NAMESPACE: DNS_LABEL, SERVICE: SERVICE_NAME}.get(kind, DNS_SUBDOMAIN).fullmatch(name):
        problems.append(f'metadata.name: Invalid value: "{name}": must be a lowercase DNS name')
    for value in (metadata.get("labels") or {}).values():
        if not LABEL_VALUE.fullmatch(value):
            problems.append(f'metadata.labels: Invalid value: "{value}": must be at most 63 of A-Z a-z 0-9 - _ .')
    if not all(owner.get("uid") and owner.get("name") for owner in metadata.get("ownerReferences") or []):
        problems.append("metadata.ownerReferences: Required value: name and uid")
    _refuse_if(kind, item, problems)


def _refuse_if(kind: Kind, item: Json, problems: list[str]) -> None:
    if problems:
        name = item["metadata"].get("name", "")
        raise ApiError(422, "Invalid", f'{kind.name} "{name}" is invalid: {", ".join(problems)}')


def _default_pod(pod: Json) -> None:
    spec = pod["spec"]
    spec.setdefault("restartPolicy", "Always")
    spec.setdefault("schedulerName", "default-scheduler")
    spec.setdefault("terminationGracePeriodSeconds", 30)
    for container in all_containers(pod):
        limits = dig(container, "resources.limits", {})
        sides = {"limits": limits, "requests": limits | dig(container, "resources.requests", {})}
        container["resources"] = {
            side: {name: str(value) for name, value in values.items()} for side, values in sides.items() if values
        }
    pod["status"] = {"phase": "Pending"}


# Volcano's webhooks


def admit_job(job: Json, select: Lister) -> None:
    spec = job["spec"] = with_defaults(job.get("spec") or {})
    problems = _task_problems(get_name(job), spec) + _queue_problems(spec["queue"], select(QUEUE, ""))
    problems += [f"unable to find job plugin: {name}" for name in spec.get("plugins", {}) if name not in KNOWN_PLUGINS]
    for holder in (spec, *spec["tasks"]):
        problems += _policy_problems(holder.get("policies") or [])
    if problems:
        raise ApiError(
            400, "", f'admission webhook "validatejob.volcano.sh" denied the request: {"; ".join(problems)};'
        )


def _task_problems(job_name: str, spec: Json) -> list[str]:
    tasks = spec["tasks"]
    if not tasks:
        return ["No task specified in job spec"]
    problems = []
    names = [task["name"] for task in tasks]
    for position, task in enumerate(tasks):
        if task["name"] in names[:position]:
            problems.append(f"duplicated task name {task['name']}")
        if not DNS_LABEL.fullmatch(task["name"]):
            problems.append(f"task name {task['name']} must be a lowercase RFC 1123 label")
        if len(pod_name := f"{job_name}-{task['name']}-{position}") > 63:
            problems.append(f"create pod with name {pod_name} validate failed: must be no more than 63 characters")
        if task["minAvailable"] > task["replicas"]:
            problems.append(f"'minAvailable' is greater than 'replicas' in task: {task['name']}")
        problems += [f"spec.task[{position}].template.{p}" for p in pod_spec_problems(dig(task, "template.spec", {}))]
    if spec["minAvailable"] > sum(task["replicas"] for task in tasks):
        problems.append("job 'minAvailable' should not be greater than total replicas in tasks")
    if "mpi" in spec["plugins"] and "master" not in names and not any("master=" in a for a in spec["plugins"]["mpi"]):
        problems.append("The specified mpi master task was not found")
    return problems


def _queue_problems(name: str, queues: list[Json]) -> list[str]:
    queue = next((queue for queue in queues if get_name(queue) == name), None)
    if queue is None:
        return [f'unable to find job queue: queue.scheduling.volcano.sh "{name}" not found']
    if (state := dig(queue, "status.state", "")) != "Open":
        return [f"can only submit job to queue with state `Open`, queue `{name}` status is `{state}`"]
    if name == "root" or any(dig(other, "spec.parent") == name for other in queues):
        return [f"can only submit job to leaf queue, queue `{name}` has child queues"]
    return []


def _policy_problems(policies: list[Json]) -> list[str]:
    problems = []
    seen: list[str] = []
    for policy in policies:
        events = policy_events(policy)
        if not events:
            problems.append("a policy must have events")
        problems += [f"duplicate event {event} across different policy" for event in events if event in seen]
        seen += events
    return problems
