"""Volcano's job controller."""

import time
from collections import defaultdict
from dataclasses import dataclass, field

from sandbox.client import Api
from sandbox.errors import ApiError
from sandbox.job_spec import with_defaults
from sandbox.kinds import CLAIM, JOB, POD, POD_GROUP, QUEUE
from sandbox.objects import (
    Json,
    dig,
    is_finished,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
    parse_timestamp,
    patch_between,
    phase_of,
    timestamp,
    uid_of,
)
from sandbox.standins import job_phases as phases
from sandbox.standins.base import StandIn
from sandbox.standins.job_objects import (
    JOB_LABEL,
    TASK_LABEL,
    build_group,
    build_pod,
    claim_name,
    group_name,
    owned_by,
    pod_name,
)
from sandbox.standins.plugins import apply_plugins, plugin_objects

# About how long Volcano's fifteen retries of a failing job take.
GIVE_UP_SECONDS = 164.0


class SyncError(Exception):
    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


@dataclass
class Memory:
    """What the API cannot tell about a job. Volcano too loses this when it restarts."""

    tasks_by_pod_uid: dict[str, str] = field(default_factory=dict)
    prepared: bool = False
    failing_since: float | None = None


class JobController(StandIn):
    component = "vc-controller-manager"

    def __init__(self, api: Api) -> None:
        super().__init__(api)
        self.give_up_seconds = GIVE_UP_SECONDS
        self._memories: dict[str, Memory] = {}

    def reconcile(self) -> None:
        jobs = self.api.list(JOB.path())
        self._memories = {uid_of(job): self._memories.get(uid_of(job), Memory()) for job in jobs}
        if not jobs:
            return
        groups = {name_of(group): group for group in self.api.list(POD_GROUP.path())}
        pods = defaultdict(list)
        for pod in self.api.list(f"{POD.path()}?labelSelector={JOB_LABEL}"):
            for owner in dig(pod, "metadata.ownerReferences", []):
                pods[owner["uid"]].append(pod)
        for job in jobs:
            if not is_terminating(job):
                with self.isolated(job):
                    job["spec"] = with_defaults(job["spec"])
                    self._sync(job, groups.get(group_name(job)), pods[uid_of(job)])

    def _sync(self, job: Json, group: Json | None, pods: list[Json]) -> None:
        phase = dig(job, "status.state.phase", "Pending")
        if phase in ("Pending", "Running"):
            phase = self._advance(job, phase, group, pods)
        else:
            phase = self._wind_down(job, phase, group, pods)
        self._write_status(job, phase, pods)
        ttl = job["spec"].get("ttlSecondsAfterFinished")
        if ttl is not None and phase in ("Completed", "Failed", "Terminated"):
            expires_at = parse_timestamp(job["status"]["state"]["lastTransitionTime"]) + ttl
            if time.time() >= expires_at:
                self.remove(JOB, job)
            else:
                self.look_again_at(expires_at)

    def _advance(self, job: Json, phase: str, group: Json | None, pods: list[Json]) -> str:
        memory = self._memories[uid_of(job)]
        present = {uid_of(pod): labels_of(pod)[TASK_LABEL] for pod in pods}
        evicted = {task for uid, task in memory.tasks_by_pod_uid.items() if uid not in present}
        if ordered := phases.phase_by_policy(job["spec"], pods, evicted):
            return ordered
        memory.tasks_by_pod_uid = present
        try:
            if not memory.prepared:
                self._prepare(job)
                memory.prepared = True
            if group is None:
                self.api.ensure(POD_GROUP.path(namespace_of(job)), build_group(job))
            elif phase_of(group) != "Pending":
                self._create_missing_pods(job, pods, memory)
        except SyncError as error:
            self.record(JOB, job, error.reason, str(error), warning=True)
            memory.failing_since = memory.failing_since or time.time()
            self.look_again_at(time.time() + 2)
            return "Terminating" if time.time() - memory.failing_since >= self.give_up_seconds else phase
        memory.failing_since = None
        return phases.phase_by_counts(job["spec"], phase, pods)

    def _prepare(self, job: Json) -> None:
        namespace, queue = namespace_of(job), job["spec"]["queue"]
        if not self.api.find(QUEUE.path(name=queue)):
            raise SyncError("PodGroupError", f'queue.scheduling.volcano.sh "{queue}" not found')
        for position, volume in enumerate(job["spec"].get("volumes") or []):
            claim = claim_name(job, position)
            if "volumeClaim" in volume:
                self.api.ensure(CLAIM.path(namespace), owned_by(job, CLAIM, claim, spec=volume["volumeClaim"]))
            elif not self.api.find(CLAIM.path(namespace, claim)):
                raise SyncError("PVCError", f"Failed to create PVC, err: pvc {claim} is not found")
        try:
            for kind, item in plugin_objects(job):
                self.api.ensure(kind.path(namespace), item)
        except ApiError as error:
            raise SyncError("PluginError", f"Execute plugin when job add failed, err: {error.message}") from error

    def _create_missing_pods(self, job: Json, pods: list[Json], memory: Memory) -> None:
        """Appends the new pods to `pods`."""
        existing = {name_of(pod) for pod in pods}
        refusals = []
        for task in job["spec"]["tasks"]:
            for index in range(task["replicas"]):
                if pod_name(job, task, index) in existing:
                    continue
                pod = build_pod(job, task, index)
                apply_plugins(job, pod)
                try:
                    pods.append(self.api.post(POD.path(namespace_of(job)), pod))
                    memory.tasks_by_pod_uid[uid_of(pods[-1])] = task["name"]
                except ApiError as error:
                    refusals.append(f"failed to create pod {name_of(pod)}, err: {error.message}")
        if refusals:
            raise SyncError("FailedCreate", f"Error creating pods: [{' '.join(refusals)}]")

    def _wind_down(self, job: Json, phase: str, group: Json | None, pods: list[Json]) -> str:
        self._memories[uid_of(job)] = Memory()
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
        return "Failed" if phase == "Restarting" else phases.PHASE_AFTER_STOPPING.get(phase, phase)

    def _write_status(self, job: Json, phase: str, pods: list[Json]) -> None:
        old = job.get("status") or {}
        old_phase = dig(old, "state.phase")
        status = {key: value for key, value in old.items() if key not in (*phases.COUNTED, "taskStatusCount")}
        status["minAvailable"] = job["spec"]["minAvailable"]
        if phase not in phases.ENDED_PHASES:  # Volcano drops the counts of a job that has ended
            status |= phases.count_pods(pods)
            if by_task := phases.count_by_task(pods):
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
