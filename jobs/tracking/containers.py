"""What a pod's status says of the job's own container. A webhook may have added others, before or after it."""

from collections.abc import Sequence
from datetime import datetime

from jobs.manifests import CONTAINER
from kube.objects import ContainerStatus, Pod, StateDetail


def phase_of(pod: Pod) -> str:
    """The pod's phase if it had no sidecars, and if a kill for memory counted as a failure whatever the exit code."""
    if not has_ended(pod) or (ending := termination_of(pod)) is None or pod.status.reason:
        return pod.status.phase
    return "Failed" if ending.exit_code or ending.reason == "OOMKilled" else "Succeeded"


def has_ended(pod: Pod) -> bool:
    return pod.finished or only_sidecars_run(pod)


def only_sidecars_run(pod: Pod) -> bool:
    """Without a sidecar, the pod's phase follows in a moment, and with it the kubelet's reason if it has one."""
    statuses = (*pod.status.init_container_statuses, *pod.status.container_statuses)
    others_run = any(not status.state.terminated for status in statuses)
    return not pod.finished and _main(pod).state.terminated is not None and others_run


def termination_of(pod: Pod) -> StateDetail | None:
    """Of the init container that kept the job's own from starting, else of the job's own."""
    return (failed_init_container(pod) or _main(pod)).state.terminated


def failed_init_container(pod: Pod) -> ContainerStatus | None:
    sidecars = {container.name for container in pod.spec.init_containers if container.restart_policy == "Always"}
    statuses = (status for status in pod.status.init_container_statuses if status.name not in sidecars)
    return next((status for status in statuses if status.state.terminated and status.state.terminated.exit_code), None)


def is_up(pod: Pod) -> bool:
    """The job's own container has been started."""
    state = _main(pod).state
    return bool(state.running or state.terminated) or pod.status.phase != "Pending"


def waits_for_peers(pod: Pod) -> bool:
    """The container runs, but its startup probe says that the command does not yet."""
    main = _main(pod)
    return main.state.running is not None and main.started is False


def began_command(pod: Pod) -> bool:
    """It is past the wait for its peers, or has ended by itself. One that was stopped may never have got that far."""
    state = _main(pod).state
    if state.running:
        return not waits_for_peers(pod)
    return start_of(pod) is not None and not pod.metadata.deletion_timestamp


def start_of(pod: Pod) -> datetime | None:
    state = _main(pod).state
    detail = state.running or state.terminated
    return detail.started_at if detail else None


def last_start(workers: Sequence[Pod | None]) -> datetime | None:
    """When the last of the pods that exist was up. None while one is not, as the command waits for all."""
    starts = [start_of(pod) for pod in workers if pod]
    return max(filter(None, starts), default=None) if all(starts) else None


def _main(pod: Pod) -> ContainerStatus:
    return next((status for status in pod.status.container_statuses if status.name == CONTAINER), ContainerStatus())
