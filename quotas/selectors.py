from dataclasses import dataclass

from django.utils.translation import gettext as _

from accounts.models import Membership, Project, User
from accounts.selectors import memberships_of
from berth.errors import InvalidField
from planning.quota import MILLI, Limits, Owner, Usage, as_devices
from quotas.allocations import current_usage
from quotas.limits import LimitBook
from quotas.models import ProjectCaps, ProjectCluster
from resources.models import Cluster, DeviceType


@dataclass(frozen=True)
class QuotaStanding:
    """One member's limit for one device type, beside what is in use."""

    device_type: str
    limit: int
    used: float
    left: float  # What the member could still start; teammates' jobs can make it less than limit - used.
    project_limit: int
    project_used: float


@dataclass(frozen=True)
class ProjectStanding:
    membership: Membership
    quotas: list[QuotaStanding]
    caps: ProjectCaps
    cpu_millis_used: int
    memory_bytes_used: int
    running_jobs: int


def owner_of(membership: Membership) -> Owner:
    return Owner(membership.project_id, membership.user_id)


def home_of(project: Project) -> ProjectCluster:
    link = project.cluster_links.select_related("cluster").first()
    if link is None:
        raise InvalidField("project", _("This project has no cluster yet. Ask an administrator to give it one."))
    return link


def open_device_types(user: User) -> list[tuple[Cluster, DeviceType]]:
    """An administrator sees every type of every cluster."""
    if user.is_superuser:
        types = DeviceType.objects.all()
        return [(cluster, device_type) for cluster in Cluster.objects.all() for device_type in types]
    links = ProjectCluster.objects.filter(project__memberships__user=user).select_related("cluster", "project")
    return [
        (link.cluster, quota.device_type)
        for link in links.prefetch_related("project__quotas__device_type")
        for quota in link.project.quotas.all()
    ]


def quota_standing(owner: Owner, device_type: str, limits: Limits, usage: Usage) -> QuotaStanding:
    mine = usage.member_milli_devices(owner, device_type)
    ours = usage.project_milli_devices(owner.project, device_type)
    left = max(0, min(limits.devices * MILLI - mine, limits.project_devices * MILLI - ours))
    return QuotaStanding(
        device_type, limits.devices, as_devices(mine), as_devices(left), limits.project_devices, as_devices(ours)
    )


def standings_of(user: User) -> list[ProjectStanding]:
    members = {owner_of(membership): membership for membership in memberships_of(user)}
    book, usage = LimitBook(members), current_usage()
    return [
        ProjectStanding(
            membership=membership,
            quotas=[
                quota_standing(owner, name, limits, usage)
                for name in book.open_types(owner.project)
                if (limits := book.limits(owner, name))
            ],
            caps=book.caps(owner.project),
            cpu_millis_used=usage.project_total(owner.project, "cpu"),
            memory_bytes_used=usage.project_total(owner.project, "memory"),
            running_jobs=usage.project_total(owner.project, "jobs"),
        )
        for owner, membership in members.items()
    ]
