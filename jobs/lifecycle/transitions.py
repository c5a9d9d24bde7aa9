"""Every change of a job's state, in the order in which a job meets them.

Each change is checked again under the job's row lock, so it is safe to repeat. A function that takes a list makes a few
queries however long the list is.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from datetime import datetime, timedelta
from itertools import takewhile
from typing import Any, NamedTuple

from django.db import transaction
from django.db.models import Exists, OuterRef, prefetch_related_objects
from django.utils import timezone
from more_itertools import chunked

from accounts.models import Membership
from core.database import insert_with_ids, update_row, update_rows
from core.tasks import Task, wake, wake_clusters
from jobs.codes import GOES_ON, IN_PROGRESS, START_FAILURES, EventCode, RetryClass, RunCode, State
from jobs.lifecycle import retries
from jobs.lifecycle.counters import count_admissions, count_finished, count_start
from jobs.lifecycle.deadlines import deadlines_send
from jobs.lifecycle.events import attempt_events_record, build_event, events_record, events_save, log_state_change
from jobs.lifecycle.inputs import load_inputs
from jobs.lifecycle.notifications import notify_finished, notify_started
from jobs.lifecycle.parents import load_parents
from jobs.lifecycle.promises import promise_close, promises_drop, promises_withdraw
from jobs.lifecycle.results import results_conclude
from jobs.lifecycle.run_history import run_history_record
from jobs.logs.writing import logs_give_up, logs_open, logs_reconnect
from jobs.manifests import Manifest, build_manifest
from jobs.manifests.deadlines import first_time_limit
from jobs.manifests.inputs import Input, Parents
from jobs.models import Attempt, Event, Job, JobQuerySet, PendingCleanup, Session
from jobs.policy import EffectivePolicy
from planning.cluster_state import Placement
from planning.reasons import Reason, reason
from quotas.allocations import allocations_close, allocations_open, build_allocation
from quotas.models import ProjectCluster
from resources.models import Cluster, installation_key
from resources.snapshot import InventorySnapshot

JOBS_PER_TRANSACTION = 500  # Larger changes commit in batches, so that other writers get the lock in between.


class Admission(NamedTuple):
    job: Job
    placement: Placement
    policy: EffectivePolicy


class Ending(NamedTuple):
    job: Job
    state: str
    reasons: list[dict[str, Any]]
    exit_code: int | None = None


def jobs_lock(ids: Collection[int]) -> list[Job]:
    """Locks the jobs in the order of their ids, so that two callers cannot deadlock."""
    return list(Job.objects.select_for_update().filter(pk__in=ids).defer("command", "env").order_by("pk"))


@contextmanager
def _lock_attempt(attempt: Attempt) -> Iterator[Job]:
    """Locks the attempt's job, and then reloads the attempt."""
    with transaction.atomic():
        job = Job.objects.select_for_update().get(pk=attempt.job_id)
        attempt.refresh_from_db()
        attempt.job = job
        yield job


def _state_change(
    job: Job, state: str, reasons: list[dict[str, Any]], *, attempt: int | None = None, **fields: Any
) -> tuple[Job, dict[str, Any]]:
    """Logs the new state, and returns the change for the caller to pass to `update_rows`."""
    if state != job.state:
        log_state_change([job.pk], state, reasons=reasons, attempt=attempt)
    return job, {"state": state, "reasons": reasons, **fields}


def _set_state(attempt: Attempt, state: State, reasons: list[dict[str, Any]], **fields: Any) -> None:
    update_rows([_state_change(attempt.job, state, reasons, attempt=attempt.number, **fields)])


# queued -> scheduling


def jobs_admit(
    *, admissions: Sequence[Admission], inventory: InventorySnapshot, are_new: bool = False
) -> tuple[list[Attempt], list[Event]]:
    """Opens an attempt for each job. The caller holds the locks of the cluster, the projects and the jobs.

    Jobs that `are_new` were saved in this transaction, and so have no earlier attempts.
    """
    prefetch_related_objects([each.job for each in admissions], "user", "device_type", "project__cluster_links")
    if misplaced := [each.job for each in admissions if not _is_cluster_linked(each.job)]:
        _return_to_primary(dict.fromkeys(misplaced))  # They were submitted just as their project left the cluster.
        admissions = [each for each in admissions if each.job not in misplaced]
    if not admissions:
        return [], []
    jobs, installation = [each.job for each in admissions], installation_key()
    earlier, events = {} if are_new else _load_earlier_attempts(jobs), []
    inputs, parents = load_inputs(jobs, ran_before=earlier.keys()), load_parents(jobs)
    attempts = [
        _build_next_attempt(
            each, earlier.get(each.job.pk, []), inputs[each.job.pk], parents[each.job.pk], inventory, installation
        )
        for each in admissions
    ]
    allocations_open([attempt.allocation for attempt in attempts])
    update_rows([(job, {"state": State.SCHEDULING, "reasons": [], "not_before": None}) for job in jobs])
    for number in {attempt.number for attempt in attempts}:
        ids = [attempt.job_id for attempt in attempts if attempt.number == number]
        admitted = reason(EventCode.ADMITTED, attempt=number)
        events += events_record(ids, admitted, attempt=number, at=attempts[0].admitted_at)
        log_state_change(ids, State.SCHEDULING, attempt=number)
    notes = [(each, note) for each in attempts for note in parents[each.job_id].notes]
    for each in (each for each in attempts if each.job.budget_limit_seconds and not are_new):
        limit = each.time_limit_seconds  # It may differ from the one that the owner was told at submission.
        notes.append((each, reason(RunCode.LIMITED_FOR_BUDGET, seconds=limit, defaultSeconds=limit)))
    events += events_save(build_event(each.job_id, note, attempt=each.number) for each, note in notes)
    insert_with_ids(attempts)
    logs_open(attempts)
    count_admissions(attempts)
    linked = {link.cluster_id for job in jobs for link in job.project.cluster_links.all()}
    wake_clusters(Task.ADMIT, linked - {jobs[0].cluster_id})  # Less quota is left for the jobs in the other clusters.
    return attempts, events


def _load_earlier_attempts(jobs: list[Job]) -> dict[int, list[Attempt]]:
    earlier = defaultdict(list)
    for attempt in Attempt.objects.filter(job__in=jobs).only("job", "number", "reasons").order_by("-number"):
        earlier[attempt.job_id].append(attempt)
    return earlier


def _is_cluster_linked(job: Job) -> bool:
    return any(link.cluster_id == job.cluster_id for link in job.project.cluster_links.all())


def _build_next_attempt(
    admission: Admission,
    earlier: list[Attempt],
    inputs: list[Input],
    parents: Parents,
    inventory: InventorySnapshot,
    installation: str,
) -> Attempt:
    """`earlier` lists the job's previous attempts, the latest first."""
    job, placement, policy = admission
    number = earlier[0].number + 1 if earlier else 1
    # If Volcano did not follow the plan, it chooses the nodes next time, as it may know something that Berth does not.
    # Volcano places pod by pod and can reach a dead end, so binding plans and free choices alternate.
    binding = len(list(takewhile(lambda attempt: attempt.cause == RunCode.NOT_PLACED, earlier))) % 2 == 0
    elevated = all(attempt.cause != RunCode.REJECTED for attempt in earlier)
    manifest = build_manifest(
        job, number, placement, inventory, policy, binding, installation, elevated, inputs, parents
    )
    return build_attempt(admission, number, job.cluster_id, manifest, inventory)


def build_attempt(
    admission: Admission, number: int, cluster_id: int, manifest: Manifest, inventory: InventorySnapshot
) -> Attempt:
    """Builds an attempt and its allocation, without saving either."""
    job, placement, policy = admission
    return Attempt(
        job=job,
        number=number,
        cluster_id=cluster_id,
        allocation=build_allocation(
            cluster_id=cluster_id,
            owner=job.owner,
            device_type=inventory.types[inventory.type_names[job.device_type_id]],  # It has the rate that was checked.
            charge=placement.charge,
            time_limit=policy.time_limit_seconds,
            borrowed=job.preemptible,
        ),
        assignments=[asdict(pod) for pod in placement.pods],
        manifest=manifest,
        namespace=manifest["metadata"]["namespace"],
        name=manifest["metadata"]["name"],
        time_limit_seconds=policy.time_limit_seconds,
        output_folder=policy.output_folder(job.output_id) or "",
    )


def attempt_adopt(*, attempt: Attempt) -> None:
    """Saves an attempt whose Volcano Job exists already, after a restore. The job is queued and Berth is paused."""
    allocations_open([attempt.allocation])
    attempt.save()
    logs_open([attempt])
    _set_state(attempt, State.SCHEDULING, [], cluster=attempt.cluster, held=False, awaiting=False, not_before=None)
    attempt_events_record([attempt], reason(EventCode.ADMITTED, attempt=attempt.number), at=attempt.admitted_at)


# scheduling -> starting -> running


def attempt_report(
    *, attempt: Attempt, state: State, reasons: Sequence[Reason] = (), started_at: datetime | None = None
) -> None:
    """Records an attempt's progress. A job never moves back to an earlier state, although Volcano's phases do."""
    stored = [each.as_json() for each in reasons]
    if (attempt.job.state, attempt.job.reasons) == (state, stored):
        return
    with _lock_attempt(attempt) as job:
        if attempt.outcome or IN_PROGRESS.index(state) < IN_PROGRESS.index(State(job.state)):
            return
        now = timezone.now()
        # Berth may have been down at the start, so the node's own start time is used if it is plausible.
        began = min(now, max(attempt.bound_at or attempt.admitted_at, started_at or now))
        if state != State.SCHEDULING and not attempt.bound_at:
            update_row(attempt, bound_at=now)
            attempt_events_record([attempt], reason(EventCode.PLACED), at=began)
        if state == State.RUNNING and not attempt.started_at:
            limit = attempt.time_limit_seconds
            update_row(attempt, started_at=began, reconcile_at=began + timedelta(seconds=limit) if limit else None)
            if limit != first_time_limit(attempt.manifest):
                deadlines_send([attempt])
            attempt_events_record([attempt], reason(EventCode.STARTED), at=began)
            count_start(attempt)
            promise_close(attempt=attempt, started_at=began)
            wake(Task.KEEP_LOGS, job.cluster_id)
            if job.application:
                Session.objects.create(attempt=attempt)
            if job.tensorboard_jobs:
                wake(Task.COPY_EVENTS, job.cluster_id)
        _record_reachability(attempt, reasons)
        is_first_start = attempt.started_at and not job.started_at
        _set_state(attempt, state, stored, started_at=job.started_at or attempt.started_at)
        if is_first_start:
            notify_started(job)


def _record_reachability(attempt: Attempt, reasons: Sequence[Reason]) -> None:
    """Adds an event when a node of the attempt becomes unreachable, and another when all its nodes are back."""
    was_unreachable = any(each["code"] == RunCode.NODE_SILENT for each in attempt.job.reasons)
    unreachable = next((each for each in reasons if each.code == RunCode.NODE_SILENT), None)
    if unreachable and not was_unreachable:
        attempt_events_record([attempt], unreachable)
    elif was_unreachable and not unreachable:
        attempt_events_record([attempt], reason(EventCode.NODE_ANSWERS))
        logs_reconnect(attempt)


# scheduling, starting or running -> stopping


def attempt_stop(
    *,
    attempt: Attempt,
    outcome: State,
    why: Reason | None,
    exit_code: int | None = None,
    overrule: Callable[[Attempt], bool] = lambda attempt: False,
) -> None:
    """Locks and stops one attempt. A failure that earns a retry gets the outcome `queued`.

    An attempt that is already stopping keeps its first reason, unless `overrule` returns True under the lock.
    """
    with _lock_attempt(attempt):
        if attempt.ended_at or (attempt.outcome and not overrule(attempt)):
            return
        if outcome == State.FAILED and why and retries.should_retry(attempt, RunCode(why.code).retry_class):
            outcome = State.QUEUED
        elif why and why.code == RunCode.REQUEUED_ITSELF:
            why = reason(why.code, usedUp=True)
        attempts_stop(attempts=[attempt], outcome=outcome, why=why, exit_code=exit_code)


def attempt_stop_at_limit(*, attempt: Attempt, exit_code: int | None = None) -> None:
    """Stops an attempt whose time is up, or whose command has left with `exit_code` after the signal before that."""
    with _lock_attempt(attempt) as job:
        is_up = attempt.deadline is not None and attempt.deadline < timezone.now()  # It may just have been extended.
        if attempt.outcome or not (is_up or exit_code is not None):
            return
        details: dict[str, object] = {"seconds": attempt.time_limit_seconds or 0}
        if exit_code is not None:
            details["exitCode"] = exit_code
        if goes_on := retries.should_retry(attempt, RetryClass.TIME_LIMIT):
            details["requeued"] = True
        if job.total_time_seconds:
            used = job.used_seconds + retries.seconds_used(attempt, at_limit=True)
            details |= {"usedSeconds": used, "totalSeconds": job.total_time_seconds}
        outcome, why = State.QUEUED if goes_on else State.FAILED, reason(RunCode.TIME_LIMIT, **details)
        attempts_stop(attempts=[attempt], outcome=outcome, why=why, exit_code=exit_code)


def attempts_stop(
    *, attempts: Sequence[Attempt], outcome: State, why: Reason | None, exit_code: int | None = None
) -> None:
    """Stops open attempts that were read under their jobs' locks. Each job takes `outcome` once its pods are gone."""
    now, reasons = timezone.now(), [why.as_json()] if why else []
    stopping = {"outcome": outcome, "reasons": reasons, "exit_code": exit_code}
    since = {each: each.stopping_since or now for each in attempts}
    update_rows([(each, {**stopping, "stopping_since": at, "reconcile_at": at}) for each, at in since.items()])
    update_rows([_state_change(each.job, State.STOPPING, reasons, attempt=each.number) for each in attempts])
    if why:
        attempt_events_record(attempts, why)
    # This read follows the write of the outcome. After that write no create can begin, and any create that has begun
    # has set `create_sent_at`. So an attempt without it has nothing in the cluster, and can close at once.
    stopped = Attempt.objects.filter(pk__in=[each.pk for each in attempts])
    unsent = set(stopped.filter(uid="", create_sent_at=None).values_list("pk", flat=True))
    attempts_close(attempts=[each for each in attempts if each.pk in unsent], stuck_workers={})
    wake_clusters(Task.TRACK, (each.job.cluster_id for each in attempts if each.pk not in unsent))


def attempt_resume(*, attempt: Attempt) -> None:
    """Undoes a withdrawal that came after the pods were placed. Completing it would run the job a second time."""
    with _lock_attempt(attempt):
        if attempt.being_withdrawn:
            update_row(attempt, outcome="", reasons=[], stopping_since=None)
            _set_state(attempt, State.SCHEDULING, [])


# stopping -> queued, or a final state


def attempt_close(*, attempt: Attempt, stuck_workers: Collection[int] | None = None) -> None:
    """Locks and closes one attempt, unless it is closed already."""
    with _lock_attempt(attempt):
        if not attempt.ended_at:
            attempts_close(attempts=[attempt], stuck_workers={} if stuck_workers is None else {attempt: stuck_workers})


def attempts_close(*, attempts: Sequence[Attempt], stuck_workers: Mapping[Attempt, Collection[int]]) -> None:
    """Releases the quota of attempts whose pods are gone or given up, and gives each job its attempt's outcome.

    The attempts are open, and were read under their jobs' locks. `stuck_workers` names the pods that were given up.
    """
    if not attempts:
        return
    now, stuck = timezone.now(), reason(RunCode.PODS_STUCK)
    logs_give_up(stuck_workers)
    attempt_events_record(stuck_workers, stuck)
    problems = results_conclude(attempts=attempts, stuck_workers=stuck_workers)
    _cancel_requeues([each for each in problems if each.outcome == State.QUEUED and each.cause in GOES_ON])
    further = {each: [stuck] * (each in stuck_workers) + problems.get(each, []) for each in attempts}
    reasons = {each: [*each.reasons, *(why.as_json() for why in further[each])] for each in attempts}
    update_rows([(each, {"ended_at": now, "reasons": reasons[each]}) for each in attempts])
    cleanups_schedule(attempts)
    unplaced = {
        each.allocation_id for each in attempts if not (each.bound_at or any(it["node"] for it in each.workers))
    }
    allocations_close(allocation_ids=[each.allocation_id for each in attempts], unused_ids=unplaced)
    for each in attempts:
        if not each.started_at:
            count_start(each)
        if each.outcome == State.SUCCEEDED and each.started_at and each.stopping_since:
            seconds = (each.stopping_since - each.started_at).total_seconds()
            run_history_record(job=each.job, seconds=each.job.used_seconds + seconds)
    wake_clusters(Task.CHECK_NODES, (each.cluster_id for each in attempts if each.cause in START_FAILURES))
    _requeue([each for each in attempts if each.outcome == State.QUEUED])
    final = [each for each in attempts if each.outcome != State.QUEUED]
    jobs_finish(endings=[Ending(each.job, each.outcome, each.reasons, each.exit_code) for each in final])


def _cancel_requeues(attempts: Sequence[Attempt]) -> None:
    """Without its checkpoint, a job would only repeat the same work until its total time is used up."""
    for each in attempts:
        why = Reason(each.reasons[0]["code"], {**each.reasons[0]["details"], "requeued": False})
        update_row(each, outcome=State.FAILED, reasons=[why.as_json()])


def cleanups_schedule(attempts: Iterable[Attempt]) -> None:
    """Asks the garbage collector to look for objects that these ended attempts have left."""
    rows = [PendingCleanup(attempt_id=attempt.pk, cluster_id=attempt.cluster_id) for attempt in attempts]
    PendingCleanup.objects.bulk_create(rows, ignore_conflicts=True, batch_size=500)


def _requeue(attempts: Sequence[Attempt]) -> None:
    if not attempts:
        return
    now, holds, changes = timezone.now(), load_hold_reasons(each.job for each in attempts), []
    for each in attempts:
        reasons = [holds[each.job_id].as_json()] if each.job_id in holds else each.reasons
        retry = {"not_before": now + retries.compute_backoff(each), "failed_nodes": retries.compute_failed_nodes(each)}
        changes.append(_state_change(each.job, State.QUEUED, reasons, attempt=each.number, **retry))
    update_rows(changes)
    at_limit = [each for each in attempts if each.cause == RunCode.TIME_LIMIT]
    used = {each.job: retries.seconds_used(each, at_limit=each in at_limit) for each in attempts}
    update_rows([(job, {"used_seconds": job.used_seconds + it}) for job, it in used.items() if job.total_time_seconds])
    # At its old place such a job would take its nodes straight back, and a time limit would give others no turn.
    going_on = [each for each in attempts if each.cause in GOES_ON]
    update_rows([(each.job, {"waiting_since": now}) for each in going_on])
    _return_to_primary({each.job: each.number for each in attempts})
    attempt_events_record(going_on, reason(EventCode.REQUEUED, atLimit=True))
    attempt_events_record([each for each in attempts if each not in going_on], reason(EventCode.REQUEUED))


def load_hold_reasons(jobs: Iterable[Job]) -> dict[int, Reason]:
    """Maps the id of each held job to the reason of its latest hold, which names the user who held it."""
    events = Event.objects.filter(job__in=[job.pk for job in jobs if job.held], code=RunCode.HELD).order_by("pk")
    return {job: Reason(RunCode.HELD, details) for job, details in events.values_list("job", "details")}


def _return_to_primary(attempt_numbers: Mapping[Job, int | None]) -> None:
    """Queues each of these jobs in its project's primary cluster, without a promise."""
    promises_withdraw(jobs=attempt_numbers)
    links = ProjectCluster.objects.filter(project__in={job.project_id for job in attempt_numbers})
    primaries = {link.project_id: link.cluster for link in links.select_related("cluster").order_by("-position")}
    moved = {job: to for job in attempt_numbers if (to := primaries.get(job.project_id)) and to.pk != job.cluster_id}
    update_rows([(job, {"cluster": cluster}) for job, cluster in moved.items()])
    events_save(
        build_event(job.pk, reason(EventCode.RETURNED, cluster=cluster.name), attempt=attempt_numbers[job])
        for job, cluster in moved.items()
    )
    _wake_project_clusters(attempt_numbers)


def jobs_finish(*, endings: Sequence[Ending]) -> None:
    """Gives jobs their final states. The caller holds their locks, and none has an open attempt."""
    if not endings:
        return
    jobs = [each.job for each in endings]
    fields: dict[str, Any] = {"held": False, "finished_at": timezone.now()}
    update_rows([_state_change(job, state, why, exit_code=code, **fields) for job, state, why, code in endings])
    promises_drop(job_ids=[job.pk for job in jobs])
    count_finished(jobs)
    events_save(build_event(job.pk, reason(EventCode.FINISHED, state=job.state)) for job in jobs)
    notify_finished(*jobs)
    _wake_project_clusters(jobs)


def _wake_project_clusters(jobs: Iterable[Job]) -> None:
    """Wakes admission in all of the projects' clusters, as a job in any may wait for these jobs or their quota."""
    links = ProjectCluster.objects.filter(project__in={job.project_id for job in jobs})
    wake_clusters(Task.ADMIT, links.values_list("cluster_id", flat=True))


# queued -> cancelled


def locked_jobs_cancel(*, reasons: Mapping[Job, Reason]) -> None:
    """Cancels queued jobs whose locks the caller holds."""
    events_save(build_event(job.pk, why) for job, why in reasons.items())
    jobs_finish(endings=[Ending(job, State.CANCELLED, [why.as_json()]) for job, why in reasons.items()])


def queued_jobs_cancel(*, reasons: Mapping[int, Reason]) -> None:
    """Locks the jobs with these ids, and cancels those that are still queued, each for its own reason."""
    for ids in chunked(sorted(reasons), JOBS_PER_TRANSACTION):
        with transaction.atomic():
            locked_jobs_cancel(reasons={job: reasons[job.pk] for job in jobs_lock(ids) if job.state == State.QUEUED})


def user_jobs_cancel(*, user_ids: Collection[int]) -> None:
    """Cancels the queued jobs of users who were deactivated or have left a project. Admitted jobs go on."""
    _cancel_ownerless(Job.objects.filter(user__in=user_ids))


def ownerless_jobs_cancel(cluster: Cluster) -> None:
    """Cancels the jobs that `user_jobs_cancel` missed, because they were submitted just then or requeued later."""
    _cancel_ownerless(Job.objects.filter(cluster=cluster))


def _cancel_ownerless(jobs: JobQuerySet) -> None:
    member = Membership.objects.filter(project=OuterRef("project"), user=OuterRef("user"), user__is_active=True)
    ownerless = jobs.filter(~Exists(member), state=State.QUEUED).values_list("pk", "user__is_active")
    left, deactivated = reason(RunCode.OWNER_LEFT_PROJECT), reason(RunCode.OWNER_DEACTIVATED)
    queued_jobs_cancel(reasons={pk: left if is_active else deactivated for pk, is_active in ownerless})
