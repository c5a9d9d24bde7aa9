from dataclasses import dataclass, replace

from django.utils.translation import gettext as _

from accounts.models import Membership, Project, User
from accounts.selectors import user_memberships
from core.errors import InvalidField
from planning.quota import MILLI, PERCENT, Limits, Owner, Usage, as_devices
from quotas.allocations import current_usage
from quotas.limit_book import LimitBook
from quotas.models import ProjectCaps, ProjectCluster, QuotaRaise
from resources.models import Cluster, DeviceType


@dataclass(frozen=True)
class PartStanding:
    """Of a shared type's cores, in percent of a card, or its memory, in MiB."""

    limit: int
    used: int
    project_limit: int
    project_used: int

    @property
    def left(self) -> int:
        return max(0, min(self.limit - self.used, self.project_limit - self.project_used))


@dataclass(frozen=True)
class QuotaStanding:
    """One member's limit for one device type, beside what is in use. Shares count as fractions of a card's cores."""

    device_type: str
    limit: float
    used: float
    left: float  # What the member could still start; teammates' jobs can make it less than limit - used.
    project_limit: float
    project_used: float
    cores: PartStanding | None = None
    memory: PartStanding | None = None
    raises: tuple[QuotaRaise, ...] = ()  # In force, the project's and then the member's. The limits include them.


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
    return links_of(project)[0]


def links_of(project: Project) -> list[ProjectCluster]:
    """Its home first."""
    links = list(project.cluster_links.select_related("cluster"))
    if not links:
        raise InvalidField("project", _("This project has no cluster yet. Ask an administrator to give it one."))
    return links


def clusters_of(project: Project) -> list[Cluster]:
    return [link.cluster for link in links_of(project)]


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


def quota_standing(owner: Owner, device_type: str, limits: Limits, usage: Usage, card: int = 0) -> QuotaStanding:
    """`card` is one card's memory, for a type whose cards can be shared."""
    mine = usage.member_milli_devices(owner, device_type)
    ours = usage.project_milli_devices(owner.project, device_type)
    limit, project_limit, cores, memory = limits.devices * MILLI, limits.project_devices * MILLI, None, None
    if card:
        member, project = limits.of_shares(card)
        limit, project_limit = member.cores * PERCENT, project.cores * PERCENT
        cores = PartStanding(member.cores, mine // PERCENT, project.cores, ours // PERCENT)
        my_memory, our_memory = (usage.card_memory(who, device_type) for who in (owner, owner.project))
        memory = PartStanding(member.memory, my_memory, project.memory, our_memory)
    left = max(0, min(limit - mine, project_limit - ours))
    return QuotaStanding(
        device_type=device_type,
        limit=as_devices(limit),
        used=as_devices(mine),
        left=as_devices(left),
        project_limit=as_devices(project_limit),
        project_used=as_devices(ours),
        cores=cores,
        memory=memory,
    )


def member_standing(book: LimitBook, owner: Owner, device_type: str, usage: Usage) -> QuotaStanding | None:
    if (limits := book.limits(owner, device_type)) is None:
        return None
    standing = quota_standing(owner, device_type, limits, usage, book.card(owner.project, device_type))
    return replace(standing, raises=(*book.raises(owner.project, device_type), *book.raises(owner, device_type)))


def project_standing(book: LimitBook, project: int, device_type: str, usage: Usage) -> QuotaStanding | None:
    """As for a member who runs nothing and may use all that the project has."""
    if (limits := book.project_limits(project, device_type)) is None:
        return None
    standing = quota_standing(Owner(project, 0), device_type, limits, usage, book.card(project, device_type))
    return replace(standing, raises=tuple(book.raises(project, device_type)))


def open_standings(book: LimitBook, owner: Owner, usage: Usage) -> list[QuotaStanding]:
    return [each for name in book.open_types(owner.project) if (each := member_standing(book, owner, name, usage))]


def standings_of(user: User) -> list[ProjectStanding]:
    members = {owner_of(membership): membership for membership in user_memberships(user)}
    book, usage = LimitBook(members), current_usage()
    return [
        ProjectStanding(
            membership=membership,
            quotas=open_standings(book, owner, usage),
            caps=book.caps(owner.project),
            cpu_millis_used=usage.project_total(owner.project, "cpu"),
            memory_bytes_used=usage.project_total(owner.project, "memory"),
            running_jobs=usage.project_total(owner.project, "jobs"),
        )
        for owner, membership in members.items()
    ]
