"""Reads an attempt's Volcano Job and pods. The pods decide: Volcano's phases lag, move back and give no reasons."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from jobs.codes import RunCode
from jobs.manifests import GIT_CONTAINER
from jobs.states import State
from kube.objects import ContainerStatus, Pod, StateDetail, VolcanoJob
from planning.reasons import Reason, reason

_GIVEN_UP = ("Failed", "Restarting", "Terminating", "Terminated", "Aborting", "Aborted")
_IMAGE_ERRORS = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "ImageInspectError")
_START_ERRORS = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")
_NODE_LOSS = ("DeletionByTaintManager", "DeletionByPodGC", "NodeLost", "NodeShutdown", "Terminated")
_NEVER = datetime.max.replace(tzinfo=UTC)


@dataclass(frozen=True)
class Diagnosis:
    """`state` is final if the attempt is over. Otherwise `why` is an error that keeps a container from starting."""

    state: State
    why: Reason | None = None
    exit_code: int | None = None


def diagnose(
    job: VolcanoJob | None, workers: Sequence[Pod | None], *, decisive: Collection[str], was_bound: bool
) -> Diagnosis:
    """`workers` has an entry for each expected pod, None where it does not exist. `decisive` names those that count."""
    pods = {index: pod for index, pod in enumerate(workers) if pod}
    phase = job.status.state.phase if job else ""
    all_there = len(pods) == len(workers)
    succeeded = {pod.metadata.name for pod in pods.values() if _succeeded(pod)}
    if phase in ("Completing", "Completed") or succeeded.issuperset(decisive):
        return Diagnosis(State.SUCCEEDED, exit_code=0)
    if job is None or job.metadata.deletion_timestamp:
        return Diagnosis(State.FAILED, reason(RunCode.DELETED_OUTSIDE))
    if failure := _disruption(pods) or _failure(pods):
        return failure
    # Under Berth's policy only a failed or a deleted pod takes a Job to these two phases.
    gone = [index for index, pod in enumerate(workers) if pod is None or _being_removed(pod)]
    if gone and (phase in ("Failed", "Restarting") or (was_bound and phase not in _GIVEN_UP)):
        # Once Volcano has gone on to delete the others, there is no telling which was first.
        return Diagnosis(State.FAILED, reason(RunCode.EVICTED, **({"worker": gone[0]} if len(gone) == 1 else {})))
    if phase in _GIVEN_UP:
        return Diagnosis(State.FAILED, reason(RunCode.STOPPED_BY_VOLCANO, phase=phase))
    if not all_there or not all(pod.spec.node_name for pod in pods.values()):
        return Diagnosis(State.SCHEDULING)
    if any(pod.status.phase == "Pending" for pod in pods.values()):
        return Diagnosis(State.STARTING, _start_error(pods))
    return Diagnosis(State.RUNNING)


def termination_of(pod: Pod) -> StateDetail | None:
    """The first container that failed, else the last that ended."""
    ended = [status.state.terminated for status in _statuses(pod) if status.state.terminated]
    return next((each for each in ended if each.exit_code), ended[-1] if ended and pod.finished else None)


def last_start(workers: Sequence[Pod | None]) -> datetime | None:
    states = [status.state for pod in workers if pod for status in pod.status.container_statuses]
    details = [state.running or state.terminated for state in states]
    return max((detail.started_at for detail in details if detail and detail.started_at), default=None)


def _succeeded(pod: Pod) -> bool:
    # A worker that exits 0 because it was told to stop has not finished its work.
    return pod.status.phase == "Succeeded" and not pod.metadata.deletion_timestamp and not _disrupted_by(pod)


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


def _disruption(pods: dict[int, Pod]) -> Diagnosis | None:
    for index, pod in pods.items():
        if cause := _disrupted_by(pod):
            code = RunCode.NODE_LOST if cause[0] in _NODE_LOSS else RunCode.EVICTED
            return Diagnosis(State.FAILED, reason(code, worker=index, node=pod.spec.node_name, cause=cause[1]))
    return None


def _failure(pods: dict[int, Pod]) -> Diagnosis | None:
    """The worker that failed first. Those that Volcano then deleted only followed."""
    failed = [
        (index, termination_of(pod) or StateDetail(exit_code=1))
        for index, pod in pods.items()
        if pod.status.phase == "Failed" and not _being_removed(pod)
    ]
    if not failed:
        return None
    index, ending = min(failed, key=lambda each: each[1].finished_at or _NEVER)
    for other, pod in pods.items():
        if (asked := pod.metadata.deletion_asked_at) and ending.finished_at and asked < ending.finished_at:
            return Diagnosis(State.FAILED, reason(RunCode.EVICTED, worker=other))  # It only lost its peer.
    facts = {"worker": index, "node": pods[index].spec.node_name, "exitCode": ending.exit_code}
    if _checkout_failed(pods[index]):
        why = reason(RunCode.CODE_UNAVAILABLE, cause=ending.message.strip()[-500:], **facts)
    elif ending.reason == "OOMKilled":
        why = reason(RunCode.OUT_OF_MEMORY, **facts)
    elif ending.reason in ("StartError", "ContainerCannotRun"):
        why = reason(RunCode.CANNOT_START, cause=ending.message, **facts)
    else:
        why = reason(
            RunCode.WORKER_FAILED, **facts, **({"cause": ending.message[:500].strip()} if ending.message else {})
        )
    return Diagnosis(State.FAILED, why, ending.exit_code)


def _checkout_failed(pod: Pod) -> bool:
    endings = [status.state.terminated for status in pod.status.init_container_statuses if status.name == GIT_CONTAINER]
    return any(ending and ending.exit_code for ending in endings)


def _start_error(pods: dict[int, Pod]) -> Reason | None:
    for index, pod in pods.items():
        for status in _statuses(pod):
            waiting = status.state.waiting
            if waiting and waiting.reason in (*_IMAGE_ERRORS, *_START_ERRORS):
                code = RunCode.IMAGE_UNAVAILABLE if waiting.reason in _IMAGE_ERRORS else RunCode.CANNOT_START
                return reason(code, worker=index, cause=waiting.message or waiting.reason)
    return None


def _statuses(pod: Pod) -> list[ContainerStatus]:
    return [*pod.status.init_container_statuses, *pod.status.container_statuses]
