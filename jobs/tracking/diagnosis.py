"""Reads an attempt's Volcano Job and pods. The pods decide: Volcano's phases lag, move back and give no reasons."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from jobs.codes import RunCode
from jobs.manifests.names import GIT_CONTAINER, HELPER_CONTAINER
from jobs.states import State
from jobs.tracking.containers import (
    began_command,
    failed_init_container,
    is_up,
    phase_of,
    start_of,
    termination_of,
    waits_for_peers,
)
from jobs.tracking.evictions import own_eviction
from kube.objects import Pod, StateDetail, VolcanoJob
from planning.reasons import Reason, reason

_GIVEN_UP = ("Failed", "Restarting", "Terminating", "Terminated", "Aborting", "Aborted")
_IMAGE_ERRORS = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "ImageInspectError")
_START_ERRORS = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")
_NODE_LOSS = ("DeletionByTaintManager", "DeletionByPodGC", "NodeLost", "NodeShutdown", "Terminated")
_NOT_A_REFUSAL = ("NodeLost", "DeadlineExceeded")
_LOST_IN_A_REBOOT = ("Unknown", "ContainerStatusUnknown")
_IMAGE_SETTINGS = {HELPER_CONTAINER: "BERTH_HELPER_IMAGE", GIT_CONTAINER: "BERTH_GIT_IMAGE"}
_NEVER = datetime.max.replace(tzinfo=UTC)


@dataclass(frozen=True)
class Diagnosis:
    """`state` is final if the attempt is over. Otherwise `why` is an error that keeps a container from starting."""

    state: State
    why: Reason | None = None
    exit_code: int | None = None


def diagnose(
    job: VolcanoJob | None,
    workers: Sequence[Pod | None],
    *,
    decisive: Collection[str],
    was_bound: bool,
    may_have_run: bool,
) -> Diagnosis:
    """`workers` has an entry for each expected pod, None where it does not exist. `decisive` names those that count."""
    pods = {index: pod for index, pod in enumerate(workers) if pod}
    phase = job.status.state.phase if job else ""
    all_there = len(pods) == len(workers)
    succeeded = {pod.metadata.name for pod in pods.values() if _succeeded(pod)}
    completed = phase in ("Completing", "Completed") or succeeded.issuperset(decisive)
    if completed and not any(map(was_killed_for_memory, pods.values())):
        return Diagnosis(State.SUCCEEDED, exit_code=0)
    if job is None or job.metadata.deletion_timestamp:
        return Diagnosis(State.FAILED, reason(RunCode.DELETED_OUTSIDE))
    if failure := _disruption(pods, may_have_run=may_have_run) or _failure(pods):
        return failure
    # Under Berth's policy only a failed or a deleted pod takes a Job to these two phases.
    gone = [index for index, pod in enumerate(workers) if pod is None or _being_removed(pod)]
    if gone and (phase in ("Failed", "Restarting") or (was_bound and phase not in _GIVEN_UP)):
        # Once Volcano has gone on to delete the others, there is no telling which was first.
        facts: dict[str, object] = {"worker": gone[0]} if len(gone) == 1 else {}
        if with_failed_sidecar := [
            pod.metadata.name for pod in pods.values() if _succeeded(pod) and pod.status.phase == "Failed"
        ]:
            facts["cause"] = f"Volcano stopped the job because a sidecar of the pod {with_failed_sidecar[0]} failed."
        return Diagnosis(State.FAILED, reason(RunCode.EVICTED, **facts))
    if phase in _GIVEN_UP:
        return Diagnosis(State.FAILED, reason(RunCode.STOPPED_BY_VOLCANO, phase=phase))
    if not all_there or not all(pod.spec.node_name for pod in pods.values()):
        return Diagnosis(State.SCHEDULING)
    if any(not is_up(pod) or waits_for_peers(pod) for pod in pods.values()):
        error = start_error(pods)
        # A webhook has demanded runAsNonRoot of the container that prepares folders.
        if error and "runAsUser breaks non-root policy" in error.details["cause"]:
            return Diagnosis(State.FAILED, reason(RunCode.REJECTED, cause=error.details["cause"]))
        return Diagnosis(State.STARTING, error)
    return Diagnosis(State.RUNNING)


def was_killed_for_memory(pod: Pod) -> bool:
    """The kernel may have killed only a child, so that the command itself exited with 0."""
    ending = termination_of(pod)
    return ending is not None and ending.reason == "OOMKilled" and _failed(pod)


def _succeeded(pod: Pod) -> bool:
    # A worker that exits 0 because it was told to stop has not finished its work.
    return phase_of(pod) == "Succeeded" and not _being_removed(pod) and not _disrupted_by(pod)


def _failed(pod: Pod) -> bool:
    return phase_of(pod) == "Failed" and not _being_removed(pod)


def _being_removed(pod: Pod) -> bool:
    return pod.metadata.deletion_timestamp is not None


def _disrupted_by(pod: Pod) -> tuple[str, str] | None:
    """The cluster's own reason and message, if it and not the program ended the pod."""
    if pod.status.phase == "Failed" and pod.status.reason:
        return pod.status.reason, pod.status.message
    if pod.finished or _being_removed(pod):
        for condition in pod.status.conditions:
            if (condition.type, condition.status) == ("DisruptionTarget", "True"):
                return condition.reason, condition.message
    return None


def _disruption(pods: dict[int, Pod], *, may_have_run: bool) -> Diagnosis | None:
    for index, pod in pods.items():
        if not (disruption := _disrupted_by(pod)):
            continue
        cause, message = disruption
        facts = {"worker": index, "node": pod.spec.node_name}
        if why := own_eviction(message, **facts):
            return Diagnosis(State.FAILED, why)
        # The kubelet gives a reason of its own when it turns a pod away. It can do so to a running pod after a restart.
        by_the_kubelet = pod.status.reason and cause not in _NOT_A_REFUSAL
        if by_the_kubelet and not (may_have_run or start_of(pod) or any(map(began_command, pods.values()))):
            code = RunCode.NODE_REFUSED
        else:
            code = RunCode.NODE_LOST if cause in _NODE_LOSS else RunCode.EVICTED
        return Diagnosis(State.FAILED, reason(code, **facts, cause=message))
    return None


def _failure(pods: dict[int, Pod]) -> Diagnosis | None:
    """The worker that failed first. Those that Volcano then deleted only followed."""
    failed = [(index, termination_of(pod) or StateDetail(exit_code=1)) for index, pod in pods.items() if _failed(pod)]
    if not failed:
        return None
    for index, ending in failed:
        if ending.reason in _LOST_IN_A_REBOOT:
            return Diagnosis(State.FAILED, reason(RunCode.NODE_LOST, worker=index, node=pods[index].spec.node_name))
    index, ending = min(failed, key=lambda each: each[1].finished_at or _NEVER)
    for other, pod in pods.items():
        if (asked := pod.metadata.deletion_asked_at) and ending.finished_at and asked < ending.finished_at:
            return Diagnosis(State.FAILED, reason(RunCode.EVICTED, worker=other))  # It only lost its peer.
    facts = {"worker": index, "node": pods[index].spec.node_name, "exitCode": ending.exit_code}
    init = failed_init_container(pods[index])
    if init and init.name == GIT_CONTAINER:
        why = reason(RunCode.CODE_UNAVAILABLE, cause=ending.message.strip()[-500:], **facts)
    elif ending.reason == "OOMKilled":
        why = reason(RunCode.OUT_OF_MEMORY, **facts)
    elif ending.reason in ("StartError", "ContainerCannotRun"):
        why = reason(RunCode.CANNOT_START, cause=ending.message, **facts)
    elif init:
        cause = f"init container {init.name}: {ending.message.strip()[-500:] or ending.reason}"
        why = reason(RunCode.WORKER_FAILED, cause=cause, **facts)
    else:
        why = reason(
            RunCode.WORKER_FAILED, **facts, **({"cause": ending.message[:500].strip()} if ending.message else {})
        )
    return Diagnosis(State.FAILED, why, ending.exit_code)


def start_error(pods: dict[int, Pod]) -> Reason | None:
    for index, pod in pods.items():
        for status in () if is_up(pod) else (*pod.status.init_container_statuses, *pod.status.container_statuses):
            if not (waiting := status.state.waiting):
                continue
            facts = {"worker": index, "cause": waiting.message or waiting.reason}
            if waiting.reason in _IMAGE_ERRORS:
                setting = {"setting": _IMAGE_SETTINGS[status.name]} if status.name in _IMAGE_SETTINGS else {}
                return reason(RunCode.IMAGE_UNAVAILABLE, **facts, **setting)
            if waiting.reason in _START_ERRORS:
                return reason(RunCode.CANNOT_START, **facts)
    return None
