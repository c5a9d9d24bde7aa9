"""What is in use, of the limit that applies, in words."""

from collections.abc import Sequence

from django.utils.translation import gettext as _

from core.admin import as_lines, ratio_text
from planning.quota import Owner
from quotas.allocations import current_usage
from quotas.limit_book import LimitBook
from quotas.models import MemberQuota, ProjectQuota
from quotas.selectors import QuotaStanding, member_standing, owner_of, project_standing
from quotas.spelling import card_memory_words


def member_words(standing: QuotaStanding) -> str:
    parts = [ratio_text(standing.used, standing.limit)]
    if memory := standing.memory:
        parts.append(ratio_text(card_memory_words(memory.used), card_memory_words(memory.limit)))
    return _noted(" · ".join(parts), standing)


def project_words(standing: QuotaStanding) -> str:
    parts = [ratio_text(standing.project_used, standing.project_limit)]
    if memory := standing.memory:
        parts.append(ratio_text(card_memory_words(memory.project_used), card_memory_words(memory.project_limit)))
    return _noted(" · ".join(parts), standing)


def project_use(quotas: Sequence[ProjectQuota]) -> list[str]:
    usage, book = current_usage(), LimitBook(projects={quota.project_id for quota in quotas})

    def use(quota: ProjectQuota) -> str:
        standing = project_standing(book, quota.project_id, quota.device_type.name, usage)
        return _warned(project_words(standing), quota) if standing else "-"

    return list(map(use, quotas))


def member_use(quotas: Sequence[MemberQuota]) -> list[str]:
    """Of the limit that applies, which is the project's if that is lower."""
    usage, book = current_usage(), LimitBook([owner_of(quota.membership) for quota in quotas])

    def use(quota: MemberQuota, owner: Owner, name: str) -> str:
        if name not in book.open_types(owner.project):
            return _("This type is closed to the project.")
        standing = member_standing(book, owner, name, usage)
        return _warned(member_words(standing), quota) if standing else _("This user is not active.")

    return [use(quota, owner_of(quota.membership), quota.device_type.name) for quota in quotas]


def _noted(words: str, standing: QuotaStanding) -> str:
    return _("%(use)s (raised)") % {"use": words} if standing.raises else words


def _warned(words: str, quota: ProjectQuota | MemberQuota) -> str:
    """Adds a warning if the quota has cores or memory, but its type is no longer shared."""
    is_long = quota.allowance.is_long or (isinstance(quota, ProjectQuota) and quota.member_default.is_long)
    if is_long and not quota.device_type.sharing:
        return as_lines([words, _("Cores and memory have no effect: this type is no longer shared.")])
    return words
