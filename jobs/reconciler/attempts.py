"""Moves each open attempt one step on: creates its Volcano Job, follows it, and clears it away.

While the cluster is watched, a pass takes only the attempts that were stirred or for which a clock runs.
"""

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

from django.db import Error as DatabaseError
from django.utils import timezone
from more_itertools import chunked

from core.database import update_row
from core.tasks import Task, wake
from jobs.codes import FINAL, RunCode, State
from jobs.lifecycle.transitions import attempt_close, attempt_report, attempt_resume, attempt_stop, cleanups_schedule
from jobs.logs.masking import with_cause_masked
from jobs.manifests import decisive_pod_names, pod_names
from jobs.models import Attempt, Job
from jobs.reconciler.creation import (
    EXPLAIN_AFTER_SECONDS,
    JobCreator,
    admission_block_create,
    classify_create_error,
    created_jobs_record,
)
from jobs.reconciler.diagnosis import (
    Diagnosis,
    began_command,
    container_started_at,
    diagnose,
    effective_phase,
    has_ended,
    last_started_at,
    termination_state,
    was_killed_for_memory,
)
from jobs.reconciler.observation import (
    JOBS_PER_LISTING,
    UNREACHABLE_NODE_SECONDS,
    ObservedState,
    UnreachableNodes,
    awaited_workers,
    delete_objects,
    due_attempts,
    is_older,
    is_watched,
    load_attempts_by_key,
    observe,
    permanent_failure,
    read_kubelet_warning,
    read_scheduling_warning,
)
from kube.client import READ_SECONDS, Connection
from kube.errors import KubeError, Unavailable
from kube.objects import Pod
from planning.reasons import Reason, reason
from resources.models import Cluster, Node
from resources.pause import connect_for_writes
from resources.reconcile_requests import ALL_ATTEMPTS, reconcile_requests_delete, reconcile_requests_list

_CREATE_EVERY_SECONDS = 0.2
_CREATES_TO_A_WRITE = 50
_ASK_AGAIN_AFTER = timedelta(seconds=5)
# A kubelet refuses a new pod at once. Later it is one that has restarted, and the pod may have run unseen before that.
_REFUSED_WITHIN_SECONDS = 120
_DNS_CACHE_SECONDS = 45  # A DNS server may repeat "no such name" for 30 s after the name has come.
_LONGEST_START_SECONDS = 2 * 3600  # Without any error. Images of tens of gigabytes do take an hour.

logger = logging.getLogger(__name__)


def reconcile_attempts(cluster: Cluster) -> None:
    stirs = reconcile_requests_list(cluster_id=cluster.pk)
    if ALL_ATTEMPTS in stirs.values():
        wake(Task.SWEEP, cluster.pk)  # It lists everything, where that holds up no create, and stirs what has changed.
    watched = is_watched(cluster)
    stirred = list(load_attempts_by_key(set(stirs.values())))
    cleanups_schedule(attempt for attempt in stirred if attempt.ended_at and attempt.cluster_id == cluster.pk)
    due = due_attempts(cluster) if watched else Attempt.objects.filter(cluster=cluster, ended_at=None).order_by()
    changed = [attempt.pk for attempt in stirred if not attempt.ended_at and attempt.cluster_id == cluster.pk]
    ids = list(dict.fromkeys([*changed, *sorted(due.values_list("pk", flat=True))]))
    unsettled: set[str] = set()
    if ids:
        try:
            tracker = AttemptReconciler(cluster, connect_for_writes(cluster))
            tracker.run(ids, look_at_all=not watched)
        except KubeError as error:
            unexplained = Job.objects.filter(cluster=cluster, state=State.SCHEDULING, reasons=[])
            unexplained.update(reasons=[reason(RunCode.CLUSTER_UNREACHABLE).as_json()])
            logger.debug("Cannot follow jobs on %s: %s", cluster, error)
            return
        unsettled = tracker.unsettled
    reconcile_requests_delete(ids=[pk for pk, key in stirs.items() if key != ALL_ATTEMPTS and key not in unsettled])


class AttemptReconciler:
    """One pass."""

    def __init__(self, cluster: Cluster, connection: Connection) -> None:
        self.cluster = cluster
        self.connection = connection
        self.unsettled: set[str] = set()  # The keys of attempts whose step failed.
        self._silent = UnreachableNodes(cluster)
        self._handed_over: set[int] = set()
        self._create_again_at = 0.0

    def run(self, ids: list[int], *, look_at_all: bool) -> None:
        self._create_new()
        for some in chunked(ids, len(ids) if look_at_all else JOBS_PER_LISTING):
            # Attempts are read before the cluster, so an object whose UID is known and that is not listed is gone.
            attempts = [each for each in self._load(set(some) - self._handed_over) if not each.ended_at]
            if not attempts:
                continue
            seen = observe(self.connection, only=None if look_at_all else attempts, by_name=True)
            for attempt in attempts:
                self._create_new()
                with self._step_of(attempt):
                    self._advance(attempt, seen[attempt.key])
            missing = [each for each in attempts if not (each.uid or each.outcome or each.pk in self._handed_over)]
            self._hand_over(missing)
            if not look_at_all:
                self._postpone(attempts)

    def _postpone(self, attempts: list[Attempt]) -> None:
        """Asking why hundreds of attempts wait takes seconds, so it is not done in every pass."""
        now = timezone.now()
        if overdue := [each.pk for each in attempts if each.uid and each.reconcile_at and each.reconcile_at <= now]:
            waiting = Attempt.objects.filter(pk__in=overdue, outcome="", started_at=None)
            waiting.update(reconcile_at=now + _ASK_AGAIN_AFTER)

    def _load(self, ids: Iterable[int]) -> list[Attempt]:
        attempts = Attempt.objects.select_related("job").defer("assignments", "job__command", "job__forecast")
        found = [
            attempt for some in chunked(sorted(ids), 500) for attempt in attempts.filter(pk__in=some).order_by("pk")
        ]
        for attempt in found:
            attempt.cluster = self.cluster
        return found

    @contextmanager
    def _step_of(self, attempt: Attempt) -> Iterator[None]:
        about = {"job_id": attempt.job_id, "attempt": attempt.number}
        try:
            yield
        except Unavailable as error:
            logger.warning("Job %s waits for the cluster: %s", attempt.job_id, error, extra=about)
            self.unsettled.add(attempt.key)
            if not error.status:
                raise  # Each further attempt would only wait out the same timeout.
        except DatabaseError:
            raise
        except Exception:
            logger.exception("Cannot follow job %s", attempt.job_id, extra=about)
            self.unsettled.add(attempt.key)

    def _create_new(self) -> None:
        """What was never sent needs no look first, and waits for none: this is called between the other steps."""
        if time.monotonic() < self._create_again_at:
            return
        unsent = due_attempts(self.cluster).filter(create_sent_at=None, uid="", outcome="")
        self._hand_over(self._load(set(unsent.values_list("pk", flat=True)) - self._handed_over))
        self._create_again_at = time.monotonic() + _CREATE_EVERY_SECONDS

    def _hand_over(self, attempts: list[Attempt]) -> None:
        handover = JobCreator(self.connection)
        self._handed_over.update(attempt.pk for attempt in attempts)
        for some in chunked(attempts, _CREATES_TO_A_WRITE):
            ready = []
            for attempt in some:
                with self._step_of(attempt):
                    if obstacle := handover.obstacle(attempt):
                        _report_handover(attempt, obstacle)
                    else:
                        ready.append(attempt)
            errors = handover.send(ready)
            for attempt in ready:
                with self._step_of(attempt):
                    if attempt in errors:
                        _report_handover(attempt, classify_create_error(errors[attempt]))
                    elif attempt.uid:
                        _report_handover(attempt, handover.create_dependents(attempt))

    def _advance(self, attempt: Attempt, sighting: ObservedState) -> None:
        if sighting.job and not attempt.uid:
            created_jobs_record(created={attempt: sighting.job})
        by_name = {pod.metadata.name: pod for pod in sighting.pods}
        workers = [by_name.get(name) for name in pod_names(attempt.manifest)]
        workers_record(attempt, workers)
        self._silent.update_clock(attempt, workers)
        if attempt.uid and not attempt.outcome:
            self._follow(attempt, sighting, workers)
        if attempt.outcome and not attempt.ended_at:
            clean_up(self.connection, attempt, sighting, workers, self._silent)

    def _follow(self, attempt: Attempt, sighting: ObservedState, workers: list[Pod | None]) -> None:
        is_new = not is_older(attempt.bound_at or attempt.created_at, _REFUSED_WITHIN_SECONDS)
        found = diagnose(
            sighting.job,
            workers,
            decisive=decisive_pod_names(attempt.manifest),
            was_bound=attempt.bound_at is not None,
            may_have_run=attempt.started_at is not None or not is_new,
        )
        if found.state in FINAL:
            began = any(pod and began_command(pod) for pod in workers)
            self._end(attempt, sighting, found, last_started_at(workers) if began else None)
        elif obstacle := JobCreator(self.connection).create_dependents(attempt):
            attempt_stop(attempt=attempt, outcome=State.FAILED, why=obstacle)
        elif found.state == State.SCHEDULING:
            self._await_placement(attempt, sighting)
        elif (silence := self._silent.notice(attempt, workers)) and _is_given_up(attempt, silence):
            lost = reason(RunCode.NODE_LOST, worker=silence.details["worker"], node=silence.details["node"])
            attempt_stop(attempt=attempt, outcome=State.FAILED, why=lost)
        elif found.state == State.RUNNING or attempt.started_at:  # A kubelet that restarts runs its probes again.
            self._follow_run(attempt, workers, silence)
        elif silence:
            attempt_report(attempt=attempt, state=State.STARTING, reasons=[silence])
        else:
            self._await_start(attempt, workers, found.why)

    def _follow_run(self, attempt: Attempt, workers: list[Pod | None], silence: Reason | None) -> None:
        reasons = [silence] if silence else []
        attempt_report(attempt=attempt, state=State.RUNNING, reasons=reasons, started_at=last_started_at(workers))
        now, limit = timezone.now(), attempt.time_limit_seconds
        deadline = attempt.started_at + timedelta(seconds=limit) if limit and attempt.started_at else None
        if deadline and deadline < now:
            attempt_stop(attempt=attempt, outcome=State.FAILED, why=reason(RunCode.TIME_LIMIT, seconds=limit))
            return
        reconcile_at = min(filter(None, (deadline, now + _ASK_AGAIN_AFTER if silence else None)), default=None)
        if reconcile_at != attempt.reconcile_at:
            Attempt.objects.filter(pk=attempt.pk, outcome="").update(reconcile_at=reconcile_at)

    def _end(self, attempt: Attempt, sighting: ObservedState, found: Diagnosis, started_at: datetime | None) -> None:
        why = found.why
        if started_at and not attempt.started_at:  # It ran and ended between two looks.
            attempt_report(attempt=attempt, state=State.RUNNING, started_at=started_at)
        if why and why.code == RunCode.STOPPED_BY_VOLCANO:
            why = reason(
                why.code, **why.details, cause=read_scheduling_warning(self.connection, attempt, sighting.pods)
            )
        why = with_cause_masked(attempt, why) if why else None
        attempt_stop(attempt=attempt, outcome=found.state, why=why, exit_code=found.exit_code)

    def _await_placement(self, attempt: Attempt, sighting: ObservedState) -> None:
        overdue = is_older(attempt.created_at, self.cluster.placement_timeout_seconds)
        if not overdue and not is_older(attempt.created_at, EXPLAIN_AFTER_SECONDS):
            return
        cause = read_scheduling_warning(self.connection, attempt, sighting.pods)
        if why := permanent_failure(cause):
            attempt_stop(attempt=attempt, outcome=State.FAILED, why=why)
        elif overdue:
            attempt_stop(attempt=attempt, outcome=State.QUEUED, why=reason(RunCode.NOT_PLACED, cause=cause))
        else:
            why = reason(RunCode.WAITING_FOR_VOLCANO, cause=cause)
            attempt_report(attempt=attempt, state=State.SCHEDULING, reasons=[why])

    def _await_start(self, attempt: Attempt, workers: list[Pod | None], error: Reason | None) -> None:
        all_up_since, timeout = last_started_at(workers), self.cluster.start_timeout_seconds
        if is_older(all_up_since, _DNS_CACHE_SECONDS):
            error = reason(RunCode.WORKERS_UNREACHABLE)
        elif error is None and is_older(attempt.bound_at, EXPLAIN_AFTER_SECONDS):
            error = read_kubelet_warning(self.connection, attempt, workers)
        why = error or awaited_workers(workers)
        attempt_report(attempt=attempt, state=State.STARTING, reasons=[why] if why else [])
        names_had_time = not all_up_since or is_older(all_up_since, timeout)
        # The clock is not reset when the error clears for a moment, as it does between two pulls of a wrong image.
        if error and not attempt.blocked_since:
            update_row(attempt, blocked_since=timezone.now())
        elif error and is_older(attempt.blocked_since, timeout) and names_had_time:
            attempt_stop(attempt=attempt, outcome=State.FAILED, why=error)
        elif is_older(attempt.bound_at, longest := max(_LONGEST_START_SECONDS, timeout)):
            attempt_stop(attempt=attempt, outcome=State.FAILED, why=reason(RunCode.START_TOO_SLOW, seconds=longest))


def _is_given_up(attempt: Attempt, silence: Reason) -> bool:
    return silence.details["then"] == "retry" and is_older(attempt.unreachable_since, UNREACHABLE_NODE_SECONDS)


def _report_handover(attempt: Attempt, obstacle: Reason | None) -> None:
    if obstacle and obstacle.code != RunCode.CLUSTER_NOT_READY:
        attempt_stop(attempt=attempt, outcome=State.FAILED, why=with_cause_masked(attempt, obstacle))
    elif obstacle and is_older(attempt.blocked_since, EXPLAIN_AFTER_SECONDS):
        admission_block_create(attempt=attempt, why=obstacle)
        attempt_stop(attempt=attempt, outcome=State.QUEUED, why=obstacle)
    else:
        # Counted from the first try: a tracker that is behind must not give up on a Queue that it has just created.
        if obstacle and not attempt.blocked_since:
            update_row(attempt, blocked_since=timezone.now())
        attempt_report(attempt=attempt, state=State.SCHEDULING, reasons=[obstacle] if obstacle else [])


# What is kept of an attempt's pods, for when they are gone.


def workers_record(attempt: Attempt, pods: list[Pod | None]) -> None:
    known = {worker["index"]: worker for worker in attempt.workers}
    for index, pod in enumerate(pods):
        if pod:
            ending = termination_state(pod)
            known[index] = {
                "index": index,
                "role": "ps" if pod.metadata.labels.get("volcano.sh/task-spec") == "ps" else "worker",
                "pod": pod.metadata.name,
                "node": pod.spec.node_name,
                "phase": effective_phase(pod),
                "exitCode": ending.exit_code if ending else None,
            }
        elif index in known and known[index]["phase"] not in ("Succeeded", "Failed"):
            known[index] = {**known[index], "phase": "Deleted"}
    workers = [known[index] for index in sorted(known)]
    if workers != attempt.workers:
        attempt.workers = workers
        Attempt.objects.filter(pk=attempt.pk).update(workers=workers)


# Removes the Volcano Job of an attempt that is stopping, and closes the attempt once its pods are gone.


# The API server gives a create up after READ_SECONDS. Past this, one that went unanswered can no longer land.
CREATE_SETTLES_SECONDS = READ_SECONDS * 2
_UNREADABLE_LOG_SECONDS = 20


def clean_up(
    connection: Connection,
    attempt: Attempt,
    sighting: ObservedState,
    workers: list[Pod | None],
    silent: UnreachableNodes,
) -> None:
    """One step, which can be repeated."""
    if not attempt.uid and attempt.create_sent_at and not is_older(attempt.create_sent_at, CREATE_SETTLES_SECONDS):
        return
    if attempt.being_withdrawn and attempt.uid:
        sighting = observe(connection, only=[attempt])[attempt.key]  # This pass's listing may be seconds old.
        if sighting.placed:
            attempt_resume(attempt=attempt)
            wake(Task.TRACK, attempt.cluster_id)
            return
    _reconsider(attempt, sighting, workers)
    overdue = is_older(sighting.due_to_be_gone, attempt.cluster.stop_timeout_seconds)
    if sighting.at_rest:
        attempt_close(attempt=attempt)
    elif not _ended_pods_must_stay(attempt, sighting, workers) and delete_objects(connection, sighting):
        wake(Task.TRACK, attempt.cluster_id)
    elif overdue or _may_go_on(attempt, workers, silent):
        attempt_close(attempt=attempt, stuck_workers=list(_live(workers)))


def _may_go_on(attempt: Attempt, workers: list[Pod | None], silent: UnreachableNodes) -> bool:
    """A retry does not wait for pods on silent nodes. Being deleted, they stop if their node comes back."""
    if (
        attempt.outcome != State.QUEUED
        or attempt.being_withdrawn
        or not is_older(attempt.unreachable_since, UNREACHABLE_NODE_SECONDS)
    ):
        return False
    cut_off = silent.under(workers)
    return all(index in cut_off and pod.metadata.deletion_timestamp for index, pod in _live(workers).items())


def _reconsider(attempt: Attempt, sighting: ObservedState, workers: list[Pod | None]) -> None:
    """What comes to light while an attempt stops can change why it did."""
    cause = attempt.cause
    outcome, why, exit_code = State.FAILED, None, attempt.exit_code
    if cause == RunCode.PREEMPTED and sighting.completed and not any(map(was_killed_for_memory, sighting.pods)):
        outcome, exit_code = State.SUCCEEDED, 0  # It had done its work before it was asked to make way.
    elif attempt.being_withdrawn and any(map(container_started_at, sighting.pods)):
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


def _ended_pods_must_stay(attempt: Attempt, sighting: ObservedState, workers: list[Pod | None]) -> bool:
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
