"""Finds the jobs that an id stands for, and applies the controls of `jobs.controls` to them."""

from collections import defaultdict
from collections.abc import Callable, Collection
from typing import Any

from django.db import transaction
from django.db.models import Q
from django.utils.translation import gettext as _

from accounts.models import User
from core.errors import Forbidden
from jobs.codes import EventCode
from jobs.controls import (
    check_correction,
    fields_differing,
    first_beyond_control,
    job_cancel,
    job_correct,
    job_hold,
    job_prioritise,
    job_release,
    selection_cancel,
    selection_hold,
    selection_prioritise,
    selection_release,
)
from jobs.credentials import fields_to_store
from jobs.models import Job, JobQuerySet
from jobs.queueing.histories import work_key
from jobs.states import UNFINISHED, State
from jobs.timeline import record_for_each
from planning.reasons import reason
from resources.duties.waking import wake


def jobs_cancel(*, ids: Collection[int], by: User, alone: bool = False) -> list[Job]:
    """All of them, or none if the user may not cancel one. Returns them as they then are."""
    listed_jobs_cancel(ids=ids, by=by, alone=alone)
    return list(Job.objects.visible_to(by).filter(pk__in=ids).order_by("pk"))


def listed_jobs_cancel(
    *, ids: Collection[int], by: User, alone: bool = False, states: Collection[str] = UNFINISHED
) -> list[Job]:
    """Of these jobs and arrays, only the jobs that are in one of `states`. Returns those that were told to stop."""
    named = Job.objects.visible_to(by).filter(pk__in=ids)
    unseen = set(ids) - set(named.values_list("pk", flat=True))
    if beyond := [pk for pk in (*unseen, first_beyond_control(by, named)) if pk]:
        message = _("Job %(id)s is not yours to cancel, so none was cancelled.")
        raise Forbidden("not_yours", message % {"id": min(beyond)})
    return selection_cancel(Job.objects.filter(Q(pk__in=ids) | Q(array__in=[] if alone else ids)), by=by, states=states)


def job_control(action: Callable[..., None], *, job: Job, by: User, alone: bool = False, **arguments: Any) -> None:
    """Does `action` to the job. An array's first job stands for all its unfinished ones, unless `alone`."""
    if alone or not job.leads_array:
        action(job=job, by=by, **arguments)
    elif action is job_correct:
        _array_correct(Job.objects.filter(array=job), by=by, first=job, **arguments)
    else:
        _FOR_ARRAYS[action](Job.objects.filter(array=job), by=by, **arguments)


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
        Job.objects.filter(pk__in=ids).update(**fields_to_store(changes), work_key=key)
        record_for_each(ids, reason(EventCode.CORRECTED, by=by.username, fields=list(fields)))
    wake("admit", first.cluster_id)


_FOR_ARRAYS: dict[Callable[..., None], Callable[..., list[Job]]] = {
    job_cancel: selection_cancel,
    job_hold: selection_hold,
    job_release: selection_release,
    job_prioritise: selection_prioritise,
}
