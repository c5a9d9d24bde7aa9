"""Why the cluster is not getting on with an attempt. Much of that is told only in events."""

import re
from contextlib import suppress

from jobs.codes import RunCode
from jobs.models import Attempt
from jobs.tracking.containers import is_up
from kube import kinds
from kube.client import Connection
from kube.errors import KubeError
from kube.objects import Event, Pod
from planning.reasons import Reason, reason

_ABOUT_PLACEMENT = ("FailedCreate", "PVCError", "PluginError", "Unschedulable")
_ABOUT_STARTING = {
    "FailedMount": RunCode.VOLUME_UNAVAILABLE,
    "FailedAttachVolume": RunCode.VOLUME_UNAVAILABLE,
    "FailedCreatePodSandBox": RunCode.CANNOT_START,
}
_MOST_NAMED = 5
_POD_REFUSALS = ("denied", "violates PodSecurity", "is invalid", "is forbidden")
_PASSING = (
    "exceeded quota",
    "exceeding resource quota",  # HAMi's webhook
    "error looking up service account",
    "status unknown for quota",
)


def volcanos_complaint(connection: Connection, attempt: Attempt, pods: list[Pod]) -> str:
    for pod in pods:
        for condition in pod.status.conditions:
            if (condition.type, condition.status) == ("PodScheduled", "False") and condition.message:
                return condition.message
    for name in (attempt.name, f"{attempt.name}-{attempt.uid}"):  # The Job, then its PodGroup.
        if events := [each for each in _events(connection, attempt, name) if each.reason in _ABOUT_PLACEMENT]:
            return events[-1].message
    return ""


def hopeless(complaint: str) -> Reason | None:
    """A webhook or a policy turned the pods down, or their claim does not exist. Waiting will not mend it."""
    if re.search(r'persistentvolumeclaim "[^"]+" not found', complaint):
        return reason(RunCode.VOLUME_UNAVAILABLE, cause=complaint)
    refused = any(text in complaint for text in _POD_REFUSALS) and not any(text in complaint for text in _PASSING)
    return reason(RunCode.REJECTED, cause=complaint) if refused else None


def kubelets_complaint(connection: Connection, attempt: Attempt, workers: list[Pod | None]) -> Reason | None:
    """For a pod that stays in ContainerCreating. One that has gone on to pull its image has got past these."""
    for index, pod in enumerate(workers):
        if pod and not is_up(pod):
            events = _events(connection, attempt, pod.metadata.name)
            past_it = any(each.reason in ("Pulling", "Pulled") for each in events)
            if not past_it and (errors := [each for each in events if each.reason in _ABOUT_STARTING]):
                return reason(_ABOUT_STARTING[errors[-1].reason], worker=index, cause=errors[-1].message)
    return None


def awaited_workers(workers: list[Pod | None]) -> Reason | None:
    """In a job of several pods, those that are not up yet. With none, only their names are awaited."""
    awaited = [{"worker": i, "node": pod.spec.node_name} for i, pod in enumerate(workers) if pod and not is_up(pod)]
    if len(workers) == 1:
        return None
    return reason(RunCode.WAITING_FOR_WORKERS, workers=awaited[:_MOST_NAMED], count=len(awaited))


def _events(connection: Connection, attempt: Attempt, about: str) -> list[Event]:
    with suppress(KubeError):  # An explanation is never worth holding the job up for.
        return list(connection.list(kinds.EVENTS, namespace=attempt.namespace, fields=f"involvedObject.name={about}"))
    return []
