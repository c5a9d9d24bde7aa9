"""Raises: more quota until a given time."""

from datetime import timedelta

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts.models import Project, User
from accounts.selectors import is_manager, require_manager
from core.errors import Forbidden
from planning.quota import Owner
from quotas.allocations import projects_lock
from quotas.limit_book import LimitBook
from quotas.models import QuotaRaise
from quotas.services import allowance_check, limits_changed
from quotas.spelling import card_memory_words

LONGEST = timedelta(days=3650)


def raises_seen(*, project: Project, by: User) -> QuerySet[QuotaRaise]:
    """Those in force. A member sees the project's and their own, and a manager all."""
    raises = project.raises.filter(ends_at__gt=timezone.now()).select_related("membership__user", "device_type")
    return raises if is_manager(by, project) else raises.filter(Q(membership=None) | Q(membership__user=by))


def raise_check(quota_raise: QuotaRaise) -> None:
    member, name = quota_raise.membership, quota_raise.device_type.name
    if member and member.project_id != quota_raise.project_id:
        raise ValidationError({"membership": _("This member is in another project.")})
    if not quota_raise.project.quotas.filter(device_type=quota_raise.device_type).exists():
        raise ValidationError({"device_type": _("This type is closed to the project.")})
    if not quota_raise.device_type.resource:
        raise ValidationError({"device_type": _("This type has no devices.")})
    if not any(quota_raise.allowance):
        raise ValidationError({"devices": _("Say how much to add.")})
    # Unlike a limit, a raise can be of 0 cards and some cores.
    allowance_check(quota_raise.allowance._replace(devices=quota_raise.devices or None), quota_raise.device_type)
    if quota_raise.ends_at <= timezone.now():
        raise ValidationError({"ends_at": _("The end must be in the future.")})
    if quota_raise.ends_at - timezone.now() > LONGEST:
        raise ValidationError({"ends_at": _("A raise lasts ten years at most. Change the quota itself.")})
    if member and not quota_raise.pk:
        _check_within_project(quota_raise, Owner(member.project_id, member.user_id), name)


@transaction.atomic
def raise_save(*, quota_raise: QuotaRaise, by: User) -> None:
    _require_right(by, quota_raise)
    projects_lock([quota_raise.project_id])
    quota_raise.full_clean()
    raise_check(quota_raise)
    quota_raise.save()
    limits_changed(quota_raise.project)


def raise_delete(*, quota_raise: QuotaRaise, by: User) -> None:
    """Ends it now. Like its lapse, that stops no job."""
    _require_right(by, quota_raise)
    quota_raise.delete()
    limits_changed(quota_raise.project)


def _require_right(user: User, quota_raise: QuotaRaise) -> None:
    require_manager(user, quota_raise.project)
    if quota_raise.membership is None and not user.is_superuser:
        raise Forbidden("administrators_only", _("Only an administrator can change a project's own limit."))


def _check_within_project(quota_raise: QuotaRaise, owner: Owner, device_type: str) -> None:
    book, more = LimitBook([owner]), quota_raise.allowance
    if (limits := book.limits(owner, device_type)) is None:
        raise ValidationError({"membership": _("This user is not active.")})
    message = _("The project's limit leaves room for %(room)s more.")
    card = book.card(owner.project, device_type)
    mine, ours = limits.of_shares(card)
    cores = ours.cores - mine.cores if card else (limits.project_devices - limits.devices) * 100
    memory = ours.memory - mine.memory
    if more.cores is None and (more.devices or 0) * 100 > cores:
        raise ValidationError({"devices": message % {"room": f"{cores / 100:g}"}})
    if (more.cores or 0) > cores:
        raise ValidationError({"cores": message % {"room": f"{cores} %"}})
    if card and (more.memory or 0) > memory:
        raise ValidationError({"memory_mib": message % {"room": card_memory_words(memory)}})
