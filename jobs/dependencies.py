"""Jobs that wait for others to end. The id of an array stands for all its jobs."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

from django.db import models, transaction
from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from accounts.models import User
from berth.errors import InvalidField
from jobs.codes import EventCode, RunCode
from jobs.lifecycle import queued_jobs_end
from jobs.models import Job, JobQuerySet
from jobs.states import FINAL, State
from jobs.timeline import record_for_each
from planning.reasons import Reason, reason
from resources.models import Cluster

Dependencies = list[dict[str, Any]]


class After(models.TextChoices):
    SUCCESS = "success", gettext_lazy("After success")
    FAILURE = "failure", gettext_lazy("After failure")
    ANY = "any", gettext_lazy("After any end")


def dependencies_check(user: User, dependencies: Dependencies) -> Reason | None:
    """Why a new job with them could not start yet. It can name only earlier jobs, so there are no cycles."""
    if not dependencies:
        return None
    named = {each["job"] for each in dependencies}
    if unseen := named - set(Job.objects.visible_to(user).filter(pk__in=named).values_list("pk", flat=True)):
        raise InvalidField("dependencies", _("There is no job %(id)s in your projects.") % {"id": min(unseen)})
    return _why_not_met(dependencies, _states_of(named))


def dependencies_settle(cluster: Cluster) -> None:
    """Puts in line the jobs whose dependencies are met, and ends those whose never will be."""
    awaiting = Job.objects.filter(cluster=cluster, state=State.QUEUED, awaiting=True)
    rows = list(awaiting.values_list("pk", "dependencies", "reasons", "held"))
    states = _states_of({each["job"] for _, dependencies, *_ in rows for each in dependencies})
    groups: dict[str, tuple[Reason | None, list[int]]] = {}
    for pk, dependencies, reasons, held in rows:
        why = _why_not_met(dependencies, states)
        if why is None or why.code == RunCode.DEPENDENCY_NEVER_MET or not (held or reasons == [why.as_json()]):
            groups.setdefault(repr(why), (why, []))[1].append(pk)
    for why, ids in groups.values():
        if why is None:
            _put_in_line(awaiting.filter(pk__in=ids))
        elif why.code == RunCode.DEPENDENCY_NEVER_MET:
            queued_jobs_end(jobs=awaiting.filter(pk__in=ids), why=why)
        else:
            awaiting.filter(pk__in=ids, held=False).update(reasons=[why.as_json()])


@transaction.atomic
def _put_in_line(jobs: JobQuerySet) -> None:
    ids = jobs.locked_ids()
    Job.objects.filter(pk__in=ids).update(awaiting=False, waiting_since=timezone.now())
    Job.objects.filter(pk__in=ids, held=False).update(reasons=[])
    record_for_each(ids, reason(EventCode.DEPENDENCIES_MET))


def _states_of(ids: Collection[int]) -> dict[int, set[str]]:
    states = defaultdict(set)
    for pk, array, state in Job.objects.filter(Q(pk__in=ids) | Q(array__in=ids)).values_list("pk", "array", "state"):
        states[pk].add(state)
        states[array or pk].add(state)
    return states


def _why_not_met(dependencies: Iterable[dict[str, Any]], states: dict[int, set[str]]) -> Reason | None:
    """A job that was cancelled has not succeeded, and so counts as a failure."""
    pending = []
    for each in dependencies:
        found = states[each["job"]]
        over, failed = found <= set(FINAL), bool(found & {State.FAILED, State.CANCELLED})
        if (each["after"] == After.SUCCESS and failed) or (each["after"] == After.FAILURE and over and not failed):
            return reason(RunCode.DEPENDENCY_NEVER_MET, **each)
        if not over:
            pending.append(each["job"])
    return reason(RunCode.DEPENDENCIES_PENDING, jobs=sorted(set(pending))) if pending else None
