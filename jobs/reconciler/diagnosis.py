"""Interprets an attempt's Volcano Job and pods, without any I/O.

The pods decide, because Volcano's phases lag, move back and give no reasons.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from jobs.codes import RunCode, State
from jobs.manifests import CONTAINER
from jobs.manifests.deadlines import DONE_MARK, SIGNALLED_MARK
from jobs.manifests.names import (
    GIT_CONTAINER,
    HELPER_CONTAINER,
    NO_PROGRAM_MARK,
    REQUEUE_MARK,
    RESULTS_CONTAINER,
    SETUP_FAILED_MARK,
)
from jobs.validators import COMMIT
from kube.objects import ContainerState, ContainerStatus, Pod, StateDetail, VolcanoJob
from kube.quantities import format_amount, parse_amount
from planning.reasons import Reason, reason
from planning.snapshot import DISK, MEMORY

Workers = Sequence[Pod | None]  # This has one entry for each expected pod, and None where the pod does not exist.

_GIVEN_UP = ("Failed", "Restarting", "Terminating", "Terminated", "Aborting", "Aborted")
_IMAGE_ERRORS = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "ImageInspectError")
_START_ERRORS = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")
_NODE_LOSS = ("DeletionByTaintManager", "DeletionByPodGC", "NodeLost", "NodeShutdown", "Terminated")
_NOT_A_REFUSAL = ("NodeLost", "DeadlineExceeded")
_LOST_IN_A_REBOOT = ("Unknown", "ContainerStatusUnknown")
_IMAGE_SETTINGS = {HELPER_CONTAINER: "BERTH_HELPER_IMAGE", GIT_CONTAINER: "BERTH_GIT_IMAGE"}
_SIGNALLED = re.compile(rf"{SIGNALLED_MARK} ([0-9]{{1,3}})")
_NEVER = datetime.max.replace(tzinfo=UTC)


@dataclass(frozen=True)
class Diagnosis:
    """`state` is final if the attempt is over. Otherwise `why` is any error that keeps a container from starting."""

    state: State
    why: Reason | None = None
    exit_code: int | None = None


def diagnose(
    job: VolcanoJob | None, workers: Workers, *, decisive: Collection[str], was_bound: bool, may_have_run: bool
) -> Diagnosis:
    """`decisive` names the pods that must succeed for the attempt to succeed."""
    pods = {index: pod for index, pod in enumerate(workers) if pod}
    phase = job.status.state.phase if job else ""
    all_there = len(pods) == len(workers)
    succeeded = {pod.metadata.name for pod in pods.values() if _succeeded(pod)}
    completed = phase in ("Completing", "Completed") or succeeded.issuperset(decisive)
    if any((ending := termination_state(pod)) and ending.message == REQUEUE_MARK for pod in pods.values()):
        return Diagnosis(State.FAILED, reason(RunCode.REQUEUED_ITSELF))
    if completed and not any(map(was_killed_for_memory, pods.values())):
        if (code := exit_code_after_signal(pods.values())) is not None:
            return Diagnosis(State.FAILED, reason(RunCode.TIME_LIMIT), code)
        return Diagnosis(State.SUCCEEDED, exit_code=0)
    if job is None or job.metadata.deletion_timestamp:
        return Diagnosis(State.FAILED, reason(RunCode.DELETED_OUTSIDE))
    if failure := _diagnose_disruption(pods, may_have_run=may_have_run) or _diagnose_failure(pods):
        return failure
    # Under Berth's policy only a failed or a deleted pod takes a Job to these two phases.
    gone = [index for index, pod in enumerate(workers) if pod is None or _being_deleted(pod)]
    if gone and (phase in ("Failed", "Restarting") or (was_bound and phase not in _GIVEN_UP)):
        # Once Volcano has deleted the other pods too, nothing shows which one went first.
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
    if any(not is_up(pod) or _waits_for_peers(pod) for pod in pods.values()):
        error = find_start_error(pods)
        # A webhook has demanded runAsNonRoot of the container that prepares folders.
        if error and "runAsUser breaks non-root policy" in error.details["cause"]:
            return Diagnosis(State.FAILED, reason(RunCode.REJECTED, cause=error.details["cause"]))
        return Diagnosis(State.STARTING, error)
    return Diagnosis(State.RUNNING)


def exit_code_after_signal(pods: Iterable[Pod]) -> int | None:
    """Returns None unless the command left unfinished after the signal before its limit. Its pods succeed even so."""
    endings = list(filter(None, map(termination_state, pods)))
    codes = [command_exit_code(each) for each in endings if _SIGNALLED.fullmatch(each.message)]
    if not any(codes) and any(each.message == DONE_MARK for each in endings):
        return None
    return max(codes, default=None)


def command_exit_code(ending: StateDetail) -> int:
    signalled = None if ending.exit_code else _SIGNALLED.fullmatch(ending.message)
    return int(signalled[1]) if signalled else ending.exit_code


def was_killed_for_memory(pod: Pod) -> bool:
    """The kernel may have killed only a child process, so the command itself may have exited with 0."""
    ending = termination_state(pod)
    return ending is not None and ending.reason == "OOMKilled" and _failed(pod)


def _succeeded(pod: Pod) -> bool:
    # A worker that exits 0 because it was told to stop has not finished its work.
    return effective_phase(pod) == "Succeeded" and not _being_deleted(pod) and not _find_disruption(pod)


def _failed(pod: Pod) -> bool:
    return effective_phase(pod) == "Failed" and not _being_deleted(pod)


def _being_deleted(pod: Pod) -> bool:
    return pod.metadata.deletion_timestamp is not None


def _find_disruption(pod: Pod) -> tuple[str, str] | None:
    """Returns the cluster's reason and message if the cluster, not the program, ended the pod."""
    if pod.status.phase == "Failed" and pod.status.reason:
        return pod.status.reason, pod.status.message
    if pod.finished or _being_deleted(pod):
        for condition in pod.status.conditions:
            if (condition.type, condition.status) == ("DisruptionTarget", "True"):
                return condition.reason, condition.message
    return None


def _diagnose_disruption(pods: dict[int, Pod], *, may_have_run: bool) -> Diagnosis | None:
    for index, pod in pods.items():
        if not (disruption := _find_disruption(pod)):
            continue
        cause, message = disruption
        facts = {"worker": index, "node": pod.spec.node_name}
        if why := self_inflicted_eviction(message, **facts):
            return Diagnosis(State.FAILED, why)
        # The kubelet sets its own reason when it refuses a pod. After a restart it can refuse a running pod too.
        by_the_kubelet = pod.status.reason and cause not in _NOT_A_REFUSAL
        if by_the_kubelet and not (may_have_run or container_started_at(pod) or any(map(began_command, pods.values()))):
            code = RunCode.NODE_REFUSED
        else:
            code = RunCode.NODE_LOST if cause in _NODE_LOSS else RunCode.EVICTED
        return Diagnosis(State.FAILED, reason(code, **facts, cause=message))
    return None


def _diagnose_failure(pods: dict[int, Pod]) -> Diagnosis | None:
    """Blames the worker that failed first. Workers that Volcano deleted afterwards are not to blame."""
    failed = [
        (index, termination_state(pod) or StateDetail(exit_code=1)) for index, pod in pods.items() if _failed(pod)
    ]
    if not failed:
        return None
    for index, ending in failed:
        if ending.reason in _LOST_IN_A_REBOOT:
            return Diagnosis(State.FAILED, reason(RunCode.NODE_LOST, worker=index, node=pods[index].spec.node_name))
    index, ending = min(failed, key=lambda each: each[1].finished_at or _NEVER)
    for other, pod in pods.items():
        if (asked := pod.metadata.deletion_asked_at) and ending.finished_at and asked < ending.finished_at:
            return Diagnosis(State.FAILED, reason(RunCode.EVICTED, worker=other))  # The failure only followed.
    facts = {"worker": index, "node": pods[index].spec.node_name, "exitCode": ending.exit_code}
    init = _failed_init_container(pods[index])
    if init and init.name == GIT_CONTAINER:
        why = reason(RunCode.CODE_UNAVAILABLE, cause=ending.message.strip()[-500:], **facts)
    elif ending.reason == "OOMKilled":
        why = reason(RunCode.OUT_OF_MEMORY, **facts)
    elif ending.reason in ("StartError", "ContainerCannotRun"):
        why = reason(RunCode.CANNOT_START, cause=ending.message, **facts)
    elif init:
        cause = f"init container {init.name}: {ending.message.strip()[-500:] or ending.reason}"
        why = reason(RunCode.WORKER_FAILED, cause=cause, **facts)
    elif step := re.fullmatch(rf"{SETUP_FAILED_MARK} (setup|requirements)\n?", ending.message):
        why = reason(RunCode.SETUP_FAILED, step=step[1], **facts)
    elif ending.message == NO_PROGRAM_MARK:
        why = reason(RunCode.PROGRAM_MISSING, **facts)
    elif ending.message:
        why = reason(RunCode.WORKER_FAILED, **facts, cause=ending.message[:500].strip())
    else:
        why = reason(RunCode.WORKER_FAILED, **facts)
    return Diagnosis(State.FAILED, why, ending.exit_code)


def is_start_error(state: ContainerState) -> bool:
    return state.waiting is not None and state.waiting.reason in (*_IMAGE_ERRORS, *_START_ERRORS)


def find_start_error(pods: dict[int, Pod]) -> Reason | None:
    for index, pod in pods.items():
        for status in () if is_up(pod) else pod.status.all_containers:
            if not (waiting := status.state.waiting) or status.name == RESULTS_CONTAINER:
                continue
            facts = {"worker": index, "cause": waiting.message or waiting.reason}
            if waiting.reason in _IMAGE_ERRORS:
                setting = {"setting": _IMAGE_SETTINGS[status.name]} if status.name in _IMAGE_SETTINGS else {}
                return reason(RunCode.IMAGE_UNAVAILABLE, **facts, **setting)
            if waiting.reason in _START_ERRORS:
                return reason(RunCode.CANNOT_START, **facts)
    return None


# Evictions. Only the kubelet's message says whether the pod or the node was to blame. The wordings are those of
# pkg/kubelet/eviction/helpers.go.

_OWN = rf"Container (?:{CONTAINER}|{GIT_CONTAINER})"
_SIZE = r'"?(\d{1,15}(?:Ki|k)?|\d{1,9}[MG]i?|\d{1,5}Ti?)\b'
_DISK_LIMIT = re.compile(
    rf"(?:usage exceeds the total limit of containers|{_OWN} exceeded its local .*? limit) {_SIZE}"
)
_SHARED_MEMORY_LIMIT = re.compile(rf'Usage of EmptyDir volume "shm" exceeds the limit {_SIZE}')
_NODE_PRESSURE = re.compile(
    rf"low on resource: ({DISK}|{MEMORY})\b.*{_OWN} was using {_SIZE}, "
    rf"(?:request is|which exceeds its request of) {_SIZE}"
)
# A node under pressure blames every pod that uses more than it requested, and a job without `disk` requests nothing.
_MODEST_DISK_USE = 2**30


def self_inflicted_eviction(message: str, **facts: Any) -> Reason | None:
    """Returns a reason if the pod was evicted for its own use of disk or memory."""
    if found := _DISK_LIMIT.search(message):
        return reason(RunCode.OUT_OF_DISK, size=found[1], **facts)
    if found := _SHARED_MEMORY_LIMIT.search(message):
        return reason(RunCode.OUT_OF_MEMORY, size=found[1], shared=True, **facts)
    if found := _NODE_PRESSURE.search(message):
        resource, used, asked = found[1], parse_amount(MEMORY, found[2]), found[3]
        if asked != "0":
            return reason(RunCode.OUT_OF_MEMORY if resource == MEMORY else RunCode.OUT_OF_DISK, size=asked, **facts)
        if resource == DISK and used > _MODEST_DISK_USE:
            return reason(RunCode.OUT_OF_DISK, used=format_amount(DISK, used - used % 2**30), **facts)
    return None


# The job's own container. Berth or a webhook may have added sidecars before or after it.


def effective_phase(pod: Pod) -> str:
    """The phase that the pod would have without sidecars. An OOM kill is a failure whatever the exit code."""
    if not has_ended(pod) or (ending := termination_state(pod)) is None or pod.status.reason:
        return pod.status.phase
    return "Failed" if ending.exit_code or ending.reason == "OOMKilled" else "Succeeded"


def has_ended(pod: Pod) -> bool:
    return pod.finished or only_sidecars_run(pod)


def only_sidecars_run(pod: Pod) -> bool:
    """Whether the job's container has ended while another container runs.

    A pod without a sidecar does not count, because its phase follows in a moment, with the kubelet's reason if any.
    """
    others_run = any(not status.state.terminated for status in pod.status.all_containers)
    return not pod.finished and _main_container(pod).state.terminated is not None and others_run


def termination_state(pod: Pod) -> StateDetail | None:
    """How the job's container ended, or how the init container ended that kept it from starting."""
    return (_failed_init_container(pod) or _main_container(pod)).state.terminated


def checked_out_commit(pod: Pod) -> str | None:
    endings = (status.state.terminated for status in pod.status.init_container_statuses if status.name == GIT_CONTAINER)
    messages = (ending.message.strip() for ending in endings if ending and not ending.exit_code)
    return next(filter(COMMIT.fullmatch, messages), None)


def _failed_init_container(pod: Pod) -> ContainerStatus | None:
    sidecars = {container.name for container in pod.spec.init_containers if container.restart_policy == "Always"}
    statuses = (status for status in pod.status.init_container_statuses if status.name not in sidecars)
    return next((status for status in statuses if status.state.terminated and status.state.terminated.exit_code), None)


def is_up(pod: Pod) -> bool:
    """Whether the job's container has been started."""
    state = _main_container(pod).state
    return bool(state.running or state.terminated) or pod.status.phase != "Pending"


def _waits_for_peers(pod: Pod) -> bool:
    """Whether the container runs, but its startup probe says that the command does not yet."""
    main = _main_container(pod)
    return main.state.running is not None and main.started is False


def began_command(pod: Pod) -> bool:
    """Whether the container is past the wait for its peers, or ended by itself.

    A container that was stopped may never have got that far.
    """
    state = _main_container(pod).state
    if state.running:
        return not _waits_for_peers(pod)
    return container_started_at(pod) is not None and not pod.metadata.deletion_timestamp


def container_started_at(pod: Pod) -> datetime | None:
    state = _main_container(pod).state
    detail = state.running or state.terminated
    return detail.started_at if detail else None


def last_started_at(workers: Workers) -> datetime | None:
    """When the last existing pod came up. It is None while any is not up, since the command waits for all."""
    starts = [container_started_at(pod) for pod in workers if pod]
    return max(filter(None, starts), default=None) if all(starts) else None


def _main_container(pod: Pod) -> ContainerStatus:
    return next((status for status in pod.status.container_statuses if status.name == CONTAINER), ContainerStatus())
