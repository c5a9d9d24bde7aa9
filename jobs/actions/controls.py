"""What people can do to jobs after they are submitted.

Each `selection_` function takes a few queries however many jobs it is given, and passes over those that have ended.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from typing import Any

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils.translation import gettext as _
from more_itertools import chunked

from accounts.models import User
from accounts.selectors import is_manager, managed_projects
from core.database import update_row, update_rows
from core.errors import Conflict, Forbidden, InvalidField
from core.tasks import Task, wake
from jobs.codes import UNFINISHED, EventCode, RunCode, State
from jobs.credentials import fields_to_store, variables_shown
from jobs.lifecycle.events import event_record, events_record
from jobs.lifecycle.run_history import work_key
from jobs.lifecycle.transitions import (
    JOBS_PER_TRANSACTION,
    attempts_close,
    attempts_stop,
    jobs_lock,
    load_hold_reasons,
    locked_jobs_cancel,
)
from jobs.messages import reason_message
from jobs.models import Attempt, Job, JobQuerySet
from jobs.policy import Policies, priority_violation
from planning.reasons import Reason, reason


def may_control(user: User, job: Job) -> bool:
    return job.user_id == user.pk or is_manager(user, job.project)


def jobs_cancel(jobs: QuerySet[Job], *, by: User, states: Collection[str] = UNFINISHED) -> list[Job]:
    """Cancels those that are in one of `states` at that moment. Returns the jobs that were told to stop."""
    why, told = reason(RunCode.CANCELLED, by=by.username), []
    for ids in _in_turns(jobs, by):
        with transaction.atomic():
            locked = [job for job in jobs_lock(ids) if job.state in states]
            attempts = [each for each in _open_attempts(locked) if not each.outcome or _may_run_again(each)]
            queued = [job for job in locked if job.state == State.QUEUED]
            locked_jobs_cancel(reasons=dict.fromkeys(queued, why))
            attempts_stop(attempts=attempts, outcome=State.CANCELLED, why=why)
        told += [*queued, *(each.job for each in attempts)]
    return told


def jobs_hold(jobs: QuerySet[Job], *, by: User) -> list[Job]:
    """Each keeps its place. One that is already in the cluster goes on, but is not tried again.

    A manager's hold replaces the owner's. Returns the jobs that are held now.
    """
    why, held = reason(RunCode.HELD, by=by.username), []
    for ids in _in_turns(jobs, by):
        with transaction.atomic():
            locked = _lock_unfinished(ids)
            holds = load_hold_reasons(locked)
            _hold([job for job in locked if not job.held or (job.user_id != by.pk and holds[job.pk] != why)], why)
        held += locked
    return held


def _hold(jobs: list[Job], why: Reason) -> None:
    update_rows([(job, {"held": True}) for job in jobs])
    queued = [job for job in jobs if job.state == State.QUEUED]
    update_rows([(job, {"reasons": [why.as_json()]}) for job in queued])
    # Once a create has been sent, its pods may be running already, and stopping them would run the job twice.
    unsent = [each for each in _open_attempts(jobs, lock=True) if not (each.outcome or each.create_sent_at)]
    attempts_stop(attempts=unsent, outcome=State.QUEUED, why=why)
    events_record(sorted({job.pk for job in jobs} - {each.job_id for each in unsent}), why)
    _wake_admission(queued)


@transaction.atomic
def jobs_release(jobs: QuerySet[Job], *, by: User) -> list[Job]:
    """All or none, and at once, so that an array starts in the order of its indices. Returns those that were held."""
    held = [job for job in jobs_lock(_controlled_ids(jobs, by)) if job.held]
    holds = load_hold_reasons(held)
    own = [job for job in held if job.user_id == by.pk]  # The others are in projects that `by` manages.
    if {job.project_id for job in own if holds[job.pk].details["by"] != by.username} - _managed_by(by):
        raise Forbidden("held_by_manager", _("A manager held this job, so only a manager can release it."))
    update_rows([(job, {"held": False}) for job in held])
    update_rows([(job, {"reasons": []}) for job in held if job.state == State.QUEUED])
    events_record([job.pk for job in held], reason(EventCode.RELEASED, by=by.username))
    _wake_admission(held)
    return held


@transaction.atomic
def jobs_prioritise(jobs: QuerySet[Job], *, by: User, priority: int) -> list[Job]:
    """Returns the jobs that have this priority now."""
    locked = _lock_unfinished(_controlled_ids(jobs, by))
    policies, managed = Policies({job.owner for job in locked}), _managed_by(by)
    for project in {job.project_id for job in locked}:
        if objection := priority_violation(priority, policies.policy(project), as_manager=project in managed):
            raise InvalidField("priority", reason_message(objection))
    changed = [job for job in locked if job.priority != priority]
    update_rows([(job, {"priority": priority}) for job in changed])
    events_record([job.pk for job in changed], reason(EventCode.PRIORITY_SET, by=by.username, priority=priority))
    _wake_admission(changed)
    return locked


def jobs_abandon_pods(jobs: QuerySet[Job], *, by: User) -> list[Job]:
    """Gives back the quota of jobs whose pods are stuck terminating, without waiting for the timeout.

    Returns the jobs that were stopping.
    """
    if not by.is_superuser:
        raise Forbidden("administrators_only", _("Only an administrator can do this."))
    abandoned = []
    for ids in _in_turns(jobs, by):
        with transaction.atomic():
            stopping = [each for each in _open_attempts(jobs_lock(ids)) if each.outcome]
            attempts_close(attempts=stopping, stuck_workers={each: _live_workers(each) for each in stopping})
        abandoned += [each.job for each in stopping]
    return abandoned


@transaction.atomic
def _job_correct(*, job: Job, by: User, **changes: Any) -> None:
    """Change a queued job's `image`, `command` or `env`. It keeps its place."""
    check_correction(by, job)
    job = Job.objects.select_for_update().get(pk=job.pk)
    if job.state != State.QUEUED:
        raise Conflict("not_queued", _("Only a queued job can be corrected. Clone this one instead."))
    changes = {name: changes[name] for name in fields_differing(job, changes)}
    if not changes:
        return
    update_row(job, **fields_to_store(changes))
    update_row(job, work_key=work_key(job.owner, job.image, job.command))
    if twice := [name for name in job.secrets if name in job.env]:
        raise InvalidField("env", _("%(name)s is set twice.") % {"name": twice[0]})
    objection = Policies([job.owner]).objection(job, job.owner, job.device_type.name)
    if objection and objection.details["field"] in changes:
        raise InvalidField(objection.details["field"], reason_message(objection))
    event_record(job, reason(EventCode.CORRECTED, by=by.username, fields=sorted(changes)))
    wake(Task.ADMIT, job.cluster_id)


def fields_differing(job: Job, changes: dict[str, Any]) -> list[str]:
    now = {"image": job.image, "command": job.command, "env": variables_shown(job.env, to_owner=True)}
    return sorted(name for name, value in changes.items() if now[name] != value)


def _live_workers(attempt: Attempt) -> list[int]:
    return [worker["index"] for worker in attempt.workers if worker["phase"] not in ("Succeeded", "Failed")]


def _may_run_again(attempt: Attempt) -> bool:
    """While it stops, a worker's failure can turn out to be its node's, which uses up no retry."""
    return attempt.outcome == State.QUEUED or bool(attempt.job.retries and attempt.cause == RunCode.WORKER_FAILED)


def check_correction(by: User, job: Job) -> None:
    if job.user_id != by.pk:  # It will run with its owner's secrets and folders.
        raise Forbidden("not_yours", _("Only the job's owner can change what it runs."))


def check_control(by: User, jobs: QuerySet[Job]) -> None:
    if first_beyond_control(by, jobs):
        raise Forbidden("not_yours", _("Only the job's owner or a manager of its project can do this."))


def first_beyond_control(by: User, jobs: QuerySet[Job]) -> int | None:
    """The lowest id of those that the user neither owns nor manages."""
    beyond = jobs.exclude(user=by).exclude(project__in=managed_projects(by))
    return None if by.is_superuser else beyond.order_by("pk").values_list("pk", flat=True).first()


def _controlled_ids(jobs: QuerySet[Job], by: User) -> list[int]:
    """Of the unfinished ones. Queued jobs come first, or they would take the room of those that are stopped."""
    check_control(by, jobs)
    rows = jobs.filter(finished_at=None).order_by().values_list("pk", "state")
    return [pk for pk, _state in sorted(rows, key=lambda row: (row[1] != State.QUEUED, row[0]))]


def _in_turns(jobs: QuerySet[Job], by: User) -> Iterator[list[int]]:
    return chunked(_controlled_ids(jobs, by), JOBS_PER_TRANSACTION)


def _lock_unfinished(ids: Collection[int]) -> list[Job]:
    return [job for job in jobs_lock(ids) if not job.finished]


def _open_attempts(jobs: list[Job], *, lock: bool = False) -> list[Attempt]:
    """Of jobs that are locked. Each attempt gets the caller's instance of its job."""
    admitted = {job.pk: job for job in jobs if job.state != State.QUEUED}
    rows = Attempt.objects.filter(job__in=admitted, ended_at=None).defer("manifest", "assignments").order_by("pk")
    attempts = list(rows.select_for_update() if lock else rows)
    for each in attempts:
        each.job = admitted[each.job_id]
    return attempts


def _managed_by(user: User) -> set[int]:
    return set(managed_projects(user).values_list("pk", flat=True))


def _wake_admission(jobs: list[Job]) -> None:
    for cluster_id in {job.cluster_id for job in jobs}:
        wake(Task.ADMIT, cluster_id)


# Finds the jobs that an id stands for, and applies the controls of `jobs.actions.controls` to them.


def jobs_cancel_by_id(
    *, ids: Collection[int], by: User, alone: bool = False, states: Collection[str] = UNFINISHED
) -> list[Job]:
    """Of these jobs and arrays, only the jobs that are in one of `states`. Returns those that were told to stop."""
    named = Job.objects.visible_to(by).filter(pk__in=ids)
    unseen = set(ids) - set(named.values_list("pk", flat=True))
    if beyond := [pk for pk in (*unseen, first_beyond_control(by, named)) if pk]:
        message = _("Job %(id)s is not yours to cancel, so none was cancelled.")
        raise Forbidden("not_yours", message % {"id": min(beyond)})
    return jobs_cancel(Job.objects.filter(Q(pk__in=ids) | Q(array__in=[] if alone else ids)), by=by, states=states)


@transaction.atomic
def jobs_correct(members: JobQuerySet, *, by: User, **changes: Any) -> None:
    """Its queued jobs. They differ in nothing that is checked, so correcting one checks the changes for all."""
    first = members.earliest("pk")
    check_correction(by, first)
    queued = Job.objects.filter(pk__in=members.filter(state=State.QUEUED).locked_ids())
    _job_correct(job=queued.first() or first, by=by, **changes)
    alike = defaultdict(list)
    for job in queued.only("image", "command", "env"):
        if fields := tuple(fields_differing(job, changes)):
            key = work_key(first.owner, changes.get("image", job.image), changes.get("command", job.command))
            alike[fields, key].append(job.pk)
    for (fields, key), ids in alike.items():
        Job.objects.filter(pk__in=ids).update(**fields_to_store(changes), work_key=key)
        events_record(ids, reason(EventCode.CORRECTED, by=by.username, fields=list(fields)))
    wake(Task.ADMIT, first.cluster_id)


def job_control(control: Callable[..., object], *, job: Job, by: User, alone: bool = False, **arguments: Any) -> None:
    """Applies a control to one job. An array's first job stands for the whole array, unless `alone` is set."""
    if job.leads_array and not alone:
        control(Job.objects.filter(array=job), by=by, **arguments)
    elif not control(Job.objects.filter(pk=job.pk), by=by, **arguments):
        if control in (jobs_hold, jobs_prioritise):
            raise Conflict("finished", _("This job has ended."))
        if control is jobs_abandon_pods:
            raise Conflict("not_stopping", _("This job is not stopping. Cancel it first."))
