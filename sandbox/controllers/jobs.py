"""Fakes Volcano's job controller and queue controller."""

import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from sandbox.client import Api
from sandbox.controllers.base import Controller
from sandbox.controllers.job_objects import (
    JOB_LABEL,
    TASK_LABEL,
    build_group,
    build_pod,
    group_name,
    plugin_objects,
    pod_name,
)
from sandbox.kinds import JOB, POD, POD_GROUP, QUEUE
from sandbox.objects import (
    ApiError,
    Json,
    dig,
    get_labels,
    get_name,
    get_namespace,
    get_phase,
    get_uid,
    is_finished,
    is_terminating,
    patch_between,
    policy_events,
    timestamp,
    with_defaults,
)

# Volcano's fifteen retries of a failing job take about this long.
GIVE_UP_SECONDS = 164.0
PHASE_AFTER_ACTION = {"RestartJob": "Restarting", "TerminateJob": "Terminating", "CompleteJob": "Completing"}
PHASE_AFTER_STOPPING = {"Terminating": "Terminated", "Completing": "Completed", "Aborting": "Aborted"}
ENDED_PHASES = ("Completed", "Failed", "Terminated", "Aborted")
COUNTED = ("pending", "running", "succeeded", "failed", "unknown", "terminating")


class SyncError(Exception):
    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


@dataclass
class JobCache:
    """Holds what the API does not record about a job. Volcano also loses this when it restarts."""

    tasks_by_pod_uid: dict[str, str] = field(default_factory=dict)
    prepared: bool = False
    failing_since: float | None = None


class JobController(Controller):
    component = "vc-controller-manager"

    def __init__(self, api: Api) -> None:
        super().__init__(api)
        self.give_up_seconds = GIVE_UP_SECONDS
        self._caches: dict[str, JobCache] = {}

    def reconcile(self) -> None:
        jobs = self.api.list(JOB.path())
        self._caches = {get_uid(job): self._caches.get(get_uid(job), JobCache()) for job in jobs}
        if not jobs:
            return
        groups = {get_name(group): group for group in self.api.list(POD_GROUP.path())}
        pods = defaultdict(list)
        for pod in self.api.list(f"{POD.path()}?labelSelector={JOB_LABEL}"):
            for owner in dig(pod, "metadata.ownerReferences", []):
                pods[owner["uid"]].append(pod)
        for job in jobs:
            if not is_terminating(job):
                with self.isolated(job):
                    job["spec"] = with_defaults(job["spec"])
                    self._sync(job, groups.get(group_name(job)), pods[get_uid(job)])

    def _sync(self, job: Json, group: Json | None, pods: list[Json]) -> None:
        phase = dig(job, "status.state.phase", "Pending")
        if phase in ("Pending", "Running"):
            phase = self._advance(job, phase, group, pods)
        else:
            phase = self._wind_down(job, phase, group, pods)
        self._write_status(job, phase, pods)

    def _advance(self, job: Json, phase: str, group: Json | None, pods: list[Json]) -> str:
        cache = self._caches[get_uid(job)]
        present = {get_uid(pod): get_labels(pod)[TASK_LABEL] for pod in pods}
        evicted = {task for uid, task in cache.tasks_by_pod_uid.items() if uid not in present}
        if ordered := phase_by_policy(job["spec"], pods, evicted):
            return ordered
        cache.tasks_by_pod_uid = present
        try:
            if not cache.prepared:
                self._prepare(job)
                cache.prepared = True
            if group is None:
                self.api.ensure(POD_GROUP.path(get_namespace(job)), build_group(job))
            elif get_phase(group) != "Pending":
                self._create_missing_pods(job, pods, cache)
        except SyncError as error:
            self.record(JOB, job, error.reason, str(error), warning=True)
            cache.failing_since = cache.failing_since or time.time()
            self.requeue_at(time.time() + 2)
            return "Terminating" if time.time() - cache.failing_since >= self.give_up_seconds else phase
        cache.failing_since = None
        return phase_by_counts(job["spec"], phase, pods)

    def _prepare(self, job: Json) -> None:
        namespace, queue = get_namespace(job), job["spec"]["queue"]
        if not self.api.find(QUEUE.path(name=queue)):
            raise SyncError("PodGroupError", f'queue.scheduling.volcano.sh "{queue}" not found')
        try:
            for kind, item in plugin_objects(job):
                self.api.ensure(kind.path(namespace), item)
        except ApiError as error:
            raise SyncError("PluginError", f"Execute plugin when job add failed, err: {error.message}") from error

    def _create_missing_pods(self, job: Json, pods: list[Json], cache: JobCache) -> None:
        """Appends the new pods to `pods`."""
        existing = {get_name(pod) for pod in pods}
        refusals = []
        for task in job["spec"]["tasks"]:
            for index in range(task["replicas"]):
                if pod_name(job, task, index) in existing:
                    continue
                pod = build_pod(job, task, index)
                try:
                    pods.append(self.api.post(POD.path(get_namespace(job)), pod))
                    cache.tasks_by_pod_uid[get_uid(pods[-1])] = task["name"]
                except ApiError as error:
                    refusals.append(f"failed to create pod {get_name(pod)}, err: {error.message}")
        if refusals:
            raise SyncError("FailedCreate", f"Error creating pods: [{' '.join(refusals)}]")

    def _wind_down(self, job: Json, phase: str, group: Json | None, pods: list[Json]) -> str:
        self._caches[get_uid(job)] = JobCache()
        retrying = phase == "Restarting" and dig(job, "status.retryCount", 0) < job["spec"]["maxRetry"]
        for pod in pods:
            if not is_terminating(pod) and (retrying or not is_finished(pod)):
                self.remove(POD, pod)
                pod["metadata"]["deletionTimestamp"] = timestamp()
        if group:
            self.remove(POD_GROUP, group)
        if retrying:
            return phase if pods else "Pending"
        # The job does not wait for its pods: they may hold their devices for a while after it has ended.
        return "Failed" if phase == "Restarting" else PHASE_AFTER_STOPPING.get(phase, phase)

    def _write_status(self, job: Json, phase: str, pods: list[Json]) -> None:
        old = job.get("status") or {}
        old_phase = dig(old, "state.phase")
        status = {key: value for key, value in old.items() if key not in (*COUNTED, "taskStatusCount")}
        status["minAvailable"] = job["spec"]["minAvailable"]
        if phase not in ENDED_PHASES:  # Volcano drops the counts of a job that has ended.
            status |= count_pods(pods)
            if by_task := count_by_task(pods):
                status["taskStatusCount"] = {task: {"phase": dict(counts)} for task, counts in by_task.items()}
        if phase == old_phase and status == old:
            return
        status["state"] = {"phase": phase, "lastTransitionTime": timestamp()}
        if phase != old_phase:
            status["conditions"] = [*old.get("conditions", []), {"status": phase, "lastTransitionTime": timestamp()}]
            if phase == "Restarting":
                status |= {key: old.get(key, 0) + 1 for key in ("retryCount", "version")}
        unchanged = {"resourceVersion": job["metadata"]["resourceVersion"]}
        self.api.patch(f"{JOB.path_of(job)}/status", {"metadata": unchanged, "status": patch_between(old, status)})
        job["status"] = status


def count_pods(pods: list[Json]) -> Counter[str]:
    return Counter("terminating" if is_terminating(pod) else get_phase(pod).lower() for pod in pods)


def count_by_task(pods: list[Json]) -> dict[str, Counter[str]]:
    counts: dict[str, Counter[str]] = {}
    for pod in pods:
        if not is_terminating(pod):
            counts.setdefault(get_labels(pod)[TASK_LABEL], Counter())[get_phase(pod)] += 1
    return counts


def phase_by_policy(spec: Json, pods: list[Json], evicted_tasks: set[str]) -> str | None:
    """Returns the phase that the first matching policy leads to. A task's own policies come before the job's."""
    by_task = count_by_task(pods)
    for task in spec["tasks"]:
        counts = by_task.get(task["name"], Counter())
        events = {
            "PodFailed": counts["Failed"] > 0,
            "PodEvicted": task["name"] in evicted_tasks,
            "TaskCompleted": 0 < task["replicas"] <= counts["Succeeded"],
        }
        for event, has_happened in events.items():
            for policy in (*(task.get("policies") or []), *(spec.get("policies") or [])):
                if has_happened and event in policy_events(policy):
                    return PHASE_AFTER_ACTION[policy["action"]]
    return None


def phase_by_counts(spec: Json, phase: str, pods: list[Json]) -> str:
    counts = count_pods(pods)
    replicas = sum(task["replicas"] for task in spec["tasks"])
    if phase == "Pending":
        started = counts["running"] + counts["succeeded"] + counts["failed"]
        return "Running" if started >= spec["minAvailable"] else "Pending"
    if replicas and counts["succeeded"] + counts["failed"] == replicas:
        return "Completed" if counts["succeeded"] >= spec["minAvailable"] else "Failed"
    return "Pending" if counts["pending"] > replicas - spec["minAvailable"] else "Running"


class QueueController(Controller):
    component = "vc-queue-controller"

    def reconcile(self) -> None:
        queues = self.api.list(QUEUE.path())
        if not any(get_name(queue) == "default" for queue in queues):
            default = {"metadata": {"name": "default"}, "spec": {"weight": 1}}
            self.api.ensure(QUEUE.path(), {"apiVersion": QUEUE.api_version, "kind": QUEUE.name, **default})
        for queue in queues:
            if not dig(queue, "status.state"):
                with self.isolated(queue):
                    self.api.patch(f"{QUEUE.path_of(queue)}/status", {"status": {"state": "Open"}})
