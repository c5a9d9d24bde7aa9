"""Removes the Volcano Job of an attempt that is stopping, and closes the attempt once its pods are gone."""

from jobs.codes import RunCode
from jobs.lifecycle import attempt_close, attempt_resume, attempt_stop
from jobs.models import Attempt
from jobs.states import State
from jobs.tracking.containers import has_ended, start_of
from jobs.tracking.diagnosis import was_killed_for_memory
from jobs.tracking.due import is_older
from jobs.tracking.sighting import Sighting, look, remove
from jobs.tracking.silent_nodes import WAIT_SECONDS, SilentNodes
from kube.client import READ_SECONDS, Connection
from kube.objects import Pod
from planning.reasons import reason
from resources.duties.waking import wake
from resources.models import Node

# The API server gives a create up after READ_SECONDS. Past this, one that went unanswered can no longer land.
CREATE_SETTLES_SECONDS = READ_SECONDS * 2
_UNREADABLE_LOG_SECONDS = 20


def clean_up(
    connection: Connection, attempt: Attempt, sighting: Sighting, workers: list[Pod | None], silent: SilentNodes
) -> None:
    """One step, which can be repeated."""
    if not attempt.uid and attempt.create_sent_at and not is_older(attempt.create_sent_at, CREATE_SETTLES_SECONDS):
        return
    if attempt.being_withdrawn and attempt.uid:
        sighting = look(connection, only=[attempt])[attempt.key]  # This pass's listing may be seconds old.
        if sighting.placed:
            attempt_resume(attempt=attempt)
            wake("track", attempt.cluster_id)
            return
    _reconsider(attempt, sighting, workers)
    overdue = is_older(sighting.due_to_be_gone, attempt.cluster.stop_timeout_seconds)
    if sighting.at_rest:
        attempt_close(attempt=attempt)
    elif not _ended_pods_must_stay(attempt, sighting, workers) and remove(connection, sighting):
        wake("track", attempt.cluster_id)
    elif overdue or _may_go_on(attempt, workers, silent):
        attempt_close(attempt=attempt, stuck_workers=list(_live(workers)))


def _may_go_on(attempt: Attempt, workers: list[Pod | None], silent: SilentNodes) -> bool:
    """A retry does not wait for pods on silent nodes. Being deleted, they stop if their node comes back."""
    if attempt.outcome != State.QUEUED or attempt.being_withdrawn or not is_older(attempt.silent_since, WAIT_SECONDS):
        return False
    cut_off = silent.under(workers)
    return all(index in cut_off and pod.metadata.deletion_timestamp for index, pod in _live(workers).items())


def _reconsider(attempt: Attempt, sighting: Sighting, workers: list[Pod | None]) -> None:
    """What comes to light while an attempt stops can change why it did."""
    cause = attempt.cause
    outcome, why, exit_code = State.FAILED, None, attempt.exit_code
    if cause == RunCode.PREEMPTED and sighting.completed and not any(map(was_killed_for_memory, sighting.pods)):
        outcome, exit_code = State.SUCCEEDED, 0  # It had done its work before it was asked to make way.
    elif attempt.being_withdrawn and any(map(start_of, sighting.pods)):
        why = reason(RunCode.EVICTED)  # It began as it was deleted. Only its retries may run it again.
    elif cause == RunCode.WORKER_FAILED:
        # A worker notices that its peer is gone long before Kubernetes notices that the node is.
        live = {pod.spec.node_name: index for index, pod in _live(workers).items()}
        if lost := Node.objects.filter(cluster_id=attempt.cluster_id, name__in=live, ready=False).first():
            why = reason(RunCode.NODE_LOST, worker=live[lost.name], node=lost.name)
    if why or outcome == State.SUCCEEDED:
        attempt_stop(
            attempt=attempt, outcome=outcome, why=why, exit_code=exit_code, overrule=lambda it: it.cause == cause
        )


def _ended_pods_must_stay(attempt: Attempt, sighting: Sighting, workers: list[Pod | None]) -> bool:
    """Deleting the Volcano Job would take the logs of the workers that have ended with it.

    As a rule Volcano stops the others and leaves those. Behind a sidecar it sees no end, so Berth deletes the Job as
    soon as those logs are read. It waits for the stop timeout at most, and only briefly for a log that gives errors.
    """
    if sighting.job is None or attempt.exit_code is None:
        return False
    all_told = all(pod.metadata.deletion_timestamp for pod in sighting.live_pods)
    if sighting.job.status.state.phase in ("Completed", "Failed") and all_told:
        return True
    if is_older(attempt.stopping_since, attempt.cluster.stop_timeout_seconds):
        return False
    ended = [index for index, pod in enumerate(workers) if pod and has_ended(pod)]
    unread = attempt.logs.filter(worker__in=ended, finished_at=None)
    return (unread.filter(failures=0) if is_older(attempt.stopping_since, _UNREADABLE_LOG_SECONDS) else unread).exists()


def _live(workers: list[Pod | None]) -> dict[int, Pod]:
    return {index: pod for index, pod in enumerate(workers) if pod and not pod.finished}
