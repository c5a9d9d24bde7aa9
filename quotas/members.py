"""What a project's managers see and set: their members' quotas, within the project's."""

from collections.abc import Mapping
from dataclasses import dataclass

from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils.translation import gettext as _

from accounts.models import Membership, Project, User
from accounts.selectors import require_manager
from core.errors import InvalidField
from planning.quota import Limits
from quotas.allocations import current_usage, projects_lock
from quotas.allowances import Allowance
from quotas.limit_book import LimitBook
from quotas.models import MemberQuota
from quotas.selectors import QuotaStanding, open_standings, owner_of
from quotas.services import limit_check, limit_delete, limit_save
from quotas.spelling import allowance_words


@dataclass(frozen=True)
class MemberStanding:
    membership: Membership
    quotas: list[QuotaStanding]  # Empty for a user who is shut out.
    own: dict[str, Allowance]  # By device type, where they have a quota of their own.


def member_standings(*, project: Project, by: User, only: Membership | None = None) -> list[MemberStanding]:
    require_manager(by, project)
    members = project.memberships.select_related("user").order_by("user__username")
    members = members.filter(pk=only.pk) if only else members
    book, usage = LimitBook([owner_of(member) for member in members]), current_usage()
    standings = []
    for member in members:
        owner = owner_of(member)
        quotas = open_standings(book, owner, usage)
        own = {quota.device_type: each for quota in quotas if (each := book.own(owner, quota.device_type))}
        standings.append(MemberStanding(member, quotas, own))
    return standings


@transaction.atomic
def member_quotas_set(*, membership: Membership, quotas: Mapping[str, Allowance | None], by: User) -> None:
    """All or nothing. None gives the member the project's default again; types that are not named stay."""
    require_manager(by, membership.project)
    projects_lock([membership.project_id])
    types = {
        quota.device_type.name: quota.device_type for quota in membership.project.quotas.select_related("device_type")
    }
    stored = {quota.device_type_id: quota for quota in membership.quotas.all()}
    book = LimitBook(projects=[membership.project_id])
    for name, allowance in quotas.items():
        if (ceiling := book.project_limits(membership.project_id, name)) is None:
            raise InvalidField(f"quotas.{name[:150]}", _("This type is closed to the project."))
        quota = stored.get(types[name].pk) or MemberQuota(membership=membership, device_type=types[name])
        if (allowance or Allowance()) == quota.allowance:
            continue  # It may be above the project's limit, which was lowered since.
        if allowance is None:
            limit_delete(limit=quota)
            continue
        quota.allowance = allowance
        try:
            limit_check(quota)
        except ValidationError as error:
            raise InvalidField(f"quotas.{name}", " ".join(error.messages)) from None
        if exceeded := limit_exceeded(allowance, ceiling, book.card(membership.project_id, name)):
            raise InvalidField(f"quotas.{name}", exceeded)
        limit_save(limit=quota)


def limit_exceeded(allowance: Allowance, limits: Limits, card: int) -> str:
    """Which of the project's limits a member's quota is above, in words. Empty if none."""
    project = limits.of_shares(card)[1]
    if (allowance.devices or 0) > limits.project_devices:
        most = str(limits.project_devices)
    elif (allowance.cores or 0) > project.cores:
        most = allowance_words(Allowance(cores=project.cores))
    elif project.memory and (allowance.memory or 0) > project.memory:
        most = allowance_words(Allowance(memory=project.memory))
    else:
        return ""
    return _("The project's limit is %(most)s.") % {"most": most}
