"""What people can do to a job after it is submitted."""

from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.utils.translation import gettext as _

from accounts.models import User
from accounts.selectors import manages
from berth.errors import Conflict, Forbidden, InvalidField
from jobs.codes import EventCode, RunCode
from jobs.histories import work_key
from jobs.lifecycle import attempt_close, attempt_stop, job_finish, queued_jobs_end, record, record_for_each, save
from jobs.models import Attempt, Event, Job
from jobs.policy import PolicyBook, priority_objection
from jobs.states import State
from jobs.wording import sentence
from planning.reasons import reason
from resources.duties import wake


def may_control(user: User, job: Job) -> bool:
    return job.user_id == user.pk or manages(user, job.project)


@transaction.atomic
def job_cancel(*, job: Job, by: User) -> None:
    """A job that has ended, or is ending for good anyway, is left as it is."""
    job, attempt = _take(job, by)
    why = reason(RunCode.CANCELLED, by=by.username)
    if attempt is None and not job.finished:
        record(job, why)
        job_finish(job=job, state=State.CANCELLED, reasons=[why.as_json()])
    elif attempt:
        attempt_stop(attempt=attempt, outcome=State.CANCELLED, why=why, overrule=lambda it: it.outcome == State.QUEUED)


def jobs_cancel(*, ids: Collection[int], by: User, alone: bool = False) -> list[Job]:
    """None is cancelled unless the user may cancel them all. Returns them as they then are."""
    jobs = Job.objects.visible_to(by).filter(pk__in=ids).order_by("pk")
    if beyond := set(ids) - {job.pk for job in jobs if may_control(by, job)}:
        message = _("Job %(id)s is not yours to cancel, so none was cancelled.")
        raise Forbidden("not_yours", message % {"id": min(beyond)})
    for job in jobs:
        job_control(job_cancel, job=job, by=by, alone=alone)
    return list(jobs.all())


def job_control(action: Callable[..., None], *, job: Job, by: User, alone: bool = False, **arguments: Any) -> None:
    """Does `action` to the job. An array's first job stands for all its unfinished ones, unless `alone`."""
    if alone or not job.leads_array:
        action(job=job, by=by, **arguments)
        return
    _check_control(by, job)
    members = Job.objects.filter(array=job, finished_at=None)
    if action is job_release:
        _array_release(members, by=by, first=job)
        return
    if action is job_prioritise:
        _array_prioritise(members, by=by, first=job, **arguments)
        return
    # The waiting ones first, or they would take the room of those that stop.
    if action is job_cancel:
        queued_jobs_end(jobs=members, why=reason(RunCode.CANCELLED, by=by.username))
    elif action is job_hold:
        _array_hold(members, by=by, first=job)
        members = members.exclude(state=State.QUEUED, held=True)
    for member in members.only("user", "project").order_by("-pk"):
        with suppress(Conflict):  # It ended meanwhile.
            action(job=member, by=by, **arguments)


@transaction.atomic
def job_prioritise(*, job: Job, by: User, priority: int) -> None:
    job, _attempt = _take(job, by)
    if job.finished:
        raise Conflict("finished", _("This job has ended."))
    _check_priority(by, job, priority)
    if priority != job.priority:
        save(job, priority=priority)
        record(job, reason(EventCode.PRIORITY_SET, by=by.username, priority=priority))
        wake("admit", job.cluster_id)


@transaction.atomic
def job_hold(*, job: Job, by: User) -> None:
    """It keeps its place. One that is already in the cluster goes on, but is not tried again."""
    job, attempt = _take(job, by)
    if job.finished:
        raise Conflict("finished", _("This job has ended."))
    if job.held and (by == job.user or _held_by(job) == by.username):
        return
    why = reason(RunCode.HELD, by=by.username)
    save(job, held=True)
    # Once a create has been sent, its pods may be running already, and stopping them would run the job twice.
    if attempt and Attempt.objects.select_for_update().filter(pk=attempt.pk, outcome="", create_sent_at=None):
        attempt_stop(attempt=attempt, outcome=State.QUEUED, why=why)
        return
    record(job, why)
    if attempt is None:
        save(job, reasons=[why.as_json()])
        wake("admit", job.cluster_id)


@transaction.atomic
def job_release(*, job: Job, by: User) -> None:
    job, attempt = _take(job, by)
    if not job.held:
        return
    _check_release(by, job, {_held_by(job)})
    save(job, held=False, **({} if attempt else {"reasons": []}))
    record(job, reason(EventCode.RELEASED, by=by.username))
    wake("admit", job.cluster_id)


@transaction.atomic
def job_correct(*, job: Job, by: User, **changes: Any) -> None:
    """Change a queued job's `image`, `command` or `env`. It keeps its place."""
    if job.user_id != by.pk:  # It will run with its owner's secrets and folders.
        raise Forbidden("not_yours", _("Only the job's owner can change what it runs."))
    job, _attempt = _take(job, by)
    if job.state != State.QUEUED:
        raise Conflict("not_queued", _("Only a queued job can be corrected. Clone this one instead."))
    changes = {name: value for name, value in changes.items() if getattr(job, name) != value}
    if not changes:
        return
    save(job, **changes)
    save(job, work_key=work_key(job.owner, job.image, job.command))
    if twice := [name for name in job.secrets if name in job.env]:
        raise InvalidField("env", _("%(name)s is set twice.") % {"name": twice[0]})
    objection = PolicyBook([job.owner]).objection(job, job.owner, job.device_type.name)
    if objection and objection.details["field"] in changes:
        raise InvalidField(objection.details["field"], sentence(objection))
    record(job, reason(EventCode.CORRECTED, by=by.username, fields=sorted(changes)))
    wake("admit", job.cluster_id)


def job_abandon_pods(*, job: Job, by: User) -> None:
    """Give back the quota of a job whose pods are stuck terminating, without waiting for the timeout."""
    if not by.is_superuser:
        raise Forbidden("administrators_only", _("Only an administrator can do this."))
    attempt = job.attempts.filter(ended_at=None).exclude(outcome="").first()
    if attempt is None:
        raise Conflict("not_stopping", _("This job is not stopping. Cancel it first."))
    attempt_close(attempt=attempt, pods_stuck=True)


@transaction.atomic
def _array_hold(members: QuerySet[Job], *, by: User, first: Job) -> None:
    """Its queued jobs. As with a single job, a manager's hold replaces the owner's."""
    queued = _locked_ids(members.filter(state=State.QUEUED))
    holders = _holders(members.filter(held=True))
    ids = [pk for pk in queued if pk not in holders or (by != first.user and holders[pk] != by.username)]
    why = reason(RunCode.HELD, by=by.username)
    Job.objects.filter(pk__in=ids).update(held=True, reasons=[why.as_json()])
    record_for_each(ids, why)
    wake("admit", first.cluster_id)


@transaction.atomic
def _array_release(members: QuerySet[Job], *, by: User, first: Job) -> None:
    """All or none, and at once, so that they start in the order of their indices."""
    ids = _locked_ids(members.filter(held=True))
    held = Job.objects.filter(pk__in=ids)
    _check_release(by, first, set(_holders(held).values()))
    held.filter(state=State.QUEUED).update(reasons=[])
    held.update(held=False)
    record_for_each(ids, reason(EventCode.RELEASED, by=by.username))
    wake("admit", first.cluster_id)


@transaction.atomic
def _array_prioritise(members: QuerySet[Job], *, by: User, first: Job, priority: int) -> None:
    _check_priority(by, first, priority)
    ids = _locked_ids(members.exclude(priority=priority))
    Job.objects.filter(pk__in=ids).update(priority=priority)
    record_for_each(ids, reason(EventCode.PRIORITY_SET, by=by.username, priority=priority))
    wake("admit", first.cluster_id)


def _locked_ids(jobs: QuerySet[Job]) -> list[int]:
    return list(jobs.select_for_update().order_by("pk").values_list("pk", flat=True))


def _holders(jobs: QuerySet[Job]) -> dict[int, str]:
    holds = Event.objects.filter(job__in=jobs, code=RunCode.HELD).order_by("pk")
    return {job: details["by"] for job, details in holds.values_list("job", "details")}


def _held_by(job: Job) -> str:
    return str(job.events.filter(code=RunCode.HELD).latest("pk").details["by"])


def _check_release(by: User, job: Job, holders: set[str]) -> None:
    if holders - {job.user.username} and not manages(by, job.project):
        raise Forbidden("held_by_manager", _("A manager held this job, so only a manager can release it."))


def _check_priority(by: User, job: Job, priority: int) -> None:
    policy = PolicyBook([job.owner]).policy(job.project_id)
    if objection := priority_objection(priority, policy, as_manager=manages(by, job.project)):
        raise InvalidField("priority", sentence(objection))


def _check_control(by: User, job: Job) -> None:
    if not may_control(by, job):
        raise Forbidden("not_yours", _("Only the job's owner or a manager of its project can do this."))


def _take(job: Job, by: User) -> tuple[Job, Attempt | None]:
    """The job under its lock, and its open attempt."""
    _check_control(by, job)
    job = Job.objects.select_for_update().get(pk=job.pk)
    return job, job.attempts.filter(ended_at=None).first()
