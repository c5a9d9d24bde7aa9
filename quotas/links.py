"""A project's clusters: its home, and after it those that its jobs may overflow to."""

from collections.abc import Sequence

from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts.models import Project
from quotas.allocations import projects_lock
from quotas.models import ProjectCluster
from quotas.services import limits_changed
from resources.duties.waking import wake
from resources.models import Cluster


def links_check(project: Project, clusters: Sequence[Cluster]) -> None:
    """An error is about `cluster`, the home, or about `further_clusters`."""
    if not clusters:
        raise ValidationError({"cluster": _("A project needs a cluster.")})
    if twice := [each for place, each in enumerate(clusters) if each in clusters[:place]]:
        raise ValidationError({"further_clusters": _("%(name)s is listed twice.") % {"name": twice[0]}})
    if project.pk is None:
        return
    stored = [link.cluster for link in ProjectCluster.objects.filter(project=project.pk).select_related("cluster")]
    if stored and stored[0] != clusters[0]:
        _unfinished_jobs_forbid_moving(project)
    for cluster in stored[1:]:
        if cluster not in clusters and (unfinished := project.jobs.filter(cluster=cluster, finished_at=None).count()):
            message = _("The project has unfinished jobs in %(name)s (%(count)s). Wait for them or cancel them.")
            raise ValidationError({"further_clusters": message % {"name": cluster, "count": unfinished}})
    left = [cluster for cluster in stored if cluster not in clusters]
    if left and (kept := project.reservations.filter(cluster__in=left).exclude(ends_at__lte=timezone.now()).first()):
        message = _("The reservation %(name)s keeps nodes of %(cluster)s for the project. End it first.")
        field = "cluster" if kept.cluster == stored[0] else "further_clusters"
        raise ValidationError({field: message % {"name": kept.name, "cluster": kept.cluster}})


@transaction.atomic
def links_save(*, project: Project, wanted: Sequence[ProjectCluster]) -> None:
    """Makes these the project's clusters, in this order. Only their cluster, namespace and queue are read."""
    projects_lock([project.pk])  # No job overflows to a cluster between the check and its removal.
    links_check(project, [each.cluster for each in wanted])
    stored = list(ProjectCluster.objects.filter(project=project).select_related("cluster"))
    known, rows = {link.cluster for link in stored}, {}
    for link in stored:
        cluster = wanted[link.position].cluster if link.position < len(wanted) else None
        if cluster and (cluster == link.cluster or cluster not in known):
            rows[link.position] = link
        else:  # One that changes places is stored afresh: no two may share a position or a cluster even for a moment.
            link.delete()
        wake("mirror", link.cluster_id)
    for position, each in enumerate(wanted):
        link = rows.get(position) or ProjectCluster(project=project, position=position)
        link.cluster, link.namespace, link.queue = each.cluster, each.namespace, each.queue
        link.full_clean()
        link.save()
    limits_changed(project)


def _unfinished_jobs_forbid_moving(project: Project) -> None:
    if unfinished := project.jobs.filter(finished_at=None).count():
        message = _("The project cannot move while it has unfinished jobs (%(count)s). Wait for them or cancel them.")
        raise ValidationError({"cluster": message % {"count": unfinished}})
