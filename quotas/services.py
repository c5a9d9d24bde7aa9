"""Writes to limits. Each wakes admission, since a waiting job may now be free to start."""

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

from accounts.models import Project
from quotas.models import MemberQuota, ProjectCaps, ProjectCluster, ProjectQuota
from resources.duties import wake

Limit = ProjectQuota | MemberQuota | ProjectCaps

MOST_DEVICES = 1_000_000


def link_check(link: ProjectCluster) -> None:
    moves = ProjectCluster.objects.filter(pk=link.pk).exclude(cluster_id=link.cluster_id).exists()
    if moves and (unfinished := link.project.jobs.filter(finished_at=None).count()):
        message = _("The project cannot move while it has unfinished jobs (%(count)s). Wait for them or cancel them.")
        raise ValidationError({"cluster": message % {"count": unfinished}})


def link_save(*, link: ProjectCluster) -> None:
    link.full_clean()
    link_check(link)
    link.save()
    limits_changed(link.project)


def limit_check(limit: Limit) -> None:
    for name in ("devices", "member_devices"):
        if (getattr(limit, name, None) or 0) > MOST_DEVICES:
            raise ValidationError({name: _("A quota is at most %(most)s.") % {"most": MOST_DEVICES}})


def limit_save(*, limit: Limit) -> None:
    limit.full_clean()
    limit_check(limit)
    limit.save()
    limits_changed(_project_of(limit))


def limit_delete(*, limit: Limit) -> None:
    limit.delete()
    limits_changed(_project_of(limit))


def limits_changed(project: Project) -> None:
    for cluster_id in ProjectCluster.objects.filter(project=project).values_list("cluster_id", flat=True):
        wake("admit", cluster_id)


def _project_of(limit: Limit) -> Project:
    return limit.membership.project if isinstance(limit, MemberQuota) else limit.project
