"""Moves each open attempt one step on: creates its Volcano Job, follows it, and clears it away."""

import logging
from datetime import datetime

from django.db import Error as DatabaseError
from django.utils import timezone

from jobs.codes import RunCode
from jobs.complaints import hopeless, kubelets_complaint, volcanos_complaint
from jobs.diagnosis import Diagnosis, diagnose, last_start, termination_of
from jobs.handover import Handover, attempt_adopt
from jobs.lifecycle import attempt_close, attempt_report, attempt_resume, attempt_stop
from jobs.manifests import decisive_pod_names, pod_names
from jobs.models import Attempt, Job
from jobs.obstacles import obstacle_raise
from jobs.sighting import Sighting, look, remove
from jobs.states import FINAL, State
from kube.client import READ_SECONDS, Connection, connect
from kube.errors import KubeError, Unavailable
from kube.objects import Pod
from planning.reasons import Reason, reason
from resources.duties import wake
from resources.models import Cluster, Node

# The API server gives a create up after READ_SECONDS. Past this, one that went unanswered can no longer land.
CREATE_SETTLES_SECONDS = READ_SECONDS * 2
_PATIENCE_SECONDS = 10  # What takes longer than this needs an explanation.
_VOLCANO_STOPS_SECONDS = 20
_LONGEST_START_SECONDS = 2 * 3600  # Without any error. Images of tens of gigabytes do take an hour.

logger = logging.getLogger(__name__)


def track(cluster: Cluster) -> None:
    # Attempts are read before the cluster, so an object whose UID is known and that is not listed is really gone.
    attempts = list(Attempt.objects.filter(cluster=cluster, ended_at=None).select_related("job").order_by("pk"))
    if not attempts:
        return
    try:
        connection = connect(cluster.kubeconfig)
        seen = look(connection)
    except KubeError as error:
        unsent = Job.objects.filter(cluster=cluster, state=State.SCHEDULING, reasons=[])
        unsent.update(reasons=[reason(RunCode.CLUSTER_UNREACHABLE).as_json()])
        logger.debug("Cannot follow jobs on %s: %s", cluster, error)
        return
    tracker = _Tracker(cluster, connection)
    for attempt in attempts:
        try:
            tracker.advance(attempt, seen[attempt.key])
        except Unavailable as error:
            logger.warning("Job %s waits for the cluster: %s", attempt.job_id, error)
            if not error.status:
                return  # Each further attempt would only wait out the same timeout.
        except DatabaseError:
            raise
        except Exception:
            logger.exception("Cannot follow job %s", attempt.job_id)


class _Tracker:
    def __init__(self, cluster: Cluster, connection: Connection) -> None:
        self.cluster = cluster
        self.connection = connection
        self.handover = Handover(connection)

    def advance(self, attempt: Attempt, sighting: Sighting) -> None:
        if sighting.job and not attempt.uid:
            attempt_adopt(attempt=attempt, created=sighting.job)
        by_name = {pod.metadata.name: pod for pod in sighting.pods}
        workers = [by_name.get(name) for name in pod_names(attempt.manifest)]
        _record_workers(attempt, workers)
        if not attempt.outcome:
            if attempt.uid:
                self._follow(attempt, sighting, workers)
            else:
                self._hand_over(attempt)
                return
        if attempt.outcome and not attempt.ended_at:
            self._clear_away(attempt, sighting, workers)

    def _hand_over(self, attempt: Attempt) -> None:
        obstacle = self.handover.create(attempt)
        if obstacle and obstacle.code != RunCode.CLUSTER_NOT_READY:
            attempt_stop(attempt=attempt, outcome=State.FAILED, why=obstacle)
        elif obstacle and _older(attempt.admitted_at, _PATIENCE_SECONDS):
            obstacle_raise(attempt=attempt, why=obstacle)
            attempt_stop(attempt=attempt, outcome=State.QUEUED, why=obstacle)
        else:
            attempt_report(attempt=attempt, state=State.SCHEDULING, reasons=[obstacle] if obstacle else [])

    def _follow(self, attempt: Attempt, sighting: Sighting, workers: list[Pod | None]) -> None:
        found = diagnose(
            sighting.job, workers, decisive=decisive_pod_names(attempt.manifest), was_bound=attempt.bound_at is not None
        )
        if found.state in FINAL:
            self._end(attempt, sighting, found, last_start(workers))
        elif obstacle := self.handover.create_dependents(attempt):
            attempt_stop(attempt=attempt, outcome=State.FAILED, why=obstacle)
        elif found.state == State.SCHEDULING:
            self._await_placement(attempt, sighting)
        elif found.state == State.STARTING:
            self._await_start(attempt, workers, found.why)
        else:
            attempt_report(attempt=attempt, state=found.state, started_at=last_start(workers))
            if (limit := attempt.time_limit_seconds) and _older(attempt.started_at, limit):
                attempt_stop(attempt=attempt, outcome=State.FAILED, why=reason(RunCode.TIME_LIMIT, seconds=limit))

    def _end(self, attempt: Attempt, sighting: Sighting, found: Diagnosis, started_at: datetime | None) -> None:
        why = found.why
        if started_at and not attempt.started_at:  # It ran and ended between two looks.
            attempt_report(attempt=attempt, state=State.RUNNING, started_at=started_at)
        if why and why.code == RunCode.STOPPED_BY_VOLCANO:
            why = reason(why.code, **why.details, cause=volcanos_complaint(self.connection, attempt, sighting.pods))
        attempt_stop(attempt=attempt, outcome=found.state, why=why, exit_code=found.exit_code)

    def _await_placement(self, attempt: Attempt, sighting: Sighting) -> None:
        overdue = _older(attempt.created_at, self.cluster.placement_timeout_seconds)
        if not overdue and not _older(attempt.created_at, _PATIENCE_SECONDS):
            return
        cause = volcanos_complaint(self.connection, attempt, sighting.pods)
        if why := hopeless(cause):
            attempt_stop(attempt=attempt, outcome=State.FAILED, why=why)
        elif overdue:
            attempt_stop(attempt=attempt, outcome=State.QUEUED, why=reason(RunCode.NOT_PLACED, cause=cause))
        else:
            why = reason(RunCode.WAITING_FOR_VOLCANO, cause=cause)
            attempt_report(attempt=attempt, state=State.SCHEDULING, reasons=[why])

    def _await_start(self, attempt: Attempt, workers: list[Pod | None], error: Reason | None) -> None:
        if error is None and _older(attempt.bound_at, _PATIENCE_SECONDS):
            error = kubelets_complaint(self.connection, attempt, workers)
        attempt_report(attempt=attempt, state=State.STARTING, reasons=[error] if error else [])
        # The clock is not reset when the error clears for a moment, as it does between two pulls of a wrong image.
        if error and not attempt.blocked_since:
            Attempt.objects.filter(pk=attempt.pk).update(blocked_since=timezone.now())
        elif error and _older(attempt.blocked_since, self.cluster.start_timeout_seconds):
            attempt_stop(attempt=attempt, outcome=State.FAILED, why=error)
        elif _older(attempt.bound_at, longest := max(_LONGEST_START_SECONDS, self.cluster.start_timeout_seconds)):
            attempt_stop(attempt=attempt, outcome=State.FAILED, why=reason(RunCode.START_TOO_SLOW, seconds=longest))

    def _clear_away(self, attempt: Attempt, sighting: Sighting, workers: list[Pod | None]) -> None:
        if not attempt.uid and attempt.create_sent_at and not _older(attempt.create_sent_at, CREATE_SETTLES_SECONDS):
            return
        if attempt.being_withdrawn and attempt.uid:
            sighting = look(self.connection, only=attempt)[attempt.key]  # This pass's listing may be seconds old.
            if sighting.placed:
                attempt_resume(attempt=attempt)
                wake("track", self.cluster.pk)
                return
        _reconsider(attempt, sighting, workers)
        if sighting.at_rest:
            attempt_close(attempt=attempt)
        elif not _volcano_is_stopping_it(attempt, sighting) and remove(self.connection, sighting):
            wake("track", self.cluster.pk)
        elif _older(sighting.due_to_be_gone, self.cluster.stop_timeout_seconds):
            attempt_close(attempt=attempt, pods_stuck=True)


def _reconsider(attempt: Attempt, sighting: Sighting, workers: list[Pod | None]) -> None:
    """What comes to light while an attempt stops can change why it did."""
    why, cause = None, attempt.cause
    if attempt.being_withdrawn and last_start(sighting.pods):
        why = reason(RunCode.EVICTED)  # It began as it was deleted. Only its retries may run it again.
    elif cause == RunCode.WORKER_FAILED:
        # A worker notices that its peer is gone long before Kubernetes notices that the node is.
        live = {pod.spec.node_name: index for index, pod in enumerate(workers) if pod and not pod.finished}
        if lost := Node.objects.filter(cluster_id=attempt.cluster_id, name__in=live, ready=False).first():
            why = reason(RunCode.NODE_LOST, worker=live[lost.name], node=lost.name)
    if why:
        exit_code = attempt.exit_code
        attempt_stop(
            attempt=attempt, outcome=State.FAILED, why=why, exit_code=exit_code, overrule=lambda it: it.cause == cause
        )


def _volcano_is_stopping_it(attempt: Attempt, sighting: Sighting) -> bool:
    """When the program itself ended, Volcano stops the rest and leaves the ended pods with their logs."""
    if attempt.exit_code is None or sighting.job is None:
        return False
    all_told = all(pod.metadata.deletion_timestamp for pod in sighting.live_pods)
    over = sighting.job.status.state.phase in ("Completed", "Failed")
    return (over and all_told) or not _older(attempt.stopping_since, _VOLCANO_STOPS_SECONDS)


def _record_workers(attempt: Attempt, pods: list[Pod | None]) -> None:
    known = {worker["index"]: worker for worker in attempt.workers}
    for index, pod in enumerate(pods):
        if pod:
            ending = termination_of(pod)
            known[index] = {
                "index": index,
                "role": "ps" if pod.metadata.labels.get("volcano.sh/task-spec") == "ps" else "worker",
                "pod": pod.metadata.name,
                "node": pod.spec.node_name,
                "phase": pod.status.phase,
                "exitCode": ending.exit_code if ending else None,
            }
        elif index in known and known[index]["phase"] not in ("Succeeded", "Failed"):
            known[index] = {**known[index], "phase": "Deleted"}
    workers = [known[index] for index in sorted(known)]
    if workers != attempt.workers:
        attempt.workers = workers
        Attempt.objects.filter(pk=attempt.pk).update(workers=workers)


def _older(moment: datetime | None, seconds: float) -> bool:
    return moment is not None and (timezone.now() - moment).total_seconds() > seconds
