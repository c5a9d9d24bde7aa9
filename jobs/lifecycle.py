"""Every change of a job's state. Each is made under the job's row lock, after a second look, so it can be repeated."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from datetime import datetime, timedelta
from itertools import takewhile
from typing import Any, NamedTuple

from django.db import transaction
from django.db.models import prefetch_related_objects
from django.utils import timezone

from berth.database import insert_with_ids
from jobs import retries
from jobs.announcements import announce_end, announce_start
from jobs.codes import EventCode, RunCode
from jobs.logs.records import logs_give_up, logs_open, logs_reconnect
from jobs.manifests import Manifest, build_manifest
from jobs.models import Attempt, Job, JobQuerySet, Leftover
from jobs.policy.book import Grants
from jobs.queueing.histories import run_record
from jobs.state_log import states_log
from jobs.states import ON_THE_WAY, State
from jobs.tallies import admissions_count, endings_count, placement_count
from jobs.timeline import record, record_for_each, save
from planning.ledger import Placement
from planning.reasons import Reason, reason
from quotas.allocations import allocation_close, allocation_for, allocations_open
from quotas.models import ProjectCluster
from quotas.selectors import home_of
from resources.duties.waking import wake
from resources.models import installation_key
from resources.picture import Picture


class Admission(NamedTuple):
    job: Job
    placement: Placement
    grants: Grants


def jobs_admit(*, admissions: Sequence[Admission], picture: Picture) -> None:
    """In a few queries however many they are. The caller holds the locks of the cluster, the projects and the jobs."""
    prefetch_related_objects([each.job for each in admissions], "user", "device_type", "project__cluster_links")
    for stray in [each.job for each in admissions if not _may_run_here(each.job)]:
        _send_home(stray)  # It was submitted just as its project left the cluster.
        _wake_admission(stray)
        admissions = [each for each in admissions if each.job is not stray]
    if not admissions:
        return
    jobs, installation = [each.job for each in admissions], installation_key()
    earlier = defaultdict(list)
    for attempt in Attempt.objects.filter(job__in=jobs).only("job", "number", "reasons").order_by("-number"):
        earlier[attempt.job_id].append(attempt)
    attempts = [_next_attempt(each, earlier[each.job.pk], picture, installation) for each in admissions]
    allocations_open([attempt.allocation for attempt in attempts])
    Job.objects.filter(pk__in=[job.pk for job in jobs]).update(state=State.SCHEDULING, reasons=[], not_before=None)
    for number in {attempt.number for attempt in attempts}:
        alike = [attempt.job_id for attempt in attempts if attempt.number == number]
        record_for_each(alike, reason(EventCode.ADMITTED, attempt=number), attempt=number, at=attempts[0].admitted_at)
        states_log(alike, State.SCHEDULING, attempt=number)
    insert_with_ids(attempts)
    logs_open(attempts)
    admissions_count(attempts)
    linked = {link.cluster_id for job in jobs for link in job.project.cluster_links.all()}
    for cluster_id in linked - {jobs[0].cluster_id}:  # They have less of the quota now.
        wake("admit", cluster_id)


def _may_run_here(job: Job) -> bool:
    return any(link.cluster_id == job.cluster_id for link in job.project.cluster_links.all())


def _next_attempt(admission: Admission, earlier: list[Attempt], picture: Picture, installation: str) -> Attempt:
    job, placement, grants = admission
    number = earlier[0].number + 1 if earlier else 1
    # After a plan that Volcano would not follow, let it choose: it may know something that Berth does not.
    # It places pod by pod and can paint itself into a corner, so the two take turns.
    binding = len(list(takewhile(lambda attempt: attempt.cause == RunCode.NOT_PLACED, earlier))) % 2 == 0
    elevated = all(attempt.cause != RunCode.REJECTED for attempt in earlier)
    manifest = build_manifest(job, number, placement, picture, grants, binding, installation, elevated)
    return attempt_for(job, number, job.cluster_id, manifest, placement, grants)


def attempt_for(job: Job, number: int, cluster_id: int, manifest: Manifest, plan: Placement, grants: Grants) -> Attempt:
    """With its allocation. Neither is stored yet."""
    return Attempt(
        job=job,
        number=number,
        cluster_id=cluster_id,
        allocation=allocation_for(
            cluster_id=cluster_id,
            owner=job.owner,
            device_type_id=job.device_type_id,
            charge=plan.charge,
            borrowed=job.preemptible,
        ),
        holds=[asdict(hold) for hold in plan.holds],
        manifest=manifest,
        namespace=manifest["metadata"]["namespace"],
        name=manifest["metadata"]["name"],
        time_limit_seconds=grants.time_limit_seconds,
        output_folder=grants.output_folder(job.pk) or "",
    )


def attempt_take_over(*, attempt: Attempt) -> None:
    """Stores an attempt whose Volcano Job exists already, as after a restore. Its job is queued, and Berth stopped."""
    job = attempt.job
    allocations_open([attempt.allocation])
    attempt.save()
    logs_open([attempt])
    settled = {"cluster": attempt.cluster, "held": False, "awaiting": False, "not_before": None}
    _move(job, State.SCHEDULING, [], attempt=attempt.number, **settled)
    record(job, reason(EventCode.ADMITTED, attempt=attempt.number), attempt=attempt.number, at=attempt.admitted_at)


def job_finish(*, job: Job, state: str, reasons: list[dict[str, Any]], exit_code: int | None = None) -> None:
    """The caller holds the job's lock, and it has no open attempt."""
    _move(job, state, reasons, exit_code=exit_code, held=False, finished_at=timezone.now())
    endings_count([job])
    record(job, reason(EventCode.FINISHED, state=state))
    announce_end(job)
    _wake_admission(job)


@transaction.atomic
def queued_jobs_end(*, jobs: JobQuerySet, why: Reason) -> None:
    """Cancels those of them that are queued, in a few queries however many they are."""
    ids = jobs.filter(state=State.QUEUED).locked_ids()
    ended = Job.objects.filter(pk__in=ids)
    ended.update(state=State.CANCELLED, reasons=[why.as_json()], held=False, finished_at=timezone.now())
    record_for_each(ids, why)
    record_for_each(ids, reason(EventCode.FINISHED, state=State.CANCELLED))
    states_log(ids, State.CANCELLED, reasons=[why.as_json()])
    rows = list(ended.select_related("user", "project", "device_type", "cluster").defer("command", "env"))
    endings_count(rows)
    for job in rows:
        announce_end(job)
    for cluster_id in set(ended.values_list("cluster_id", flat=True)):
        wake("admit", cluster_id)


def attempt_report(
    *, attempt: Attempt, state: State, reasons: Sequence[Reason] = (), started_at: datetime | None = None
) -> None:
    """Record progress. A job never moves back, though Volcano's phases do."""
    stored = [each.as_json() for each in reasons]
    if (attempt.job.state, attempt.job.reasons) == (state, stored):
        return
    with _locked(attempt) as job:
        if attempt.outcome or ON_THE_WAY.index(state) < ON_THE_WAY.index(State(job.state)):
            return
        now = timezone.now()
        # The node's own time for the start counts, within reason: Berth may have been away when it happened.
        began = min(now, max(attempt.bound_at or attempt.admitted_at, started_at or now))
        if state != State.SCHEDULING and not attempt.bound_at:
            save(attempt, bound_at=now)
            record(job, reason(EventCode.PLACED), attempt=attempt.number, at=began)
            placement_count(attempt)
        if state == State.RUNNING and not attempt.started_at:
            limit = attempt.time_limit_seconds
            save(attempt, started_at=began, look_from=began + timedelta(seconds=limit) if limit else None)
            record(job, reason(EventCode.STARTED), attempt=attempt.number, at=began)
            wake("keep_logs", job.cluster_id)
        _record_silence(job, attempt, reasons)
        first_start = attempt.started_at and not job.started_at
        _move(job, state, stored, attempt=attempt.number, started_at=job.started_at or attempt.started_at)
        if first_start:
            announce_start(job)


def _record_silence(job: Job, attempt: Attempt, reasons: Sequence[Reason]) -> None:
    was_silent = any(each["code"] == RunCode.NODE_SILENT for each in job.reasons)
    silence = next((each for each in reasons if each.code == RunCode.NODE_SILENT), None)
    if was_silent != bool(silence):
        record(job, silence or reason(EventCode.NODE_ANSWERS), attempt=attempt.number)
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
    with _locked(attempt) as job:
        if attempt.ended_at or (attempt.outcome and not overrule(attempt)):
            return
        if outcome == State.FAILED and why and retries.is_due(attempt, why.code):
            outcome = State.QUEUED
        reasons = [why.as_json()] if why else []
        since = attempt.stopping_since or timezone.now()
        save(attempt, outcome=outcome, reasons=reasons, exit_code=exit_code, stopping_since=since, look_from=since)
        _move(job, State.STOPPING, reasons, attempt=attempt.number)
        if why:
            record(job, why, attempt=attempt.number)
        # Read after that write: from then on no create is begun, and one that was begun has left its mark.
        if Attempt.objects.filter(pk=attempt.pk, uid="", create_sent_at=None).exists():
            attempt_close(attempt=attempt)
        else:
            wake("track", job.cluster_id)


def attempt_resume(*, attempt: Attempt) -> None:
    """Take back a withdrawal that came too late. Going through with it would run the job a second time."""
    with _locked(attempt) as job:
        if attempt.being_withdrawn:
            save(attempt, outcome="", reasons=[], stopping_since=None)
            _move(job, State.SCHEDULING, [], attempt=attempt.number)


def attempt_close(*, attempt: Attempt, stuck_workers: Collection[int] | None = None) -> None:
    """The pods are gone, or have been given up: give the quota back and let the job take the attempt's outcome."""
    with _locked(attempt) as job:
        if attempt.ended_at:
            return
        reasons = attempt.reasons
        if stuck_workers is not None:
            logs_give_up(attempt, stuck_workers)
            reasons = [*reasons, reason(RunCode.PODS_STUCK).as_json()]
            record(job, reason(RunCode.PODS_STUCK), attempt=attempt.number)
        save(attempt, ended_at=timezone.now(), reasons=reasons)
        if not attempt.bound_at:
            placement_count(attempt)
        leftovers_note([attempt])
        allocation_close(allocation_id=attempt.allocation_id)
        if attempt.outcome == State.SUCCEEDED and attempt.started_at and attempt.stopping_since:
            run_record(job=job, seconds=(attempt.stopping_since - attempt.started_at).total_seconds())
        wake("collect", job.cluster_id)
        if attempt.outcome == State.QUEUED:
            _requeue(job, attempt)
        else:
            job_finish(job=job, state=attempt.outcome, reasons=reasons, exit_code=attempt.exit_code)


def leftovers_note(attempts: Iterable[Attempt]) -> None:
    rows = [Leftover(attempt_id=attempt.pk, cluster_id=attempt.cluster_id) for attempt in attempts]
    Leftover.objects.bulk_create(rows, ignore_conflicts=True, batch_size=500)


def _move(job: Job, state: str, reasons: list[dict[str, Any]], *, attempt: int | None = None, **changes: Any) -> None:
    if state != job.state:
        states_log([job.pk], state, reasons=reasons, attempt=attempt)
    save(job, state=state, reasons=reasons, **changes)


def _requeue(job: Job, attempt: Attempt) -> None:
    hold = job.events.filter(code=RunCode.HELD).last() if job.held else None
    reasons = [Reason(hold.code, hold.details).as_json()] if hold else attempt.reasons
    retry = {"not_before": timezone.now() + retries.backoff(attempt), "failed_nodes": retries.failed_nodes(attempt)}
    _move(job, State.QUEUED, reasons, attempt=attempt.number, **retry)
    _send_home(job, attempt=attempt.number)
    record(job, reason(EventCode.REQUEUED), attempt=attempt.number)
    _wake_admission(job)


def _send_home(job: Job, *, attempt: int | None = None) -> None:
    if (home := home_of(job.project).cluster).pk != job.cluster_id:
        save(job, cluster=home)
        record(job, reason(EventCode.RETURNED, cluster=home.name), attempt=attempt)


def _wake_admission(job: Job) -> None:
    """In each of its project's clusters, since a job in any may be waiting for its quota or for its end."""
    for cluster_id in ProjectCluster.objects.filter(project=job.project_id).values_list("cluster_id", flat=True):
        wake("admit", cluster_id)


@contextmanager
def _locked(attempt: Attempt) -> Iterator[Job]:
    with transaction.atomic():
        job = Job.objects.select_for_update().get(pk=attempt.job_id)
        attempt.refresh_from_db()
        attempt.job = job
        yield job
