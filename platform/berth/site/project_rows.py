"""The keys of a project that are rows of their own: how each is read from the database and stored in it."""

from collections.abc import Mapping

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

from accounts.models import Membership, Project, User
from accounts.users import user_find, user_save
from berth.documents.items import Item
from quotas.allowances import Allowance
from quotas.models import MemberQuota, ProjectCaps, ProjectCluster, ProjectQuota
from quotas.services import allowance_check, limit_delete, limit_save
from resources.models import DeviceType

Quotas = Mapping[str, Allowance]


def link_of(project: Project) -> ProjectCluster:
    return next(iter(project.cluster_links.all()), None) or ProjectCluster(project=project)


def cluster_name_of(project: Project) -> str | None:
    link = link_of(project)
    return link.cluster.name if link.pk else None


def caps_of(project: Project) -> ProjectCaps | None:
    return getattr(project, "caps", None)


def members_of(project: Project) -> list[Membership]:
    return sorted(project.memberships.all(), key=lambda membership: membership.user.username)


def quotas_of(holder: Project | Membership) -> Quotas:
    return {quota.device_type.name: quota.allowance for quota in holder.quotas.all()}


def member_defaults_of(project: Project) -> Quotas:
    quotas = project.quotas.all()
    return {quota.device_type.name: quota.member_default for quota in quotas if not quota.member_default.is_empty}


def user_named(name: str) -> User:
    user = user_find(name)
    if user is None:
        user_save(user=(user := User(username=name)))
    return user


def put_project_quotas(project: Project, quotas: Quotas | None, item: Item) -> None:
    if not quotas:
        item.warn(_("No device type is open to this project, so it can run no jobs."))
    whole = {name: allowance.with_devices() for name, allowance in (quotas or {}).items()}
    for name in [name for name, allowance in whole.items() if allowance.devices is None]:
        item.at(name).error(_("A project's quota needs devices or cores too."))
        del whole[name]
    _put_quotas(project, whole, item)


def put_member_quotas(membership: Membership, quotas: Quotas | None, item: Item) -> None:
    _put_quotas(membership, quotas or {}, item)
    if quotas:
        for name in sorted(quotas.keys() - quotas_of(membership.project).keys()):
            message = _("This has no effect: %(name)s is not in the project's quotas, so it is closed.")
            item.at(name).warn(message % {"name": name})


def put_member_defaults(project: Project, quotas: Quotas | None, item: Item) -> None:
    left = dict(quotas or {})
    for quota in project.quotas.select_related("device_type"):
        default = left.pop(quota.device_type.name, Allowance())
        if _suits(default, quota.device_type, item) and default != quota.member_default:
            quota.member_default = default
            limit_save(limit=quota)
    for name in left:
        item.at(name).error(_("Name this type in the project's quotas too; without that it is closed."))


def _put_quotas(holder: Project | Membership, quotas: Quotas, item: Item) -> None:
    unnamed: dict[int, ProjectQuota | MemberQuota] = {quota.device_type_id: quota for quota in holder.quotas.all()}
    for device_type in DeviceType.objects.filter(name__in=quotas):
        if device_type.name not in quotas:
            continue  # MySQL matched another letter case, which has been reported as unknown.
        new = ProjectQuota(project=holder) if isinstance(holder, Project) else MemberQuota(membership=holder)
        quota = unnamed.pop(device_type.pk, new)
        if _suits(quotas[device_type.name], device_type, item) and quota.allowance != quotas[device_type.name]:
            quota.device_type, quota.allowance = device_type, quotas[device_type.name]
            if isinstance(quota, ProjectQuota) and not device_type.sharing:
                # Left from when the type was shared. The file's own defaults are stored next.
                quota.member_default = Allowance(quota.member_devices)
            limit_save(limit=quota)
    for quota in unnamed.values():
        limit_delete(limit=quota)


def _suits(allowance: Allowance, device_type: DeviceType, item: Item) -> bool:
    try:
        allowance_check(allowance, device_type)
    except ValidationError as error:
        item.at(device_type.name).error(" ".join(error.messages))
        return False
    return True
