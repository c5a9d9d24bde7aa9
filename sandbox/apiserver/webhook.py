"""Volcano's admission webhooks for jobs and queues."""

from sandbox.apiserver.validation import DNS_LABEL, Lister, pod_spec_problems
from sandbox.errors import ApiError
from sandbox.job_spec import policy_events, with_defaults
from sandbox.kinds import QUEUE
from sandbox.objects import Json, dig, name_of

KNOWN_PLUGINS = {"env", "svc", "ssh", "pytorch", "tensorflow", "mpi", "ray", "hcclrank"}


def admit_queue(queue: Json) -> None:
    queue["spec"] = {"weight": 1, "reclaimable": True, **(queue.get("spec") or {})}


def admit_job(job: Json, select: Lister) -> None:
    spec = job["spec"] = with_defaults(job.get("spec") or {})
    problems = _task_problems(name_of(job), spec) + _queue_problems(spec["queue"], select(QUEUE, ""))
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
    queue = next((queue for queue in queues if name_of(queue) == name), None)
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
        if bool(events) == ("exitCode" in policy):
            problems.append("a policy must have either events or an exitCode")
        if policy.get("exitCode") == 0:
            problems.append("0 is not a valid error code")
        problems += [f"duplicate event {event} across different policy" for event in events if event in seen]
        seen += events
    if "*" in seen and len(seen) > 1:
        problems.append("if there's * here, no other policy should be here")
    return problems
