"""Cancels the queued jobs of those who were deactivated or have left the project. Jobs in the cluster go on."""

from django.db.models import Exists, OuterRef

from accounts.models import Membership
from jobs.codes import RunCode
from jobs.lifecycle import queued_jobs_end
from jobs.models import Job, JobQuerySet
from jobs.states import State
from planning.reasons import reason
from resources.models import Cluster


def user_jobs_cancel(*, user_id: int) -> None:
    _cancel_ownerless(Job.objects.filter(user=user_id))


def departures_settle(cluster: Cluster) -> None:
    """For jobs that were submitted at that very moment, or came back to the queue later."""
    _cancel_ownerless(Job.objects.filter(cluster=cluster))


def _cancel_ownerless(jobs: JobQuerySet) -> None:
    queued = jobs.filter(state=State.QUEUED)
    member = Membership.objects.filter(project=OuterRef("project"), user=OuterRef("user"), user__is_active=True)
    for project, user, active in set(queued.filter(~Exists(member)).values_list("project", "user", "user__is_active")):
        why = reason(RunCode.OWNER_LEFT_PROJECT if active else RunCode.OWNER_DEACTIVATED)
        queued_jobs_end(jobs=queued.filter(project=project, user=user), why=why)
