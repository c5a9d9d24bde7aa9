"""What a project's managers see and set: their members' quotas, within the project's."""

from collections.abc import Mapping
from dataclasses import dataclass

from django.db import transaction
from django.db.models import QuerySet
from django.utils.translation import gettext as _

from accounts.models import Membership, Project, Role, User
from accounts.selectors import manages
from berth.errors import Forbidden, InvalidField
from quotas.allocations import current_usage, projects_lock
from quotas.limits import LimitBook
from quotas.models import MemberQuota
from quotas.selectors import QuotaStanding, owner_of, quota_standing
from quotas.services import limit_delete, limit_save


@dataclass(frozen=True)
class MemberStanding:
    membership: Membership
    quotas: list[QuotaStanding]  # Empty for a user who is shut out.
    own: dict[str, int]  # By device type, where they have a quota of their own.


def managed_projects(user: User) -> QuerySet[Project]:
    if user.is_superuser:
        return Project.objects.all()
    return Project.objects.filter(memberships__user=user, memberships__role=Role.MANAGER)


def member_standings(*, project: Project, by: User) -> list[MemberStanding]:
    _require_manager(by, project)
    members = project.memberships.select_related("user").order_by("user__username")
    book, usage = LimitBook([owner_of(member) for member in members]), current_usage()
    standings = []
    for member in members:
        owner = owner_of(member)
        limits = {name: each for name in book.open_types(project.pk) if (each := book.limits(owner, name))}
        quotas = [quota_standing(owner, name, each, usage) for name, each in limits.items()]
        own = {name: each.devices for name in limits if (each := book.own(owner, name))}
        standings.append(MemberStanding(member, quotas, own))
    return standings


@transaction.atomic
def member_quotas_set(*, membership: Membership, quotas: Mapping[str, int | None], by: User) -> None:
    """All or nothing. None gives the member the project's default again; types that are not named stay."""
    _require_manager(by, membership.project)
    projects_lock([membership.project_id])
    ceilings = {quota.device_type.name: quota for quota in membership.project.quotas.select_related("device_type")}
    stored = {quota.device_type_id: quota for quota in membership.quotas.all()}
    for name, devices in quotas.items():
        if name not in ceilings:
            raise InvalidField(f"quotas.{name[:150]}", _("This type is closed to the project."))
        ceiling = ceilings[name]
        quota = stored.get(ceiling.device_type_id) or MemberQuota(
            membership=membership, device_type=ceiling.device_type
        )
        if devices == quota.devices:
            continue  # It may be above the project's limit, which was lowered since.
        if devices is None:
            limit_delete(limit=quota)
        elif devices > ceiling.devices:
            raise InvalidField(f"quotas.{name}", _("The project's limit is %(most)s.") % {"most": ceiling.devices})
        else:
            quota.devices = devices
            limit_save(limit=quota)


def _require_manager(user: User, project: Project) -> None:
    if not manages(user, project):
        raise Forbidden("managers_only", _("Only a manager of the project can do this."))
