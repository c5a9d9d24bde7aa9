"""Takes jobs that have not started from one cluster to another's queue."""

from collections.abc import Collection, Iterable

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from accounts.models import Project
from core.tasks import Task, wake
from jobs.codes import EventCode, RunCode, State
from jobs.lifecycle.events import events_record
from jobs.lifecycle.transitions import attempt_stop
from jobs.models import Attempt, Job
from jobs.overflow.choice import route_of
from jobs.policy import Policies
from planning.reasons import reason
from quotas.allocations import projects_lock
from quotas.models import ProjectCluster
from resources.models import Cluster


def movable(ids: Iterable[int], *, origin: Cluster, to: Cluster) -> list[Job]:
    """Under their projects' locks and their own, those that are still queued at `origin` and may go there."""
    jobs = Job.objects.filter(pk__in=ids)
    projects = set(jobs.values_list("project_id", flat=True))
    projects_lock(projects)
    queued = jobs.select_for_update().filter(state=State.QUEUED, cluster=origin)
    locked = list(queued.slim().order_by("pk"))
    clusters = clusters_by_project(ProjectCluster.objects.filter(project__in=projects))
    policies = Policies({job.owner for job in locked})
    return [
        job for job in locked if to in route_of(clusters[job.project_id], policies.effective(job, job.owner).volumes)
    ]


def clusters_by_project(links: QuerySet[ProjectCluster]) -> dict[int, list[Cluster]]:
    found: dict[int, list[Cluster]] = {}
    for link in links.select_related("cluster"):
        found.setdefault(link.project_id, []).append(link.cluster)
    return found


@transaction.atomic
def jobs_move(*, ids: Collection[int], origin: Cluster, to: Cluster, is_home: bool) -> None:
    """At home they have their old place. Anywhere else they join the back of the line."""
    moving = [job.pk for job in movable(ids, origin=origin, to=to)]
    jobs = Job.objects.filter(pk__in=moving)
    jobs.update(cluster=to, **({} if is_home else {"waiting_since": timezone.now()}))
    jobs.filter(held=False).update(reasons=[])
    events_record(moving, reason(EventCode.RETURNED if is_home else EventCode.OVERFLOWED, cluster=to.name))
    wake(Task.ADMIT, origin.pk)
    wake(Task.ADMIT, to.pk)


def misplaced_jobs_return(*, project: Project) -> None:
    """Sends home the jobs that wait in a cluster that no longer has all their volumes."""
    clusters = [link.cluster for link in ProjectCluster.objects.filter(project=project).select_related("cluster")]
    for cluster in clusters[1:]:
        jobs = list(project.jobs.filter(state=State.QUEUED, cluster=cluster).slim())
        policies = Policies({job.owner for job in jobs})
        if ids := [
            job.pk for job in jobs if cluster not in route_of(clusters, policies.effective(job, job.owner).volumes)
        ]:
            jobs_move(ids=ids, origin=cluster, to=clusters[0], is_home=True)


def unsent_withdraw(*, cluster: Cluster, projects: Collection[int]) -> None:
    """Frees the jobs that were admitted before the cluster was known to be silent.

    One whose create was sent stays, since it may be running there.
    """
    unsent = Attempt.objects.filter(cluster=cluster, ended_at=None, outcome="", uid="", create_sent_at=None)
    for attempt in unsent.filter(job__project__in=projects):
        with transaction.atomic():
            Job.objects.select_for_update().get(pk=attempt.job_id)
            if unsent.select_for_update().filter(pk=attempt.pk):
                attempt_stop(attempt=attempt, outcome=State.QUEUED, why=reason(RunCode.CLUSTER_SILENT))
