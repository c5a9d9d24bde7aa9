"""The keys of a project that are rows of their own: how each is read from the database and stored in it."""

from collections.abc import Mapping

from django.utils.translation import gettext as _

from accounts.models import Membership, Project, User
from accounts.users import user_find, user_save
from berth.site.items import Item
from quotas.models import MemberQuota, ProjectCaps, ProjectCluster, ProjectQuota
from quotas.services import limit_delete, limit_save
from resources.models import DeviceType

Counts = Mapping[str, int]


def link_of(project: Project) -> ProjectCluster:
    return next(iter(project.cluster_links.all()), None) or ProjectCluster(project=project)


def cluster_name_of(project: Project) -> str | None:
    link = link_of(project)
    return link.cluster.name if link.pk else None


def caps_of(project: Project) -> ProjectCaps | None:
    return getattr(project, "caps", None)


def members_of(project: Project) -> list[Membership]:
    return sorted(project.memberships.all(), key=lambda membership: membership.user.username)


def quotas_of(holder: Project | Membership) -> Counts:
    return {quota.device_type.name: quota.devices for quota in holder.quotas.all()}


def member_defaults_of(project: Project) -> Counts:
    quotas = project.quotas.all()
    return {quota.device_type.name: quota.member_devices for quota in quotas if quota.member_devices is not None}


def user_named(name: str) -> User:
    user = user_find(name)
    if user is None:
        user_save(user=(user := User(username=name)))
    return user


def put_project_quotas(project: Project, counts: Counts | None, item: Item) -> None:
    if not counts:
        item.warn(_("No device type is open to this project, so it can run no jobs."))
    _put_quotas(project, counts or {})


def put_member_quotas(membership: Membership, counts: Counts | None, item: Item) -> None:
    _put_quotas(membership, counts or {})
    if counts:
        for name in sorted(counts.keys() - quotas_of(membership.project).keys()):
            message = _("This has no effect: %(name)s is not in the project's quotas, so it is closed.")
            item.at(name).warn(message % {"name": name})


def put_member_defaults(project: Project, counts: Counts | None, item: Item) -> None:
    left = dict(counts or {})
    for quota in project.quotas.select_related("device_type"):
        if (default := left.pop(quota.device_type.name, None)) != quota.member_devices:
            quota.member_devices = default
            limit_save(limit=quota)
    for name in left:
        item.at(name).error(_("Name this type in the project's quotas too; without that it is closed."))


def _put_quotas(holder: Project | Membership, counts: Counts) -> None:
    unnamed: dict[int, ProjectQuota | MemberQuota] = {quota.device_type_id: quota for quota in holder.quotas.all()}
    for device_type in DeviceType.objects.filter(name__in=counts):
        if device_type.name not in counts:
            continue  # MySQL matched another letter case, which has been reported as unknown.
        new = ProjectQuota(project=holder) if isinstance(holder, Project) else MemberQuota(membership=holder)
        quota = unnamed.pop(device_type.pk, new)
        if quota.devices != counts[device_type.name]:
            quota.device_type, quota.devices = device_type, counts[device_type.name]
            limit_save(limit=quota)
    for quota in unnamed.values():
        limit_delete(limit=quota)
