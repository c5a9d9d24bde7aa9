"""What users can do to jobs after submitting them: cancel, hold, release, prioritise and correct.

Each control takes a queryset, skips finished jobs, and makes a few queries however many jobs there are. Pages and the
API pass a single job or array through `job_control`.
"""

from collections import defaultdict
from collections.abc import Callable, Collection
from typing import Any

from django.db import transaction
from django.db.models import Q, QuerySet, prefetch_related_objects
from django.utils.translation import gettext as _
from more_itertools import chunked

from accounts.models import User
from accounts.selectors import is_manager, managed_projects
from core.audit.services import changes_record
from core.database import update_rows
from core.errors import Conflict, Forbidden, InvalidField
from core.tasks import Task, wake, wake_clusters
from jobs.codes import UNFINISHED, EventCode, RunCode, State
from jobs.credentials import fields_to_store, variables_shown
from jobs.lifecycle.events import events_record
from jobs.lifecycle.promises import promises_drop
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
from jobs.models import Attempt, Job
from jobs.policy import Policies, priority_violation
from planning.reasons import Reason, reason


def job_control(control: Callable[..., object], *, job: Job, by: User, alone: bool = False, **arguments: Any) -> None:
    """Applies a control to one job. An array's first job stands for the whole array, unless `alone` is set."""
    if job.leads_array and not alone:
        control(Job.objects.filter(array=job), by=by, **arguments)
    elif not control(Job.objects.filter(pk=job.pk), by=by, **arguments):
        if control in (jobs_hold, jobs_prioritise):
            raise Conflict("finished", _("This job has ended."))
        if control is jobs_abandon_pods:
            raise Conflict("not_stopping", _("This job is not stopping. Cancel it first."))


def jobs_cancel(
    jobs: QuerySet[Job], *, by: User, states: Collection[str] = UNFINISHED, explanation: str = ""
) -> list[Job]:
    """Cancels the jobs that are in one of `states` once they are locked. Returns those that it cancelled or stopped.

    A job that is already stopping for good keeps its outcome.
    """
    why, stopped = _build_reason(RunCode.CANCELLED, by, explanation), []
    for ids in chunked(controlled_ids(jobs, by), JOBS_PER_TRANSACTION):
        with transaction.atomic():
            locked = [job for job in jobs_lock(ids) if job.state in states]
            attempts = [each for each in load_open_attempts(locked) if not each.outcome or _may_run_again(each)]
            queued = [job for job in locked if job.state == State.QUEUED]
            locked_jobs_cancel(reasons=dict.fromkeys(queued, why))
            attempts_stop(attempts=attempts, outcome=State.CANCELLED, why=why)
            _audit(batch := [*queued, *(each.job for each in attempts)], by, "cancelled", explanation)
        stopped += batch
    return stopped


def _build_reason(code: RunCode, by: User, explanation: str) -> Reason:
    return reason(code, by=by.username, **({"reason": explanation} if explanation else {}))


def _audit(jobs: list[Job], by: User, what: str, explanation: str = "") -> None:
    """Records what was done to other people's jobs. One job stands for those of its array."""
    others = list({job.array_id or job.pk: job for job in reversed(jobs) if job.user_id != by.pk}.values())
    prefetch_related_objects(others, "project")
    values = {what: (False, True), **({"reason": (None, explanation)} if explanation else {})}
    changes_record(([job, job.project], values) for job in others)


def _may_run_again(attempt: Attempt) -> bool:
    """While an attempt stops, a worker's failure can turn out to be a lost node, which earns another attempt."""
    return attempt.outcome == State.QUEUED or bool(attempt.job.may_run_again and attempt.cause == RunCode.WORKER_FAILED)


def select_by_id(*, ids: Collection[int], by: User, alone: bool = False) -> QuerySet[Job]:
    """Returns these jobs and arrays, or raises Forbidden if the user may not control one of them."""
    named = Job.objects.visible_to(by).filter(pk__in=ids)
    invisible = set(ids) - set(named.values_list("pk", flat=True))
    if forbidden := [pk for pk in (*invisible, _first_forbidden_id(named, by)) if pk]:
        message = _("Job %(id)s is not yours to control, so none was changed.")
        raise Forbidden("not_yours", message % {"id": min(forbidden)})
    return Job.objects.filter(Q(pk__in=ids) | Q(array__in=[] if alone else ids))


def select_controlled(jobs: QuerySet[Job], by: User) -> QuerySet[Job]:
    """Narrows jobs to the unfinished ones that the user owns or manages."""
    return jobs.filter(Q(user=by) | Q(project__in=managed_projects(by)), state__in=UNFINISHED)


def jobs_hold(jobs: QuerySet[Job], *, by: User, explanation: str = "") -> list[Job]:
    """Keeps jobs from being admitted, without changing their queue positions. Returns the jobs that are held.

    A job that is already in the cluster goes on, but is not tried again. A manager's hold replaces the owner's.
    """
    why, held = _build_reason(RunCode.HELD, by, explanation), []
    for ids in chunked(controlled_ids(jobs, by), JOBS_PER_TRANSACTION):
        with transaction.atomic():
            locked = _lock_unfinished(ids)
            holds = load_hold_reasons(locked)
            new = [job for job in locked if not job.held or (job.user_id != by.pk and holds[job.pk] != why)]
            _hold(new, why)
            _audit(new, by, "held", explanation)
        held += locked
    return held


def _hold(jobs: list[Job], why: Reason) -> None:
    update_rows([(job, {"held": True}) for job in jobs])
    queued = [job for job in jobs if job.state == State.QUEUED]
    update_rows([(job, {"reasons": [why.as_json()]}) for job in queued])
    promises_drop(job_ids=[job.pk for job in queued])
    # Once a create has been sent, its pods may be running already, and stopping them would run the job twice.
    unsent = [each for each in load_open_attempts(jobs, lock=True) if not (each.outcome or each.create_sent_at)]
    attempts_stop(attempts=unsent, outcome=State.QUEUED, why=why)
    events_record(sorted({job.pk for job in jobs} - {each.job_id for each in unsent}), why)
    wake_clusters(Task.ADMIT, (job.cluster_id for job in queued))


@transaction.atomic
def jobs_release(jobs: QuerySet[Job], *, by: User) -> list[Job]:
    """Releases held jobs and returns them. One transaction lets an array start in the order of its indices."""
    held = [job for job in jobs_lock(controlled_ids(jobs, by)) if job.held]
    holds = load_hold_reasons(held)
    own = [job for job in held if job.user_id == by.pk]  # The others are in projects that `by` manages.
    if {job.project_id for job in own if holds[job.pk].details["by"] != by.username} - _managed_project_ids(by):
        raise Forbidden("held_by_manager", _("A manager held this job, so only a manager can release it."))
    update_rows([(job, {"held": False}) for job in held])
    update_rows([(job, {"reasons": []}) for job in held if job.state == State.QUEUED])
    events_record([job.pk for job in held], reason(EventCode.RELEASED, by=by.username))
    _audit(held, by, "released")
    wake_clusters(Task.ADMIT, (job.cluster_id for job in held))
    return held


@transaction.atomic
def jobs_prioritise(jobs: QuerySet[Job], *, by: User, priority: int) -> list[Job]:
    """Sets the priority, and returns the jobs that have it."""
    locked = _lock_unfinished(controlled_ids(jobs, by))
    policies, managed = Policies({job.owner for job in locked}), _managed_project_ids(by)
    for project in {job.project_id for job in locked}:
        if violation := priority_violation(priority, policies.policy(project), as_manager=project in managed):
            raise InvalidField("priority", reason_message(violation))
    changed = [job for job in locked if job.priority != priority]
    update_rows([(job, {"priority": priority}) for job in changed])
    events_record([job.pk for job in changed], reason(EventCode.PRIORITY_SET, by=by.username, priority=priority))
    wake_clusters(Task.ADMIT, (job.cluster_id for job in changed))
    return locked


@transaction.atomic
def jobs_correct(jobs: QuerySet[Job], *, by: User, **changes: Any) -> None:
    """Changes the `image`, `command` or `env` of one queued job, or of the queued jobs of one array."""
    first = jobs.select_related("device_type").earliest("pk")
    check_correction(by, first)
    queued = jobs.filter(state=State.QUEUED).select_for_update().only("image", "command", "env").order_by("pk")
    if not queued:
        raise Conflict("not_queued", _("Only a queued job can be corrected. Clone this one instead."))
    groups = defaultdict(list)
    for job in queued:
        stored = {"image": job.image, "command": job.command, "env": variables_shown(job.env, to_owner=True)}
        if fields := tuple(sorted(name for name, value in changes.items() if stored[name] != value)):
            key = work_key(first.owner, changes.get("image", job.image), changes.get("command", job.command))
            groups[fields, key].append(job.pk)
    for (fields, key), ids in groups.items():
        columns = fields_to_store({name: changes[name] for name in fields})
        if "image" in fields:
            columns["image_secret"] = Policies([first.owner]).image_secret(first.user_id, changes["image"])
        Job.objects.filter(pk__in=ids).update(**columns, work_key=key)
        _validate_correction(Job.objects.get(pk=ids[0]), fields, first.device_type.name)
        promises_drop(job_ids=ids)
        events_record(ids, reason(EventCode.CORRECTED, by=by.username, fields=list(fields)))
        wake(Task.ADMIT, first.cluster_id)


def _validate_correction(job: Job, fields: Collection[str], device_type: str) -> None:
    """An array's jobs differ in no other field that is checked, so one corrected job stands for its group."""
    if job.application and "command" in fields:
        raise InvalidField("command", _("Give either an application or a command."))
    if twice := [name for name in job.secrets if name in job.env]:
        raise InvalidField("env", _("%(name)s is set twice.") % {"name": twice[0]})
    violation = Policies([job.owner]).find_violation(job, job.owner, device_type)
    if violation and violation.details["field"] in fields:
        raise InvalidField(violation.details["field"], reason_message(violation))


def jobs_abandon_pods(jobs: QuerySet[Job], *, by: User) -> list[Job]:
    """Releases the quota of stopping jobs without waiting for their pods or the timeout. Returns those jobs."""
    if not by.is_superuser:
        raise Forbidden("administrators_only", _("Only an administrator can do this."))
    abandoned = []
    for ids in chunked(controlled_ids(jobs, by), JOBS_PER_TRANSACTION):
        with transaction.atomic():
            stopping = [each for each in load_open_attempts(jobs_lock(ids)) if each.outcome]
            attempts_close(attempts=stopping, stuck_workers={each: _live_workers(each) for each in stopping})
        abandoned += [each.job for each in stopping]
    return abandoned


def _live_workers(attempt: Attempt) -> list[int]:
    return [worker["index"] for worker in attempt.workers if worker["phase"] not in ("Succeeded", "Failed")]


def may_control(user: User, job: Job) -> bool:
    return job.user_id == user.pk or is_manager(user, job.project)


def check_correction(by: User, job: Job) -> None:
    if job.user_id != by.pk:  # The job will run with its owner's secrets and folders.
        raise Forbidden("not_yours", _("Only the job's owner can change what it runs."))


def _first_forbidden_id(jobs: QuerySet[Job], by: User) -> int | None:
    """The lowest id among the jobs that the user neither owns nor manages."""
    forbidden = jobs.exclude(user=by).exclude(project__in=managed_projects(by))
    return None if by.is_superuser else forbidden.order_by("pk").values_list("pk", flat=True).first()


def controlled_ids(jobs: QuerySet[Job], by: User) -> list[int]:
    """Checks that the user may control all the jobs, and returns the ids of the unfinished ones.

    Queued jobs come first. Otherwise they could be admitted into the room that an earlier batch has freed.
    """
    if _first_forbidden_id(jobs, by):
        raise Forbidden("not_yours", _("Only the job's owner or a manager of its project can do this."))
    rows = jobs.filter(finished_at=None).order_by().values_list("pk", "state")
    return [pk for pk, _state in sorted(rows, key=lambda row: (row[1] != State.QUEUED, row[0]))]


def _lock_unfinished(ids: Collection[int]) -> list[Job]:
    return [job for job in jobs_lock(ids) if not job.finished]


def load_open_attempts(jobs: list[Job], *, lock: bool = False) -> list[Attempt]:
    """Loads the open attempts of locked jobs. Each attempt gets the caller's instance of its job."""
    admitted = {job.pk: job for job in jobs if job.state != State.QUEUED}
    rows = Attempt.objects.filter(job__in=admitted, ended_at=None).defer("manifest", "assignments").order_by("pk")
    attempts = list(rows.select_for_update() if lock else rows)
    for each in attempts:
        each.job = admitted[each.job_id]
    return attempts


def _managed_project_ids(user: User) -> set[int]:
    return set(managed_projects(user).values_list("pk", flat=True))
