"""Which phase a Volcano Job moves to, given its pods and its policies."""

from collections import Counter

from sandbox.job_spec import policy_events
from sandbox.objects import Json, dig, is_terminating, labels_of, phase_of
from sandbox.standins.job_objects import TASK_LABEL

PHASE_AFTER_ACTION = {
    "RestartJob": "Restarting",
    "TerminateJob": "Terminating",
    "CompleteJob": "Completing",
    "AbortJob": "Aborting",
}
PHASE_AFTER_STOPPING = {"Terminating": "Terminated", "Completing": "Completed", "Aborting": "Aborted"}
ENDED_PHASES = ("Completed", "Failed", "Terminated", "Aborted")
COUNTED = ("pending", "running", "succeeded", "failed", "unknown", "terminating")


def count_pods(pods: list[Json]) -> Counter[str]:
    return Counter("terminating" if is_terminating(pod) else phase_of(pod).lower() for pod in pods)


def count_by_task(pods: list[Json]) -> dict[str, Counter[str]]:
    counts: dict[str, Counter[str]] = {}
    for pod in pods:
        if not is_terminating(pod):
            counts.setdefault(labels_of(pod)[TASK_LABEL], Counter())[phase_of(pod)] += 1
    return counts


def phase_by_policy(spec: Json, pods: list[Json], evicted_tasks: set[str]) -> str | None:
    by_task = count_by_task(pods)
    for task in spec["tasks"]:
        happened: list[tuple[str, int | None]] = [
            ("PodFailed", _first_exit_code(pod))
            for pod in pods
            if labels_of(pod)[TASK_LABEL] == task["name"] and phase_of(pod) == "Failed" and not is_terminating(pod)
        ]
        if task["name"] in evicted_tasks:
            happened.append(("PodEvicted", None))
        if 0 < task["replicas"] <= by_task.get(task["name"], Counter())["Succeeded"]:
            happened.append(("TaskCompleted", None))
        for event, exit_code in happened:
            for policy in (*(task.get("policies") or []), *(spec.get("policies") or [])):
                if {event, "*"} & set(policy_events(policy)) or (exit_code and policy.get("exitCode") == exit_code):
                    if phase := PHASE_AFTER_ACTION.get(policy["action"]):
                        return phase
                    break
    return None


def _first_exit_code(pod: Json) -> int | None:
    statuses = dig(pod, "status.containerStatuses") or [{}]
    return int(dig(statuses[0], "state.terminated.exitCode", 0)) or None


def phase_by_counts(spec: Json, phase: str, pods: list[Json]) -> str:
    counts = count_pods(pods)
    replicas = sum(task["replicas"] for task in spec["tasks"])
    if phase == "Pending":
        started = counts["running"] + counts["succeeded"] + counts["failed"]
        return "Running" if started >= spec["minAvailable"] else "Pending"
    if spec.get("minSuccess") and counts["succeeded"] >= spec["minSuccess"]:
        return "Completed"
    if replicas and counts["succeeded"] + counts["failed"] == replicas:
        return "Completed" if counts["succeeded"] >= (spec.get("minSuccess") or spec["minAvailable"]) else "Failed"
    return "Pending" if counts["pending"] > replicas - spec["minAvailable"] else "Running"
