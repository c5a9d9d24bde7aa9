"""The controls of `jobs.controls` for a whole array or a selection, in few queries however many the jobs are."""

from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from django.db import transaction
from django.utils.translation import gettext as _

from accounts.models import User
from berth.errors import Conflict, Forbidden
from jobs.codes import EventCode, RunCode
from jobs.controls import (
    check_control,
    check_correction,
    check_priority,
    check_release,
    fields_differing,
    job_cancel,
    job_correct,
    job_hold,
    job_prioritise,
    job_release,
    may_control,
)
from jobs.lifecycle import queued_jobs_end
from jobs.models import Event, Job, JobQuerySet
from jobs.private_variables import as_stored
from jobs.queueing.histories import work_key
from jobs.states import State
from jobs.timeline import record_for_each
from planning.reasons import reason
from resources.duties.waking import wake


def jobs_cancel(*, ids: Collection[int], by: User, alone: bool = False) -> list[Job]:
    """All of them, or none if the user may not cancel one. Returns them as they then are."""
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
    check_control(by, job)
    _FOR_ARRAYS[action](Job.objects.filter(array=job, finished_at=None), by=by, first=job, **arguments)


def _array_cancel(members: JobQuerySet, *, by: User, first: Job) -> None:
    # The waiting ones first, or they would take the room of those that stop.
    queued_jobs_end(jobs=members, why=reason(RunCode.CANCELLED, by=by.username))
    _to_each(job_cancel, members, by)


def _array_hold(members: JobQuerySet, *, by: User, first: Job) -> None:
    _queued_jobs_hold(members, by=by, first=first)
    _to_each(job_hold, members.exclude(state=State.QUEUED, held=True), by)


def _to_each(action: Callable[..., None], members: JobQuerySet, by: User) -> None:
    for member in members.only("user", "project").order_by("-pk"):
        with suppress(Conflict):  # It ended meanwhile.
            action(job=member, by=by)


@transaction.atomic
def _queued_jobs_hold(members: JobQuerySet, *, by: User, first: Job) -> None:
    """As with a single job, a manager's hold replaces the owner's."""
    queued = members.filter(state=State.QUEUED).locked_ids()
    holders = _holders(members.filter(held=True))
    ids = [pk for pk in queued if pk not in holders or (by != first.user and holders[pk] != by.username)]
    why = reason(RunCode.HELD, by=by.username)
    Job.objects.filter(pk__in=ids).update(held=True, reasons=[why.as_json()])
    record_for_each(ids, why)
    wake("admit", first.cluster_id)


@transaction.atomic
def _array_release(members: JobQuerySet, *, by: User, first: Job) -> None:
    """All or none, and at once, so that they start in the order of their indices."""
    ids = members.filter(held=True).locked_ids()
    held = Job.objects.filter(pk__in=ids)
    check_release(by, first, set(_holders(held).values()))
    held.filter(state=State.QUEUED).update(reasons=[])
    held.update(held=False)
    record_for_each(ids, reason(EventCode.RELEASED, by=by.username))
    wake("admit", first.cluster_id)


@transaction.atomic
def _array_prioritise(members: JobQuerySet, *, by: User, first: Job, priority: int) -> None:
    check_priority(by, first, priority)
    ids = members.exclude(priority=priority).locked_ids()
    Job.objects.filter(pk__in=ids).update(priority=priority)
    record_for_each(ids, reason(EventCode.PRIORITY_SET, by=by.username, priority=priority))
    wake("admit", first.cluster_id)


@transaction.atomic
def _array_correct(members: JobQuerySet, *, by: User, first: Job, **changes: Any) -> None:
    """Its queued jobs. They differ in nothing that is checked, so correcting one checks the changes for all."""
    check_correction(by, first)
    queued = Job.objects.filter(pk__in=members.filter(state=State.QUEUED).locked_ids())
    job_correct(job=queued.first() or first, by=by, **changes)
    alike = defaultdict(list)
    for job in queued.only("image", "command", "env"):
        if fields := tuple(fields_differing(job, changes)):
            key = work_key(first.owner, changes.get("image", job.image), changes.get("command", job.command))
            alike[fields, key].append(job.pk)
    for (fields, key), ids in alike.items():
        Job.objects.filter(pk__in=ids).update(**as_stored(changes), work_key=key)
        record_for_each(ids, reason(EventCode.CORRECTED, by=by.username, fields=list(fields)))
    wake("admit", first.cluster_id)


def _holders(jobs: JobQuerySet) -> dict[int, str]:
    holds = Event.objects.filter(job__in=jobs, code=RunCode.HELD).order_by("pk")
    return {job: details["by"] for job, details in holds.values_list("job", "details")}


_FOR_ARRAYS: dict[Callable[..., None], Callable[..., None]] = {
    job_cancel: _array_cancel,
    job_hold: _array_hold,
    job_release: _array_release,
    job_prioritise: _array_prioritise,
    job_correct: _array_correct,
}
