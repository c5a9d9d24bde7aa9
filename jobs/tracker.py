"""Moves each open attempt one step on: creates its Volcano Job, follows it, and clears it away."""

import logging
from contextlib import suppress
from datetime import datetime, timedelta

from django.db import Error as DatabaseError
from django.utils import timezone

from jobs.codes import RunCode
from jobs.diagnosis import Diagnosis, diagnose, termination_of
from jobs.handover import Handover, attempt_adopt
from jobs.lifecycle import attempt_close, attempt_report, attempt_stop
from jobs.manifests import pod_names
from jobs.models import Attempt, Job
from jobs.sighting import Sighting, look, remove
from jobs.states import FINAL, State
from kube import kinds
from kube.client import READ_SECONDS, Connection, connect
from kube.errors import KubeError, Unavailable
from kube.objects import Pod
from planning.reasons import Reason, reason
from resources.duties import wake
from resources.models import Cluster

# The API server gives a create up after READ_SECONDS. Past this, one that went unanswered can no longer land.
CREATE_SETTLES = timedelta(seconds=READ_SECONDS * 2)
_EXPLAIN_AFTER = timedelta(seconds=10)
_VOLCANO_STOPS_WITHIN = timedelta(seconds=20)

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
        if attempt.outcome:
            self._clear_away(attempt, sighting)

    def _hand_over(self, attempt: Attempt) -> None:
        self.handover.create(attempt)
        obstacles = attempt.job.reasons
        if not attempt.uid and obstacles and _older(attempt.admitted_at, self.cluster.placement_timeout_seconds):
            attempt_stop(attempt=attempt, outcome=State.QUEUED, why=Reason(**obstacles[0]))

    def _follow(self, attempt: Attempt, sighting: Sighting, workers: list[Pod | None]) -> None:
        found = diagnose(sighting.job, workers, was_bound=attempt.bound_at is not None)
        if found.state in FINAL:
            self._end(attempt, sighting, found)
        elif found.state == State.SCHEDULING:
            self._await_placement(attempt, sighting)
        else:
            attempt_report(attempt=attempt, state=found.state, reasons=[found.why] if found.why else [])
            self._watch_start_error(attempt, found.why)

    def _end(self, attempt: Attempt, sighting: Sighting, found: Diagnosis) -> None:
        why = found.why
        if found.exit_code is not None:  # It may have run and ended between two looks.
            attempt_report(attempt=attempt, state=State.RUNNING)
        if why and why.code == RunCode.STOPPED_BY_VOLCANO:
            why = reason(why.code, **why.details, cause=self._volcanos_reason(attempt, sighting))
        attempt_stop(attempt=attempt, outcome=found.state, why=why, exit_code=found.exit_code)

    def _await_placement(self, attempt: Attempt, sighting: Sighting) -> None:
        if _older(attempt.created_at, self.cluster.placement_timeout_seconds):
            why = reason(RunCode.NOT_PLACED, cause=self._volcanos_reason(attempt, sighting))
            attempt_stop(attempt=attempt, outcome=State.QUEUED, why=why)
        elif _older(attempt.created_at, _EXPLAIN_AFTER.total_seconds()) and not _has_cause(attempt.job):
            why = reason(RunCode.WAITING_FOR_VOLCANO, cause=self._volcanos_reason(attempt, sighting))
            attempt_report(attempt=attempt, state=State.SCHEDULING, reasons=[why])

    def _watch_start_error(self, attempt: Attempt, error: Reason | None) -> None:
        if error and not attempt.blocked_since:
            Attempt.objects.filter(pk=attempt.pk).update(blocked_since=timezone.now())
        elif error and _older(attempt.blocked_since, self.cluster.start_timeout_seconds):
            attempt_stop(attempt=attempt, outcome=State.FAILED, why=error)

    def _clear_away(self, attempt: Attempt, sighting: Sighting) -> None:
        if not attempt.uid and attempt.create_sent_at and not _older(attempt.create_sent_at, CREATE_SETTLES.seconds):
            return
        if sighting.at_rest:
            attempt_close(attempt=attempt)
        elif _older(attempt.stopping_since, self.cluster.stop_timeout_seconds) and not sighting.job:
            attempt_close(attempt=attempt, pods_stuck=True)
        elif not _volcano_is_stopping_it(attempt) and remove(self.connection, sighting):
            wake("track", self.cluster.pk)

    def _volcanos_reason(self, attempt: Attempt, sighting: Sighting) -> str:
        for pod in sighting.pods:
            for condition in pod.status.conditions:
                if (condition.type, condition.status) == ("PodScheduled", "False") and condition.message:
                    return condition.message
        # A job without pods has its reason only in events: the Job's own, else its PodGroup's.
        with suppress(KubeError):
            for name in (attempt.name, f"{attempt.name}-{attempt.uid}"):
                about = f"involvedObject.name={name}"
                events = self.connection.list(kinds.EVENTS, namespace=attempt.namespace, fields=about)
                telling = [each for each in events if each.reason in _TELLING_EVENTS]
                if telling:
                    return telling[-1].message
        return ""


_TELLING_EVENTS = ("FailedCreate", "PVCError", "PluginError", "Unschedulable")


def _has_cause(job: Job) -> bool:
    return any(each["code"] == RunCode.WAITING_FOR_VOLCANO and each["details"]["cause"] for each in job.reasons)


def _volcano_is_stopping_it(attempt: Attempt) -> bool:
    """When the program itself ended, Volcano stops the rest and keeps the ended pods, and so their logs."""
    return attempt.exit_code is not None and not _older(attempt.stopping_since, _VOLCANO_STOPS_WITHIN.seconds)


def _record_workers(attempt: Attempt, pods: list[Pod | None]) -> None:
    known = {worker["index"]: worker for worker in attempt.workers}
    for index, pod in enumerate(pods):
        if pod:
            ending = termination_of(pod)
            known[index] = {
                "index": index,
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
