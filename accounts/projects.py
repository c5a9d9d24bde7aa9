"""Writes to projects and memberships. Here and in the other service modules, `*_check` raises ValidationError."""

from collections.abc import Sequence

from django.core.exceptions import ValidationError
from django.db.models import Model
from django.utils.translation import gettext as _

from accounts.access import access_lost
from accounts.models import Membership, Project
from core.audit.bulk import delete_with_dependents


def check_name_is_distinct(row: Model, field: str = "name") -> None:
    """MySQL compares names without case. Holding SQLite to that lets a site move from one to the other."""
    name = getattr(row, field)
    others = type(row)._default_manager.exclude(pk=row.pk)
    if name.isascii():  # SQLite folds no other letters.
        others = others.filter(**{f"{field}__iexact": name})
    for other in others.values_list(field, flat=True):
        if other != name and other.casefold() == name.casefold():
            raise ValidationError({field: name_clash(name, other)})


def name_clash(name: str, other: str) -> str:
    if name.casefold() == other.casefold():
        message = _("%(name)s differs only in letter case from %(other)s, which exists.")
    else:
        message = _("The database cannot tell %(name)s from %(other)s. Choose another name.")
    return message % {"name": name, "other": other}


def project_save(*, project: Project) -> None:
    check_name_is_distinct(project)
    project.full_clean()
    project.save()


def membership_save(*, membership: Membership) -> None:
    membership.full_clean()
    stored = Membership.objects.filter(pk=membership.pk).values_list("project", "user").first()
    if stored and stored != (membership.project_id, membership.user_id):  # Its quotas and raises would go with it.
        raise ValidationError(_("A membership keeps its user and project. Remove it and add another."))
    membership.save()


def membership_delete(*, membership: Membership) -> None:
    membership.delete()
    access_lost(user_ids=[membership.user_id])


def memberships_delete(*, memberships: Sequence[Membership]) -> None:
    """In a few queries. Load their projects and users first."""
    delete_with_dependents(memberships)
    access_lost(user_ids=[each.user_id for each in memberships])
