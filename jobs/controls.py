"""What people can do to a job after it is submitted."""

from typing import Any

from django.db import transaction
from django.utils.translation import gettext as _

from accounts.models import User
from accounts.selectors import manages
from berth.errors import Conflict, Forbidden, InvalidField
from jobs.codes import EventCode, RunCode
from jobs.lifecycle import attempt_close, attempt_stop, job_finish
from jobs.models import Attempt, Job
from jobs.policy.book import PolicyBook, priority_objection
from jobs.private_variables import as_stored, variables_shown
from jobs.queueing.histories import work_key
from jobs.states import State
from jobs.timeline import record, save
from jobs.wording import sentence
from planning.reasons import reason
from resources.duties.waking import wake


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
        attempt_stop(attempt=attempt, outcome=State.CANCELLED, why=why, overrule=_may_run_again)


@transaction.atomic
def job_prioritise(*, job: Job, by: User, priority: int) -> None:
    job, _attempt = _take(job, by)
    if job.finished:
        raise Conflict("finished", _("This job has ended."))
    check_priority(by, job, priority)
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
    check_release(by, job, {_held_by(job)})
    save(job, held=False, **({} if attempt else {"reasons": []}))
    record(job, reason(EventCode.RELEASED, by=by.username))
    wake("admit", job.cluster_id)


@transaction.atomic
def job_correct(*, job: Job, by: User, **changes: Any) -> None:
    """Change a queued job's `image`, `command` or `env`. It keeps its place."""
    check_correction(by, job)
    job, _attempt = _take(job, by)
    if job.state != State.QUEUED:
        raise Conflict("not_queued", _("Only a queued job can be corrected. Clone this one instead."))
    changes = {name: changes[name] for name in fields_differing(job, changes)}
    if not changes:
        return
    save(job, **as_stored(changes))
    save(job, work_key=work_key(job.owner, job.image, job.command))
    if twice := [name for name in job.secrets if name in job.env]:
        raise InvalidField("env", _("%(name)s is set twice.") % {"name": twice[0]})
    objection = PolicyBook([job.owner]).objection(job, job.owner, job.device_type.name)
    if objection and objection.details["field"] in changes:
        raise InvalidField(objection.details["field"], sentence(objection))
    record(job, reason(EventCode.CORRECTED, by=by.username, fields=sorted(changes)))
    wake("admit", job.cluster_id)


def fields_differing(job: Job, changes: dict[str, Any]) -> list[str]:
    now = {"image": job.image, "command": job.command, "env": variables_shown(job.env, to_owner=True)}
    return sorted(name for name, value in changes.items() if now[name] != value)


def job_abandon_pods(*, job: Job, by: User) -> None:
    """Give back the quota of a job whose pods are stuck terminating, without waiting for the timeout."""
    if not by.is_superuser:
        raise Forbidden("administrators_only", _("Only an administrator can do this."))
    attempt = job.attempts.filter(ended_at=None).exclude(outcome="").first()
    if attempt is None:
        raise Conflict("not_stopping", _("This job is not stopping. Cancel it first."))
    stuck = [worker["index"] for worker in attempt.workers if worker["phase"] not in ("Succeeded", "Failed")]
    attempt_close(attempt=attempt, stuck_workers=stuck)


def _may_run_again(attempt: Attempt) -> bool:
    """While it stops, a worker's failure can turn out to be its node's, which uses up no retry."""
    return attempt.outcome == State.QUEUED or bool(attempt.job.retries and attempt.cause == RunCode.WORKER_FAILED)


def _held_by(job: Job) -> str:
    return str(job.events.filter(code=RunCode.HELD).latest("pk").details["by"])


def check_release(by: User, job: Job, holders: set[str]) -> None:
    if holders - {job.user.username} and not manages(by, job.project):
        raise Forbidden("held_by_manager", _("A manager held this job, so only a manager can release it."))


def check_priority(by: User, job: Job, priority: int) -> None:
    policy = PolicyBook([job.owner]).policy(job.project_id)
    if objection := priority_objection(priority, policy, as_manager=manages(by, job.project)):
        raise InvalidField("priority", sentence(objection))


def check_correction(by: User, job: Job) -> None:
    if job.user_id != by.pk:  # It will run with its owner's secrets and folders.
        raise Forbidden("not_yours", _("Only the job's owner can change what it runs."))


def check_control(by: User, job: Job) -> None:
    if not may_control(by, job):
        raise Forbidden("not_yours", _("Only the job's owner or a manager of its project can do this."))


def _take(job: Job, by: User) -> tuple[Job, Attempt | None]:
    """The job under its lock, and its open attempt."""
    check_control(by, job)
    job = Job.objects.select_for_update().get(pk=job.pk)
    return job, job.attempts.filter(ended_at=None).first()
