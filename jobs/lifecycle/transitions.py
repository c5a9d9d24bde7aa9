"""Every change of a job's state. Each is made under the job's row lock, after a second look, so it can be repeated."""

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
from core.tasks import Task, wake
from jobs.codes import IN_PROGRESS, EventCode, RunCode, State
from jobs.lifecycle import retries
from jobs.lifecycle.counters import count_admissions, count_finished, count_placement
from jobs.lifecycle.events import build_event, event_record, events_record, events_save, log_state_change
from jobs.lifecycle.notifications import notify_finished, notify_started
from jobs.lifecycle.run_history import run_history_record
from jobs.logs.writing import logs_give_up, logs_open, logs_reconnect
from jobs.manifests import Manifest, build_manifest
from jobs.models import Attempt, Event, Job, JobQuerySet, PendingCleanup
from jobs.policy import EffectivePolicy
from planning.cluster_state import Placement
from planning.reasons import Reason, reason
from quotas.allocations import allocations_close, allocations_open, build_allocation
from quotas.models import ProjectCluster
from resources.models import Cluster, installation_key
from resources.snapshot import InventorySnapshot

JOBS_PER_TRANSACTION = 500  # More are ended in turns, so that other writers get the lock in between.


class Admission(NamedTuple):
    job: Job
    placement: Placement
    grants: EffectivePolicy


class Ending(NamedTuple):
    job: Job
    state: str
    reasons: list[dict[str, Any]]
    exit_code: int | None = None


def jobs_admit(*, admissions: Sequence[Admission], inventory: InventorySnapshot) -> None:
    """In a few queries however many they are. The caller holds the locks of the cluster, the projects and the jobs."""
    prefetch_related_objects([each.job for each in admissions], "user", "device_type", "project__cluster_links")
    if strays := [each.job for each in admissions if not _may_run_here(each.job)]:
        _send_home(dict.fromkeys(strays))  # They were submitted just as their project left the cluster.
        admissions = [each for each in admissions if each.job not in strays]
    if not admissions:
        return
    jobs, installation = [each.job for each in admissions], installation_key()
    earlier = defaultdict(list)
    for attempt in Attempt.objects.filter(job__in=jobs).only("job", "number", "reasons").order_by("-number"):
        earlier[attempt.job_id].append(attempt)
    attempts = [_next_attempt(each, earlier[each.job.pk], inventory, installation) for each in admissions]
    allocations_open([attempt.allocation for attempt in attempts])
    Job.objects.filter(pk__in=[job.pk for job in jobs]).update(state=State.SCHEDULING, reasons=[], not_before=None)
    for number in {attempt.number for attempt in attempts}:
        alike = [attempt.job_id for attempt in attempts if attempt.number == number]
        events_record(alike, reason(EventCode.ADMITTED, attempt=number), attempt=number, at=attempts[0].admitted_at)
        log_state_change(alike, State.SCHEDULING, attempt=number)
    insert_with_ids(attempts)
    logs_open(attempts)
    count_admissions(attempts)
    linked = {link.cluster_id for job in jobs for link in job.project.cluster_links.all()}
    for cluster_id in linked - {jobs[0].cluster_id}:  # They have less of the quota now.
        wake(Task.ADMIT, cluster_id)


def _may_run_here(job: Job) -> bool:
    return any(link.cluster_id == job.cluster_id for link in job.project.cluster_links.all())


def _next_attempt(
    admission: Admission, earlier: list[Attempt], inventory: InventorySnapshot, installation: str
) -> Attempt:
    job, placement, grants = admission
    number = earlier[0].number + 1 if earlier else 1
    # After a plan that Volcano would not follow, let it choose: it may know something that Berth does not.
    # It places pod by pod and can paint itself into a corner, so the two take turns.
    binding = len(list(takewhile(lambda attempt: attempt.cause == RunCode.NOT_PLACED, earlier))) % 2 == 0
    elevated = all(attempt.cause != RunCode.REJECTED for attempt in earlier)
    manifest = build_manifest(job, number, placement, inventory, grants, binding, installation, elevated)
    return build_attempt(job, number, job.cluster_id, manifest, placement, grants)


def build_attempt(
    job: Job, number: int, cluster_id: int, manifest: Manifest, plan: Placement, grants: EffectivePolicy
) -> Attempt:
    """With its allocation. Neither is stored yet."""
    return Attempt(
        job=job,
        number=number,
        cluster_id=cluster_id,
        allocation=build_allocation(
            cluster_id=cluster_id,
            owner=job.owner,
            device_type_id=job.device_type_id,
            charge=plan.charge,
            borrowed=job.preemptible,
        ),
        assignments=[asdict(hold) for hold in plan.pods],
        manifest=manifest,
        namespace=manifest["metadata"]["namespace"],
        name=manifest["metadata"]["name"],
        time_limit_seconds=grants.time_limit_seconds,
        output_folder=grants.output_folder(job.pk) or "",
    )


def attempt_adopt(*, attempt: Attempt) -> None:
    """Stores an attempt whose Volcano Job exists already, as after a restore. Its job is queued, and Berth stopped."""
    job = attempt.job
    allocations_open([attempt.allocation])
    attempt.save()
    logs_open([attempt])
    settled = {"cluster": attempt.cluster, "held": False, "awaiting": False, "not_before": None}
    _move(job, State.SCHEDULING, [], attempt=attempt.number, **settled)
    event_record(
        job, reason(EventCode.ADMITTED, attempt=attempt.number), attempt=attempt.number, at=attempt.admitted_at
    )


def jobs_lock(ids: Collection[int]) -> list[Job]:
    """Locked in the order of their ids, so that two callers cannot deadlock."""
    return list(Job.objects.select_for_update().filter(pk__in=ids).defer("command", "env").order_by("pk"))


def jobs_finish(*, endings: Sequence[Ending]) -> None:
    """In a few queries however many they are. The caller holds the jobs' locks, and none has an open attempt."""
    if not endings:
        return
    jobs, now = [each.job for each in endings], timezone.now()
    update_rows(
        [_moved(job, state, why, exit_code=code, held=False, finished_at=now) for job, state, why, code in endings]
    )
    count_finished(jobs)
    events_save(build_event(job.pk, reason(EventCode.FINISHED, state=job.state)) for job in jobs)
    notify_finished(*jobs)
    _wake_admission(jobs)


def queued_jobs_end(*, jobs: JobQuerySet, why: Reason) -> None:
    """Cancels those of them that are queued, in a few queries however many they are."""
    queued_jobs_end_each(reasons=dict.fromkeys(jobs.filter(state=State.QUEUED).values_list("pk", flat=True), why))


def queued_jobs_end_each(*, reasons: Mapping[int, Reason]) -> None:
    """Cancels those of the jobs with these ids that are still queued, each for its own reason."""
    for ids in chunked(sorted(reasons), JOBS_PER_TRANSACTION):
        with transaction.atomic():
            locked_jobs_cancel(reasons={job: reasons[job.pk] for job in jobs_lock(ids) if job.state == State.QUEUED})


def locked_jobs_cancel(*, reasons: Mapping[Job, Reason]) -> None:
    """They are queued, and the caller holds their locks."""
    events_save(build_event(job.pk, why) for job, why in reasons.items())
    jobs_finish(endings=[Ending(job, State.CANCELLED, [why.as_json()]) for job, why in reasons.items()])


def attempt_report(
    *, attempt: Attempt, state: State, reasons: Sequence[Reason] = (), started_at: datetime | None = None
) -> None:
    """Record progress. A job never moves back, though Volcano's phases do."""
    stored = [each.as_json() for each in reasons]
    if (attempt.job.state, attempt.job.reasons) == (state, stored):
        return
    with _locked(attempt) as job:
        if attempt.outcome or IN_PROGRESS.index(state) < IN_PROGRESS.index(State(job.state)):
            return
        now = timezone.now()
        # The node's own time for the start counts, within reason: Berth may have been away when it happened.
        began = min(now, max(attempt.bound_at or attempt.admitted_at, started_at or now))
        if state != State.SCHEDULING and not attempt.bound_at:
            update_row(attempt, bound_at=now)
            event_record(job, reason(EventCode.PLACED), attempt=attempt.number, at=began)
            count_placement(attempt)
        if state == State.RUNNING and not attempt.started_at:
            limit = attempt.time_limit_seconds
            update_row(attempt, started_at=began, reconcile_at=began + timedelta(seconds=limit) if limit else None)
            event_record(job, reason(EventCode.STARTED), attempt=attempt.number, at=began)
            wake(Task.KEEP_LOGS, job.cluster_id)
        _record_silence(job, attempt, reasons)
        first_start = attempt.started_at and not job.started_at
        _move(job, state, stored, attempt=attempt.number, started_at=job.started_at or attempt.started_at)
        if first_start:
            notify_started(job)


def _record_silence(job: Job, attempt: Attempt, reasons: Sequence[Reason]) -> None:
    was_silent = any(each["code"] == RunCode.NODE_SILENT for each in job.reasons)
    silence = next((each for each in reasons if each.code == RunCode.NODE_SILENT), None)
    if was_silent != bool(silence):
        event_record(job, silence or reason(EventCode.NODE_ANSWERS), attempt=attempt.number)
    if was_silent and not silence:
        logs_reconnect(attempt)


def attempt_stop(
    *,
    attempt: Attempt,
    outcome: State,
    why: Reason | None,
    exit_code: int | None = None,
    overrule: Callable[[Attempt], bool] = lambda attempt: False,
) -> None:
    """The first reason to stop stands, unless `overrule` says otherwise under the lock.

    An outcome of `queued` sends the job back to its place in the queue.
    """
    with _locked(attempt):
        if attempt.ended_at or (attempt.outcome and not overrule(attempt)):
            return
        if outcome == State.FAILED and why and retries.should_retry(attempt, RunCode(why.code).retry_class):
            outcome = State.QUEUED
        attempts_stop(attempts=[attempt], outcome=outcome, why=why, exit_code=exit_code)


def attempts_stop(
    *, attempts: Sequence[Attempt], outcome: State, why: Reason | None, exit_code: int | None = None
) -> None:
    """In a few queries however many they are. They are open, and were read under their jobs' locks."""
    now, reasons = timezone.now(), [why.as_json()] if why else []
    stopping = {"outcome": outcome, "reasons": reasons, "exit_code": exit_code}
    since = {each: each.stopping_since or now for each in attempts}
    update_rows([(each, {**stopping, "stopping_since": at, "reconcile_at": at}) for each, at in since.items()])
    update_rows([_moved(each.job, State.STOPPING, reasons, attempt=each.number) for each in attempts])
    if why:
        events_save(build_event(each.job_id, why, attempt=each.number) for each in attempts)
    # Read after that write: from then on no create is begun, and one that was begun has left its mark.
    stopped = Attempt.objects.filter(pk__in=[each.pk for each in attempts])
    unsent = set(stopped.filter(uid="", create_sent_at=None).values_list("pk", flat=True))
    attempts_close(attempts=[each for each in attempts if each.pk in unsent], stuck_workers={})
    for cluster_id in {each.job.cluster_id for each in attempts if each.pk not in unsent}:
        wake(Task.TRACK, cluster_id)


def attempt_resume(*, attempt: Attempt) -> None:
    """Take back a withdrawal that came too late. Going through with it would run the job a second time."""
    with _locked(attempt) as job:
        if attempt.being_withdrawn:
            update_row(attempt, outcome="", reasons=[], stopping_since=None)
            _move(job, State.SCHEDULING, [], attempt=attempt.number)


def attempt_close(*, attempt: Attempt, stuck_workers: Collection[int] | None = None) -> None:
    """The pods are gone, or have been given up: give the quota back and let the job take the attempt's outcome."""
    with _locked(attempt):
        if not attempt.ended_at:
            attempts_close(attempts=[attempt], stuck_workers={} if stuck_workers is None else {attempt: stuck_workers})


def attempts_close(*, attempts: Sequence[Attempt], stuck_workers: Mapping[Attempt, Collection[int]]) -> None:
    """`attempt_close` for many. They are open, and were read under their jobs' locks."""
    if not attempts:
        return
    now, stuck = timezone.now(), reason(RunCode.PODS_STUCK)
    logs_give_up(stuck_workers)
    events_save(build_event(each.job_id, stuck, attempt=each.number) for each in stuck_workers)
    reasons = {each: [*each.reasons, stuck.as_json()] if each in stuck_workers else each.reasons for each in attempts}
    update_rows([(each, {"ended_at": now, "reasons": reasons[each]}) for each in attempts])
    cleanups_schedule(attempts)
    allocations_close(allocation_ids=[each.allocation_id for each in attempts])
    for each in attempts:
        if not each.bound_at:
            count_placement(each)
        if each.outcome == State.SUCCEEDED and each.started_at and each.stopping_since:
            run_history_record(job=each.job, seconds=(each.stopping_since - each.started_at).total_seconds())
    for cluster_id in {each.job.cluster_id for each in attempts}:
        wake(Task.COLLECT, cluster_id)
    _requeue([each for each in attempts if each.outcome == State.QUEUED])
    final = [each for each in attempts if each.outcome != State.QUEUED]
    jobs_finish(endings=[Ending(each.job, each.outcome, each.reasons, each.exit_code) for each in final])


def cleanups_schedule(attempts: Iterable[Attempt]) -> None:
    rows = [PendingCleanup(attempt_id=attempt.pk, cluster_id=attempt.cluster_id) for attempt in attempts]
    PendingCleanup.objects.bulk_create(rows, ignore_conflicts=True, batch_size=500)


def _move(job: Job, state: str, reasons: list[dict[str, Any]], **changes: Any) -> None:
    update_rows([_moved(job, state, reasons, **changes)])


def _moved(
    job: Job, state: str, reasons: list[dict[str, Any]], *, attempt: int | None = None, **changes: Any
) -> tuple[Job, dict[str, Any]]:
    """Logs the new state, and returns the change for the caller to save."""
    if state != job.state:
        log_state_change([job.pk], state, reasons=reasons, attempt=attempt)
    return job, {"state": state, "reasons": reasons, **changes}


def _requeue(attempts: Sequence[Attempt]) -> None:
    if not attempts:
        return
    now, holds, changes = timezone.now(), load_hold_reasons(each.job for each in attempts), []
    for each in attempts:
        reasons = [holds[each.job_id].as_json()] if each.job_id in holds else each.reasons
        retry = {"not_before": now + retries.compute_backoff(each), "failed_nodes": retries.compute_failed_nodes(each)}
        changes.append(_moved(each.job, State.QUEUED, reasons, attempt=each.number, **retry))
    update_rows(changes)
    _send_home({each.job: each.number for each in attempts})
    events_save(build_event(each.job_id, reason(EventCode.REQUEUED), attempt=each.number) for each in attempts)


def load_hold_reasons(jobs: Iterable[Job]) -> dict[int, Reason]:
    """By id, for those of these jobs that are held. Each reason names who held the job."""
    events = Event.objects.filter(job__in=[job.pk for job in jobs if job.held], code=RunCode.HELD).order_by("pk")
    return {job: Reason(RunCode.HELD, details) for job, details in events.values_list("job", "details")}


def _send_home(attempt_numbers: Mapping[Job, int | None]) -> None:
    """Queues each of these jobs in its project's first cluster."""
    links = ProjectCluster.objects.filter(project__in={job.project_id for job in attempt_numbers})
    homes = {link.project_id: link.cluster for link in links.select_related("cluster").order_by("-position")}
    away = {job: home for job in attempt_numbers if (home := homes.get(job.project_id)) and home.pk != job.cluster_id}
    update_rows([(job, {"cluster": home}) for job, home in away.items()])
    events_save(
        build_event(job.pk, reason(EventCode.RETURNED, cluster=home.name), attempt=attempt_numbers[job])
        for job, home in away.items()
    )
    _wake_admission(attempt_numbers)


def _wake_admission(jobs: Iterable[Job]) -> None:
    """In each of their projects' clusters, since a job in any may be waiting for their quota or for their end."""
    links = ProjectCluster.objects.filter(project__in={job.project_id for job in jobs})
    for cluster_id in set(links.values_list("cluster_id", flat=True)):
        wake(Task.ADMIT, cluster_id)


@contextmanager
def _locked(attempt: Attempt) -> Iterator[Job]:
    with transaction.atomic():
        job = Job.objects.select_for_update().get(pk=attempt.job_id)
        attempt.refresh_from_db()
        attempt.job = job
        yield job


# Cancels the queued jobs of those who were deactivated or have left the project. Jobs in the cluster go on.


def user_jobs_cancel(*, user_ids: Collection[int]) -> None:
    _cancel_ownerless(Job.objects.filter(user__in=user_ids))


def ownerless_jobs_cancel(cluster: Cluster) -> None:
    """For jobs that were submitted at that very moment, or came back to the queue later."""
    _cancel_ownerless(Job.objects.filter(cluster=cluster))


def _cancel_ownerless(jobs: JobQuerySet) -> None:
    queued = jobs.filter(state=State.QUEUED)
    member = Membership.objects.filter(project=OuterRef("project"), user=OuterRef("user"), user__is_active=True)
    ownerless = list(queued.filter(~Exists(member)).values_list("pk", "user__is_active"))
    for code, is_active in ((RunCode.OWNER_LEFT_PROJECT, True), (RunCode.OWNER_DEACTIVATED, False)):
        if ids := [pk for pk, active in ownerless if active == is_active]:
            queued_jobs_end(jobs=Job.objects.filter(pk__in=ids), why=reason(code))
