"""Cancels the queued jobs of those who were deactivated or have left the project. Jobs in the cluster go on."""

from collections.abc import Collection

from django.db.models import Exists, OuterRef

from accounts.models import Membership
from jobs.codes import RunCode
from jobs.lifecycle import queued_jobs_end
from jobs.models import Job, JobQuerySet
from jobs.states import State
from planning.reasons import reason
from resources.models import Cluster


def user_jobs_cancel(*, user_ids: Collection[int]) -> None:
    _cancel_ownerless(Job.objects.filter(user__in=user_ids))


def departures_settle(cluster: Cluster) -> None:
    """For jobs that were submitted at that very moment, or came back to the queue later."""
    _cancel_ownerless(Job.objects.filter(cluster=cluster))


def _cancel_ownerless(jobs: JobQuerySet) -> None:
    queued = jobs.filter(state=State.QUEUED)
    member = Membership.objects.filter(project=OuterRef("project"), user=OuterRef("user"), user__is_active=True)
    ownerless = list(queued.filter(~Exists(member)).values_list("pk", "user__is_active"))
    for code, is_active in ((RunCode.OWNER_LEFT_PROJECT, True), (RunCode.OWNER_DEACTIVATED, False)):
        if ids := [pk for pk, active in ownerless if active == is_active]:
            queued_jobs_end(jobs=Job.objects.filter(pk__in=ids), why=reason(code))
