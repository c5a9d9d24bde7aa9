"""Writes to limits. Each wakes admission, since a waiting job may now be free to start, and the mirrors."""

from collections.abc import Sequence

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

from accounts.models import Project
from core.audit.bulk import delete_with_dependents
from quotas.allowances import Allowance
from quotas.models import MemberQuota, ProjectCaps, ProjectCluster, ProjectQuota
from resources.duties.waking import wake
from resources.models import DeviceType

Limit = ProjectQuota | MemberQuota | ProjectCaps

MOST_DEVICES = 1_000_000
MOST_CORES = MOST_DEVICES * 100


def allowance_check(allowance: Allowance, device_type: DeviceType, prefix: str = "") -> None:
    """Errors name the model's fields, each after `prefix`."""
    for name, amount, most in (("devices", allowance.devices, MOST_DEVICES), ("cores", allowance.cores, MOST_CORES)):
        if (amount or 0) > most:
            raise ValidationError({prefix + name: _("A quota is at most %(most)s.") % {"most": most}})
    if allowance.is_long and not device_type.sharing:
        message = _("%(name)s is not a shared type, so its quota is a number of devices.") % {"name": device_type}
        raise ValidationError({prefix + ("memory_mib" if allowance.cores is None else "cores"): message})
    # Shares are held against cores and memory alone, so the 0 would not stop them.
    if allowance.devices == 0 and (allowance.memory if allowance.cores is None else allowance.cores):
        message = _("0 cards cannot go with cores or memory. To allow nothing, clear those. Otherwise allow a card.")
        raise ValidationError({prefix + "devices": message})


def limit_check(limit: Limit) -> None:
    if isinstance(limit, ProjectCaps):
        return
    allowance_check(limit.allowance, limit.device_type)
    if isinstance(limit, ProjectQuota):
        allowance_check(limit.member_default, limit.device_type, "member_")


def limit_save(*, limit: Limit) -> None:
    limit.full_clean()
    limit_check(limit)
    limit.save()
    limits_changed(_project_of(limit))


def limit_delete(*, limit: Limit) -> None:
    limit.delete()
    limits_changed(_project_of(limit))


def limits_delete(*, limits: Sequence[Limit]) -> None:
    """Of one kind, in a few queries. Load the rows that they refer to first."""
    delete_with_dependents(limits)
    limits_changed(*set(map(_project_of, limits)))


def limits_changed(*projects: Project) -> None:
    for cluster_id in set(ProjectCluster.objects.filter(project__in=projects).values_list("cluster_id", flat=True)):
        wake("admit", cluster_id)
        wake("mirror", cluster_id)


def _project_of(limit: Limit) -> Project:
    return limit.membership.project if isinstance(limit, MemberQuota) else limit.project
